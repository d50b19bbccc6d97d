package job

import (
	"testing"

	"github.com/sluice-hpc/sluice/api"
)

func TestAPartitionsOverTimeLimitWins(t *testing.T) {
	for _, c := range []struct{ cluster, partition, want int64 }{
		{0, 0, 0},
		{300, 0, 300},
		{300, 60, 60},
		{60, 300, 300},
		{-1, 0, -1},
		{-1, 60, 60},
		{60, -1, -1},
	} {
		cfg := &api.Config{
			Launch:     &api.LaunchPolicy{OverTimeLimit: c.cluster},
			Partitions: []*api.Partition{{Name: "other", OverTimeLimit: 7}, {Name: "ours", OverTimeLimit: c.partition}},
		}
		if got := OverTime(cfg, "ours"); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
		if got := OverTime(cfg, "deleted"); got != c.cluster {
			t.Errorf("%+v: got %d for a partition that is gone", c, got)
		}
	}
}
