package sacct

import (
	"testing"

	"github.com/sluice-hpc/sluice/api"
)

func TestFields(t *testing.T) {
	step := &api.Step{Id: 3, Tasks: 1, Nodes: "n1", StartTime: 100, Usage: &api.Usage{UserMicros: 61_250_000, MaxRss: 1640<<10 + 7, ReadBytes: 1 << 19}}
	run := &api.JobRun{Steps: []*api.Step{step, {Usage: &api.Usage{SystemMicros: 3600e6}}}, Job: &api.Job{
		Id: 7, State: api.JobState_RUNNING, EligibleTime: 40, StartTime: 100, EndTime: 9999, SuspendedFor: 10, TimeLimit: -1,
		Allocation: &api.Allocation{Shares: []*api.Share{{Cpus: []uint64{3}, MemoryMib: 1536}}},
	}}
	for _, c := range []struct {
		view        view
		step        *api.Step
		field, want string
	}{
		{view{now: 200}, nil, "elapsed", "00:01:30"},
		{view{now: 200}, nil, "cputimeraw", "180"},
		{view{now: 200, truncate: true, from: 120, to: 150}, nil, "elapsedraw", "30"},
		{view{}, nil, "end", "Unknown"},
		{view{}, nil, "reserved", "00:01:00"},
		{view{}, nil, "time", "UNLIMITED"},
		{view{}, nil, "totalcpu", "01:01:01"},
		{view{}, nil, "maxrss", ""},
		{view{}, nil, "reqmem", "1.50G"},
		{view{noConvert: true}, nil, "alloctres", "cpu=2,mem=1536M,node=1"},
		{view{}, step, "job", "7.3"},
		{view{}, step, "totalcpu", "01:01.250"},
		{view{}, step, "maxrss", "1640K"},
		{view{unit: mebibytes}, step, "maxrss", "1.60M"},
		{view{noConvert: true}, step, "maxrss", "1679367"},
		{view{}, step, "maxdiskread", "0.50M"},
		{view{}, step, "tresusageinmaxn", "cpu=n1,fs/disk=n1,mem=n1,pages=n1"},
	} {
		if got := fields().Abbreviated(c.field).Text(row{&c.view, run, c.step}); got != c.want {
			t.Errorf("%s = %q, want %q", c.field, got, c.want)
		}
	}
}
