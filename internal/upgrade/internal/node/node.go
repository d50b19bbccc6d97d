// Package node is the model of a node: what its record and layout mean. The
// record itself is api.Node.
package node

import (
	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
)

// Copy returns a record to change that shares n's parts.
func Copy(n *api.Node) *api.Node {
	return &api.Node{
		Spec: n.Spec, Host: n.Host, Down: n.Down, Drain: n.Drain, Silent: n.Silent,
		Reason: n.Reason, ReasonUser: n.ReasonUser, ReasonUid: n.ReasonUid, ReasonTime: n.ReasonTime,
		Comment: n.Comment, LastBusy: n.LastBusy, Use: n.Use,
	}
}

// InService reports whether n takes new jobs.
func InService(n *api.Node) bool { return n.Host != "" && !n.Down && !n.Drain && !n.Silent }

// Cores is the number of cores in a layout.
func Cores(l *api.Layout) int { return int(l.GetSockets() * l.GetCoresPerSocket()) }

// CPUs is the number of CPUs in a layout.
func CPUs(l *api.Layout) int { return Cores(l) * int(l.GetThreadsPerCore()) }

// JobCPUs is how many of a node's CPUs jobs may have. They are its first, and at least a core.
func JobCPUs(n *api.NodeSpec) int {
	l := n.GetLayout()
	return max(min(1, Cores(l)), Cores(l)-int(n.GetReservedCores())) * int(l.GetThreadsPerCore())
}

// SocketCPUs is the set of a socket's CPUs.
func SocketCPUs(l *api.Layout, socket int) bitset.Set {
	size := int(l.CoresPerSocket * l.ThreadsPerCore)
	return bitset.Range(socket*size, (socket+1)*size)
}
