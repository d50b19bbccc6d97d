package slurmjson

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"unicode"
)

// FuzzText holds that the Encoder's strings mean what those of encoding/json do, and have no control character.
func FuzzText(f *testing.F) {
	for _, text := range []string{"", `a"b\c`, "é\u009b\x1b\x7f\n", "cut \xe2\x82 short\xff", "\ufffd[{"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var out strings.Builder
		document := EncodedListOf("jobs", slices.Values([]string{text, text}), func(name string, e *Encoder) {
			e.Text("name", name)
			e.Real("share", SetReal(2))
		})
		if err := document.WriteReply(&out, &Reply{}); err != nil {
			t.Fatal(err)
		}
		var got struct{ Jobs []struct{ Name string } }
		err := json.Unmarshal([]byte(out.String()), &got)
		if err != nil || len(got.Jobs) != 2 || got.Jobs[1].Name != string([]rune(text)) ||
			strings.ContainsFunc(strings.TrimSuffix(out.String(), "\n"), unicode.IsControl) {
			t.Errorf("%v in %q", err, &out)
		}
	})
}
