package pamlimits

import (
	"testing"
	"testing/fstest"
)

func FuzzRead(f *testing.F) {
	f.Add("* soft core 0\n@lab - nofile -1 # all\n1000:2000 hard nice -5\n@:600 - as 9\nada -", "session required pam_limits.so")
	f.Fuzz(func(t *testing.T, limits, pam string) {
		root := fstest.MapFS{mainFile: {Data: []byte(limits)}, "etc/pam.d/slurm": {Data: []byte(pam)}}
		lab := func(name string) (uint32, bool) { return 600, name == "lab" }
		found, _ := Read(root, User{Name: "ada", UID: 1000, Groups: []uint32{600}, GroupID: lab})
		for i, l := range found {
			if l.Soft == nil && l.Hard == nil || i > 0 && found[i-1].Resource >= l.Resource {
				t.Errorf("got %v", found)
			}
		}
	})
}
