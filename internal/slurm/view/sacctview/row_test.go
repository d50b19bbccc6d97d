package sacctview

import (
	"testing"

	"github.com/sluice-hpc/sluice/api"
)

func TestFields(t *testing.T) {
	step := &api.Step{
		Id:        3,
		Tasks:     1,
		Nodes:     "n1",
		StartTime: 100,
		Usage:     &api.Usage{UserMicros: 61_250_000, MaxRss: 1640<<10 + 7, ReadBytes: 1 << 19},
	}
	run := &api.JobRun{Steps: []*api.Step{step, {Usage: &api.Usage{SystemMicros: 3600e6}}}, Job: &api.Job{
		Id: 7, State: api.JobState_RUNNING, EligibleTime: 40, StartTime: 100, EndTime: 9999, SuspendedFor: 10, TimeLimit: -1,
		Allocation: &api.Allocation{Shares: []*api.Share{{Cpus: []uint64{3}, MemoryMib: 1536}}},
	}}
	for _, c := range []struct {
		view        Settings
		step        *api.Step
		field, want string
	}{
		{Settings{Now: 200}, nil, "elapsed", "00:01:30"},
		{Settings{Now: 200}, nil, "cputimeraw", "180"},
		{Settings{Now: 200, Truncate: true, From: 120, To: 150}, nil, "elapsedraw", "30"},
		{Settings{}, nil, "end", "Unknown"},
		{Settings{}, nil, "reserved", "00:01:00"},
		{Settings{}, nil, "time", "UNLIMITED"},
		{Settings{}, nil, "totalcpu", "01:01:01"},
		{Settings{}, nil, "maxrss", ""},
		{Settings{}, nil, "reqmem", "1.50G"},
		{Settings{NoConvert: true}, nil, "alloctres", "cpu=2,mem=1536M,node=1"},
		{Settings{}, step, "job", "7.3"},
		{Settings{}, step, "totalcpu", "01:01.250"},
		{Settings{}, step, "maxrss", "1640K"},
		{Settings{Unit: mebibytes}, step, "maxrss", "1.60M"},
		{Settings{NoConvert: true}, step, "maxrss", "1679367"},
		{Settings{}, step, "maxdiskread", "0.50M"},
		{Settings{}, step, "tresusageinmaxn", "cpu=n1,fs/disk=n1,mem=n1,pages=n1"},
	} {
		if got := Fields().Abbreviated(c.field).Text(Row{&c.view, run, c.step}); got != c.want {
			t.Errorf("%s = %q, want %q", c.field, got, c.want)
		}
	}
}
