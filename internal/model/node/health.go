package node

import (
	"slices"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/api"
)

// These begin the reasons for which a keeper drains a node by itself. A node has one reason, so whoever gives it another takes
// the drain over, and nothing ends it for them.
const (
	// SelfCheck is for a failure of the host's. The node returns when its keeper's check passes.
	SelfCheck = "Self-check: "
	// Unkillable is for a process that outlasts SIGKILL. The node returns when that has gone.
	Unkillable = "Kill task failed: "
)

// FailsSelfCheck reports whether n is drained until its keeper's check passes.
func FailsSelfCheck(n *api.Node) bool { return n.Drain && strings.HasPrefix(n.Reason, SelfCheck) }

// Heartbeat is the time between a keeper's heartbeats. They carry the load that sinfo shows, even where no timeout needs them.
func Heartbeat(cfg *api.Config) time.Duration {
	if timeout := cfg.NodePolicy.GetTimeout(); cfg.Mode == api.Mode_SITE && timeout > 0 {
		return time.Duration(min(timeout, 240)) * time.Second / 4
	}
	return time.Minute
}

// IsShortfall reports whether a reason is one that Adopt gives.
func IsShortfall(reason string) bool {
	kind, _, counted := strings.Cut(reason, " (")
	return counted && slices.Contains([]string{"Low CPU count", "Low RealMemory", LowGPUCount}, kind)
}
