package job

import "github.com/sluice-hpc/sluice/api"

// OverTime returns how many seconds a job in a partition may run past its time limit, or a negative number if there is no
// limit. The partition's OverTimeLimit wins, even if it is the shorter. The cluster's applies only where the partition sets none.
func OverTime(cfg *api.Config, partition string) int64 {
	for _, p := range cfg.GetPartitions() {
		if p.Name == partition && p.OverTimeLimit != 0 {
			return p.OverTimeLimit
		}
	}
	return cfg.GetLaunch().GetOverTimeLimit()
}
