package pamlimits

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"golang.org/x/sys/unix"
)

// describe returns ada's limits, as the kernel counts them, and then what was not applied.
func describe(uid uint32, files ...string) string {
	root := fstest.MapFS{"proc/sys/fs/nr_open": {Data: []byte("1048576\n")}}
	for pair := range slices.Chunk(files, 2) {
		root[pair[0]] = &fstest.MapFile{Data: []byte(pair[1])}
	}
	groupID := func(name string) (uint32, bool) {
		gid, ok := map[string]uint32{"staff": 50, "lab": 600, "other": 7}[name]
		return gid, ok
	}
	limits, unapplied := Read(root, User{Name: "ada", UID: uid, GID: 50, Groups: []uint32{600}, GroupID: groupID})
	show := func(n *uint64) string {
		if n == nil {
			return "-"
		}
		return strings.Replace(fmt.Sprint(*n), fmt.Sprint(uint64(unix.RLIM_INFINITY)), "unlimited", 1)
	}
	var parts []string
	for _, l := range limits {
		name := items[slices.IndexFunc(items[:], func(it item) bool { return it.resource == l.Resource })].name
		parts = append(parts, name+" "+show(l.Soft)+"/"+show(l.Hard))
	}
	return strings.Join(append(parts, unapplied...), ", ")
}

const mainFile = "etc/security/limits.conf"

func TestLines(t *testing.T) {
	for text, want := range map[string]string{
		"# nothing\n\nbob - nproc 1\n@other - nproc 1\n@gone - nproc 1\n%lab - maxlogins 1\n* - maxlogins 1": "",

		"* soft core 0\n* HARD core 2 # KiB":                "core 0/2048",
		"* - memlock unlimited\n* - cpu 2":                  "cpu 120/120, memlock unlimited/unlimited",
		"* - nofile -1\n* hard nice -5":                     "nofile 1048576/1048576, nice -/25",
		"* - as 18014398509481984":                          "as unlimited/unlimited",
		"ada hard nproc 3\n@lab - nproc 2\n* - nproc 1":     "nproc 2/3",
		"@lab - nproc 2\n@staff soft nproc 1":               "nproc 1/2",
		"1000: soft nproc 1\n:999 - nproc 2\n1:9 - nproc 2": "nproc 1/-",
		"@:600 soft nproc 1\n@600: hard nproc 2":            "nproc 1/-",
		"@40:60 hard nproc 2\n:1000 soft nproc 1":           "nproc 1/2",
		"* - nproc 1\n@lab -":                               "",
		"* - nproc many\n* - cpu 1":                         `cpu 60/60, /etc/security/limits.conf:1: "many" is not a number`,
		"\n* - priority 5":                                  `/etc/security/limits.conf:2: Sluice does not apply "priority"`,
		"* firm nproc 5":                                    `/etc/security/limits.conf:1: "firm" is not soft, hard or -`,
	} {
		if got := describe(1000, mainFile, text); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
	if got := describe(0, mainFile, "* - cpu 1\n@lab - cpu 1\nada - nproc 9"); got != "nproc 9/9" {
		t.Errorf("root got %q", got)
	}
}

func TestFiles(t *testing.T) {
	files := []string{
		mainFile, "* - nproc 1", "etc/security/limits.d/b.conf", "* soft nproc 3", "etc/security/limits.d/a.conf", "* - nproc 4",
		"etc/security/limits.d/c.conf.old", "* - nproc 5", "etc/jobs.conf", "* - cpu 1",
	}
	if got := describe(1000, files...); got != "nproc 3/4" {
		t.Errorf("got %q", got)
	}
	service := "account required pam_access.so\nsession required pam_limits.so conf=/etc/jobs.conf"
	got := describe(1000, append(files, "etc/pam.d/slurm", service)...)
	if !strings.HasPrefix(got, "cpu 60/60, /etc/pam.d/slurm:1: Sluice runs no module") {
		t.Errorf("got %q", got)
	}
}
