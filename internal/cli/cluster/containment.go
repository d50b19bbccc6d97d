package cluster

import (
	"strings"

	"github.com/sluice-hpc/sluice/api"
)

// containment is what a host says that it can hold jobs to, and what of that the configuration waives.
func containment(host *api.Host, policy *api.CgroupPolicy) string {
	var lifted []string
	for _, limit := range []struct {
		name   string
		lifted bool
	}{
		{"cores", policy.GetUnconstrainedCores()}, {"devices", policy.GetUnconstrainedDevices()},
		{"memory", policy.GetUnconstrainedMemory()}, {"swap", policy.GetUnconstrainedSwap()},
	} {
		if limit.lifted {
			lifted = append(lifted, limit.name)
		}
	}
	if len(lifted) == 0 || host.Containment == "" {
		return host.Containment
	}
	return host.Containment + "; cgroup.conf lifts the limits on " + strings.Join(lifted, ", ")
}
