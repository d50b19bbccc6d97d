package keeper

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/internal/host/cgroup"
	"github.com/sluice-hpc/sluice/internal/host/proc"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// process is what /proc says of one process.
type process struct {
	*hostpb.ProcessStatus
	parent, group int
	memory        proc.Memory
	// childFaults counts the pages that the children which it has waited for touched.
	childFaults int64
	// used includes the children that it has waited for.
	used *hostpb.TaskStatus
}

// readProcess returns false for a process that has ended.
func readProcess(pid int) (process, bool) {
	stat, ok := proc.ReadStat(pid)
	if !ok {
		return process{}, false
	}
	status, traffic := proc.Read(pid, "status"), proc.Read(pid, "io")
	own := stat.User + stat.System
	p := process{
		ProcessStatus: &hostpb.ProcessStatus{
			Pid: uint32(pid), Rank: -1, State: stat.State, CpuMicros: own.Microseconds(), Command: "[" + stat.Name + "]",
			Rss: proc.NumberAfter(status, "VmRSS:") << 10, Cpus: proc.Field(status, "Cpus_allowed_list:"),
		},
		parent: stat.Parent,
		group:  stat.Group,
		memory: proc.ParseMemory(status), childFaults: stat.ChildMinorFaults,
		used: &hostpb.TaskStatus{
			CpuMicros:    (own + stat.ChildUser + stat.ChildSystem).Microseconds(),
			MajorFaults:  stat.MajorFaults,
			VirtualSize:  proc.NumberAfter(status, "VmSize:") << 10,
			ReadBytes:    proc.NumberAfter(traffic, "rchar:"),
			WrittenBytes: proc.NumberAfter(traffic, "wchar:"),
		},
	}
	// Reading the arguments of a process that is stuck in the kernel can get stuck too.
	if p.State != "D" {
		if command := strings.TrimRight(proc.Read(pid, "cmdline"), "\x00"); command != "" {
			p.Command = clip(strings.ReplaceAll(command, "\x00", " "))
		}
	}
	return p, true
}

// status looks at the step's processes on this node, for sstat.
func (ls *localStep) status() *hostpb.NodeStatus {
	whole := ls.cgroup.Usage()
	status := &hostpb.NodeStatus{Step: ls.stepSoFar(), Node: ls.launch.Share.Node}
	tasks := map[int]int{}
	for i := range ls.tasks {
		t := &ls.tasks[i]
		s := &hostpb.TaskStatus{Rank: uint32(t.rank), Pid: t.pid.Load()}
		if s.Pid != 0 {
			tasks[int(s.Pid)] = i
		}
		if used := t.used.Load(); used != nil {
			s = &hostpb.TaskStatus{
				Rank: s.Rank, CpuMicros: used.UserMicros + used.SystemMicros, PeakRss: whole.WithoutCache(used.MaxRss),
				MajorFaults: used.MajorFaults, ReadBytes: used.ReadBytes, WrittenBytes: used.WrittenBytes,
			}
		}
		status.Tasks = append(status.Tasks, s)
	}
	pids := ls.cgroup.Pids()
	slices.Sort(pids)
	all := map[int]process{}
	for _, pid := range pids {
		if found, ok := readProcess(pid); ok {
			all[pid] = found
			status.Processes = append(status.Processes, found.ProcessStatus)
		}
	}
	held, childFaults := make([]int64, len(ls.tasks)), make([]int64, len(ls.tasks))
	for pid, found := range all {
		if i, ok := taskOf(pid, all, tasks); ok {
			s := status.Tasks[i]
			found.Rank = int32(s.Rank)
			m := found.memory
			held[i], childFaults[i] = held[i]+m.Held, childFaults[i]+found.childFaults
			// The sum counts a page once for each process that shares it, which the step's own figure does not.
			s.PeakRss = max(s.PeakRss, min(held[i], whole.PeakMemory), min(m.Peak-m.Mapped, whole.WithoutCache(m.Peak)))
			s.CpuMicros += found.used.CpuMicros
			s.VirtualSize += found.used.VirtualSize
			s.MajorFaults += found.used.MajorFaults
			s.ReadBytes += found.used.ReadBytes
			s.WrittenBytes += found.used.WrittenBytes
		}
	}
	status.PeakMemory = sharePeak(whole.PeakMemory, status.Tasks, childFaults)
	return status
}

// sharePeak makes the tasks' peaks account for the step's, and returns that. A process that has ended leaves no size behind, so
// what the living do not explain goes to the tasks by how many pages their dead children touched.
func sharePeak(peak int64, tasks []*hostpb.TaskStatus, childFaults []int64) int64 {
	unexplained, faults := peak, 0.0
	for i, t := range tasks {
		unexplained -= t.PeakRss
		faults += float64(childFaults[i] + 1)
	}
	for i, t := range tasks {
		t.PeakRss += int64(float64(max(0, unexplained)) * (float64(childFaults[i]+1) / faults))
		peak = max(peak, t.PeakRss)
	}
	return peak
}

// taskOf finds the task that a process descends from, or in whose process group it was orphaned.
func taskOf(pid int, all map[int]process, tasks map[int]int) (int, bool) {
	for range all { // no chain of parents is longer, unless pids were reused as we read them
		found, ok := all[pid]
		if !ok {
			break
		}
		if i, ok := tasks[pid]; ok {
			return i, true
		}
		if i, ok := tasks[found.group]; ok {
			return i, true
		}
		pid = found.parent
	}
	return 0, false
}

// stuckProcess names a process that will not die.
func stuckProcess(c *cgroup.Group) string {
	if c != nil {
		for _, pid := range c.Pids() {
			if found, ok := readProcess(pid); ok {
				name, _, _ := strings.Cut(found.Command, " ")
				return fmt.Sprintf("process %d (%.64s) is in state %s", pid, name, found.State)
			}
		}
	}
	return "its files do not respond"
}
