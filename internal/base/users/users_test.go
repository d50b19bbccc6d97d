package users

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"
)

// directory stands in for a name service that adds a domain to each name. It exits with the status in the returned file, if any.
func directory(t *testing.T) (status string) {
	dir := t.TempDir()
	const getent = `s=0; for key; do case $key in
		--|passwd|group) ;;
		jdoe|JDoe|jdoe@ad.example|50011) echo jdoe@ad.example:*:50011:50022:J Doe:/home/jdoe:/bin/sh ;;
		hpc|hpc@ad.example|50033) echo hpc@ad.example:*:50033: ;;
		*) s=2 ;;
	esac; done; exit $s`
	for name, script := range map[string]string{"getent": getent, "id": "echo 50022 50033"} {
		script = "#!/bin/sh\nset -f\nif [ -e \"${0%/*}/status\" ]; then read s <\"${0%/*}/status\"; exit $s; fi\n" + script
		if err := os.WriteFile(filepath.Join(dir, name), []byte(script), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("PATH", dir)
	clear(cache.answers)
	return filepath.Join(dir, "status")
}

func TestAUserOrGroupMayHaveSeveralNames(t *testing.T) {
	directory(t)
	for _, name := range []string{"jdoe", "JDoe", "jdoe@ad.example", "50011"} {
		if user, ok := ByName(name); !ok || user.Name != "jdoe@ad.example" || user.UID != 50011 {
			t.Errorf("%s is %+v, %v", name, user, ok)
		}
	}
	for _, name := range []string{"nosuch", "+50011", "4294967296", ""} {
		if user, ok := ByName(name); ok {
			t.Errorf("%q is %+v", name, user)
		}
	}
	if got, err := GroupsAmong(50011, []string{"root", "hpc", "nosuch"}); !slices.Equal(got, []string{"hpc"}) || err != nil {
		t.Errorf("the groups are %v, %v", got, err)
	}
	for _, names := range [][]string{{"nosuch", "jdoe"}, {"jdoe@ad.example", "jdoe"}} {
		if got := Aliases(names); !maps.Equal(got, map[string]string{"jdoe": "jdoe@ad.example"}) {
			t.Errorf("the aliases among %v are %v", names, got)
		}
	}
}

func TestAFailedLookupIsSoonForgotten(t *testing.T) {
	for code, unknown := range map[string]bool{"1": false, "2": true} {
		status := directory(t)
		if err := os.WriteFile(status, []byte(code+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
		if _, err := Lookup(50011); err == nil || errors.Is(err, ErrUnknown) != unknown || Gone(50011) != unknown {
			t.Errorf("with status %s the error is %v", code, err)
		}
		if err := os.Remove(status); err != nil {
			t.Fatal(err)
		}
		for began := time.Now(); ; time.Sleep(50 * time.Millisecond) {
			if _, ok := ByID(50011); ok {
				break
			} else if time.Since(began) > foundLife/2 {
				t.Fatalf("status %s is still believed", code)
			}
		}
	}
}
