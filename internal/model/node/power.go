package node

import (
	"cmp"

	"github.com/sluice-hpc/sluice/api"
)

// Slurm's defaults for power saving, in seconds and in nodes a minute.
const (
	DefaultSuspendTimeout = 30
	DefaultSuspendRate    = 60
	DefaultResumeRate     = 300
)

// ResumeFailed is the reason of a node that did not come up in time.
const ResumeFailed = "ResumeTimeout reached"

// SavesPower reports whether a cluster powers nodes down and up.
func SavesPower(cfg *api.Config) bool {
	return Shared(cfg) && cfg.Power.GetSuspendProgram() != "" && cfg.Power.GetResumeProgram() != ""
}

// Powered reports whether a node is up, as far as power saving knows. If not, its host is not expected to answer.
func Powered(p *api.Power) bool { return p.GetState() == api.PowerState_POWERED_UP }

// PowerTimes are a node's times, given its partitions: its own, or else the longest that any of those sets, or else the
// cluster's. None is 0.
func PowerTimes(cfg *api.Config, spec *api.NodeSpec, partitions []*api.Partition) *api.PowerTimes {
	longest := func(of func(*api.PowerTimes) int64) (t int64) {
		for _, p := range partitions {
			if own := of(p.Power); t >= 0 && (own < 0 || own > t) {
				t = own
			}
		}
		return cmp.Or(t, of(cfg.Power.GetTimes()))
	}
	return &api.PowerTimes{
		SuspendTime:    cmp.Or(spec.GetSuspendTime(), longest((*api.PowerTimes).GetSuspendTime), -1),
		SuspendTimeout: cmp.Or(longest((*api.PowerTimes).GetSuspendTimeout), DefaultSuspendTimeout),
		ResumeTimeout: cmp.Or(longest((*api.PowerTimes).GetResumeTimeout), cfg.NodePolicy.GetResumeTimeout(),
			DefaultResumeTimeout),
	}
}
