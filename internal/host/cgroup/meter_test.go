package cgroup

import "testing"

func TestPeakLeavesOutTheCache(t *testing.T) {
	// Each sample is in MiB: held, charged, the high-water mark, and the bytes of files so far.
	for name, c := range map[string]struct {
		samples [][4]int64
		want    int64
	}{
		"a small job":                   {[][4]int64{{0, 0, 3, 0}}, 3},
		"a spike between samples":       {[][4]int64{{2, 2, 2, 0}, {2, 2, 302, 0}}, 302},
		"a file written":                {[][4]int64{{2, 202, 202, 200}, {0, 400, 402, 400}}, 2},
		"a file written and deleted":    {[][4]int64{{2, 2, 402, 400}}, 2},
		"a file deleted later":          {[][4]int64{{2, 402, 402, 400}, {2, 2, 402, 400}, {2, 2, 402, 400}}, 2},
		"a spike on top of the cache":   {[][4]int64{{2, 402, 402, 400}, {2, 402, 702, 400}}, 302},
		"a sparse file, with no I/O":    {[][4]int64{{2, 402, 402, 0}}, 2},
		"a kernel that keeps no mark":   {[][4]int64{{50, 90, 0, 40}, {120, 160, 0, 40}, {0, 40, 0, 40}}, 120},
		"cache that gives way to a job": {[][4]int64{{2, 200, 200, 900}, {150, 200, 200, 900}}, 150},
	} {
		var m meter
		for _, s := range c.samples {
			r := reading{held: s[0] << 20, cache: (s[1] - s[0]) << 20, charged: s[1] << 20, mostCharged: s[2] << 20}
			m.observe(r, func() int64 { return s[3] << 20 })
		}
		if m.peak != c.want<<20 {
			t.Errorf("%s: got %d MiB, want %d", name, m.peak>>20, c.want)
		}
	}
}

func TestJobsLeaveEachOtherProcesses(t *testing.T) {
	for _, c := range []struct{ hostCPUs, total, cpus, want int }{
		{128, 3_000_000, 1, 4096},
		{128, 3_000_000, 128, 524_288},
		{128, 24_576, 1, 3072},
		{128, 24_576, 64, 12_288},
		{2, 5000, 1, 2500},
		{0, 5000, 0, 4096},
	} {
		if got := (&Policy{CPUs: c.hostCPUs}).jobProcesses(c.cpus, c.total); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}

func TestOnlyAKernelBeforeRHEL8sIsTooOld(t *testing.T) {
	for release, want := range map[string]bool{"3.10.0-1160.el7": true, "4.15.0": true, "4.18.0-553.el8": false, "5.4.0": false} {
		if got := tooOld(release); (got != "") != want {
			t.Errorf("%s: got %q", release, got)
		}
	}
}
