package rest

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/sluice-hpc/sluice/api"
)

// FuzzJSON holds that a script arrives as it was sent or not at all, and that any text can be listed.
func FuzzJSON(f *testing.F) {
	for _, text := range []string{"/bin/sh\necho \"<a>\" \\ é", "\xff", `{"jobs": [null, {"script": null}]}`, `{"jobs": {}}`} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var codec jsonCodec
		_ = codec.Unmarshal([]byte(text), &api.SubmitRequest{}) // it must not panic
		quoted, _ := json.Marshal("#!" + text)
		if !utf8.ValidString(text) {
			quoted = []byte(`"#!` + text + `"`)
		}
		request := &api.SubmitRequest{}
		err := codec.Unmarshal([]byte(`{"jobs": [{"script": `+string(quoted)+`}]}`), request)
		if (err == nil) != utf8.ValidString(text) || err == nil && string(request.Jobs[0].Script) != "#!"+text {
			t.Errorf("%q arrives as %v, %v", text, request, err)
		}

		record, listed := &api.Job{Name: text, Program: &api.Program{Arguments: []string{text}}}, &api.Job{}
		data, err := codec.Marshal(record)
		if err != nil || codec.Unmarshal(data, listed) != nil {
			t.Fatalf("%q is listed as %s, %v", text, data, err)
		}
		want := strings.ToValidUTF8(text, "\ufffd")
		if listed.Name != want || listed.Program.Arguments[0] != want || record.Name != text {
			t.Errorf("%q is listed as %s, %v", text, data, err)
		}
	})
}
