package keeper

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/spawn"
)

// tick is the unit of the times in /proc, on every Linux.
const tick = 10 * time.Millisecond

// process is what /proc says of one.
type process struct {
	*api.ProcessStatus
	parent, group int
	majorFaults   int64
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
	if open < 0 || len(fields) < 22 {
		return process{}, false
	}
	number := func(text string) int64 {
		n, _ := strconv.ParseInt(strings.TrimSuffix(text, " kB"), 10, 64) // 0 where a zombie has none
		return n
	}
	p := process{
		ProcessStatus: &api.ProcessStatus{Pid: uint32(pid), Rank: -1, State: fields[0], Command: "[" + stat[open+1:end] + "]"},
		parent:        int(number(fields[1])), group: int(number(fields[2])), majorFaults: number(fields[9]) + number(fields[10]),
	}
	p.CpuMicros = (time.Duration(number(fields[11])+number(fields[12])) * tick).Microseconds()
	for line := range strings.Lines(read("status")) {
		key, value, _ := strings.Cut(line, ":")
		switch value = strings.TrimSpace(value); key {
		case "VmRSS":
			p.Rss = number(value) << 10
		case "VmHWM":
			p.PeakRss = number(value) << 10
		case "VmSize":
			p.VirtualSize = number(value) << 10
		case "Cpus_allowed_list":
			p.Cpus = value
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
func (p *part) status() *api.NodeStatus {
	status := &api.NodeStatus{Step: p.launch.Step, Node: p.launch.Share.Node}
	tasks := map[int]int{}
	for i, t := range p.tasks {
		if started := t.process.Load(); started != nil {
			tasks[started.Pid] = i
		}
	}
	pids := p.container.Pids()
	slices.Sort(pids)
	all := map[int]process{}
	for _, pid := range pids {
		if found, ok := readProcess(pid); ok {
			all[pid], status.Processes = found, append(status.Processes, found.ProcessStatus)
		}
	}
	resident, peaks := make([]int64, len(p.tasks)), make([]int64, len(p.tasks))
	var faults int64
	for pid, found := range all {
		faults += found.majorFaults
		if i, ok := taskOf(pid, all, tasks); ok {
			_, found.Task = tasks[pid]
			found.Rank = int32(p.tasks[i].rank)
			resident[i] += found.Rss
			peaks[i] = max(peaks[i], resident[i], found.PeakRss)
		}
	}
	status.Usage = p.usage(p.container.Usage(), peaks)
	status.Usage.MajorFaults += faults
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
