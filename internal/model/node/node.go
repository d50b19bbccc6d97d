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
		Comment: n.Comment, LastBusy: n.LastBusy, Use: n.Use, Reboot: n.Reboot,
		Dynamic: n.Dynamic, Power: n.Power, Instance: n.Instance,
	}
}

// InService reports whether n takes new jobs. One that is powered down does, and is woken for them.
func InService(n *api.Node) bool {
	return n.Host != "" && !n.Down && !n.Drain && !n.Silent && n.Power.GetState() != api.PowerState_POWERING_DOWN
}

// Cores is the number of cores in a layout.
func Cores(l *api.Layout) int { return int(l.GetSockets() * l.GetCoresPerSocket()) }

// CPUs is the number of CPUs in a layout.
func CPUs(l *api.Layout) int { return Cores(l) * int(l.GetThreadsPerCore()) }

// CoreOf is the core that a CPU is a thread of.
func CoreOf(l *api.Layout, cpu int) int { return cpu / int(l.ThreadsPerCore) }

// SocketOf is the socket that a CPU is in.
func SocketOf(l *api.Layout, cpu int) int { return CoreOf(l, cpu) / int(l.CoresPerSocket) }

// CoreCPUs is the set of a core's threads.
func CoreCPUs(l *api.Layout, core int) bitset.Set {
	threads := int(l.ThreadsPerCore)
	return bitset.Range(core*threads, (core+1)*threads)
}

// SocketCPUs is the set of a socket's CPUs.
func SocketCPUs(l *api.Layout, socket int) bitset.Set {
	size := int(l.CoresPerSocket * l.ThreadsPerCore)
	return bitset.Range(socket*size, (socket+1)*size)
}
