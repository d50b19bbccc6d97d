package x11

import (
	"bytes"
	"strings"
	"testing"
)

func TestAuthorizeReplacesCredentials(t *testing.T) {
	from := strings.NewReader("B\x00\x00\x0b\x00\x00\x00\x01\x00\x05\x00\x00" + "x\x00\x00\x00" + "12345\x00\x00\x00" + "rest")
	got, err := authorize(from, []byte("abc"))
	want := "B\x00\x00\x0b\x00\x00\x00\x12\x00\x03\x00\x00" + cookieKind + "\x00\x00" + "abc\x00"
	if err != nil || string(got) != want || from.Len() != len("rest") {
		t.Errorf("got %q, %v, with %d bytes left", got, err, from.Len())
	}
}

func FuzzAuthorize(f *testing.F) {
	f.Add([]byte("l\x00\x0b\x00\x00\x00\x00\x00\x00\x00\x00\x00"), []byte("cookie"))
	f.Fuzz(func(t *testing.T, greeting, cookie []byte) {
		cookie = cookie[:min(len(cookie), 256)]
		once, err := authorize(bytes.NewReader(greeting), cookie)
		if err != nil {
			return
		}
		if twice, err := authorize(bytes.NewReader(once), cookie); err != nil || !bytes.Equal(once, twice) {
			t.Errorf("%q became %q, %v", once, twice, err)
		}
	})
}
