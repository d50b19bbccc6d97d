package imageref

import (
	"testing"
)

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"ubuntu:24.04", "a@b.example@localhost:5000#lab/app:1", "docker://hub#app", "./a.sqsh", "~/b"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		ref, err := Parse(text)
		if err == nil && (ref.Path == "") == (ref.Remote == nil) {
			t.Fatalf("%+v is not one of a file and a registry's image", ref)
		}
		if err == nil && ref.Remote != nil && (ref.Remote.Context().RegistryStr() == "" || ref.Remote.Identifier() == "") {
			t.Errorf("%s lacks a registry or a tag", ref.Remote.Name())
		}
	})
}
