package keeper

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-hpc/sluice/internal/host/spawn"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// tickMicros is the unit of the times in /proc, on every Linux.
const tickMicros = 10_000

// process is what /proc says of one.
type process struct {
	*hostpb.ProcessStatus
	parent, group int
	// used includes the children that it has waited for.
	used *hostpb.TaskStatus
}

// readProcess returns false for a process that has ended.
func readProcess(pid int) (process, bool) {
	read := func(name string) string {
		data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name)) // empty once it has ended
		return string(data)
	}
	stat := read("stat")
	// The name in parentheses may hold anything.
	open, end := strings.IndexByte(stat, '('), strings.LastIndexByte(stat, ')')
	fields := strings.Fields(stat[end+1:])
	if open < 0 || len(fields) < 15 {
		return process{}, false
	}
	number := func(text string) int64 {
		n, _ := strconv.ParseInt(strings.TrimSuffix(text, " kB"), 10, 64) // 0 where a zombie has none
		return n
	}
	own, children := (number(fields[11])+number(fields[12]))*tickMicros, (number(fields[13])+number(fields[14]))*tickMicros
	p := process{
		ProcessStatus: &hostpb.ProcessStatus{Pid: uint32(pid), Rank: -1, State: fields[0], CpuMicros: own, Command: "[" + stat[open+1:end] + "]"},
		parent:        int(number(fields[1])), group: int(number(fields[2])),
		used: &hostpb.TaskStatus{CpuMicros: own + children, MajorFaults: number(fields[9]) + number(fields[10])},
	}
	for line := range strings.Lines(read("status") + read("io")) {
		key, value, _ := strings.Cut(line, ":")
		switch value = strings.TrimSpace(value); key {
		case "VmRSS":
			p.Rss = number(value) << 10
		case "VmHWM":
			p.used.PeakRss = number(value) << 10
		case "VmSize":
			p.used.VirtualSize = number(value) << 10
		case "Cpus_allowed_list":
			p.Cpus = value
		case "read_bytes":
			p.used.ReadBytes = number(value)
		case "write_bytes":
			p.used.WrittenBytes = number(value)
		}
	}
	// Reading the arguments of a process that is stuck in the kernel can get stuck too.
	if p.State != "D" {
		if command := strings.TrimRight(read("cmdline"), "\x00"); command != "" {
			p.Command = clip(strings.ReplaceAll(command, "\x00", " "))
		}
	}
	return p, true
}

// status looks at the part's processes.
func (p *part) status() *hostpb.NodeStatus {
	status := &hostpb.NodeStatus{Step: p.launch.Step, Node: p.launch.Share.Node}
	tasks := map[int]int{}
	for i, t := range p.tasks {
		s := &hostpb.TaskStatus{Rank: uint32(t.rank)}
		started, exit := t.process.Load(), t.exit.Load()
		if started != nil {
			tasks[started.Pid], s.Pid = i, uint32(started.Pid)
		}
		if exit != nil {
			s = &hostpb.TaskStatus{
				Rank: s.Rank, CpuMicros: (exit.User + exit.System).Microseconds(), PeakRss: exit.MaxRSS,
				MajorFaults: exit.MajorFaults, ReadBytes: exit.ReadBytes, WrittenBytes: exit.WrittenBytes,
			}
		}
		status.Tasks = append(status.Tasks, s)
	}
	pids := p.container.Pids()
	slices.Sort(pids)
	all := map[int]process{}
	for _, pid := range pids {
		if found, ok := readProcess(pid); ok {
			all[pid], status.Processes = found, append(status.Processes, found.ProcessStatus)
		}
	}
	resident := make([]int64, len(p.tasks))
	for pid, found := range all {
		if i, ok := taskOf(pid, all, tasks); ok {
			s := status.Tasks[i]
			found.Rank = int32(s.Rank)
			resident[i] += found.Rss
			s.PeakRss = max(s.PeakRss, resident[i], found.used.PeakRss)
			s.CpuMicros += found.used.CpuMicros
			s.VirtualSize += found.used.VirtualSize
			s.MajorFaults += found.used.MajorFaults
			s.ReadBytes += found.used.ReadBytes
			s.WrittenBytes += found.used.WrittenBytes
		}
	}
	return status
}

// taskOf finds the task that a process descends from, or in whose process group it was orphaned.
func taskOf(pid int, all map[int]process, tasks map[int]int) (int, bool) {
	for range all {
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

// survivor names a process that will not die.
func survivor(c *spawn.Container) string {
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
