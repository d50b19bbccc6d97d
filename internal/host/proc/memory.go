package proc

// Memory is what a process has resident, in bytes.
type Memory struct {
	// Held is its anonymous and shared memory. Mapped is the pages of files, which the kernel can take back.
	Held, Mapped int64
	// Peak is the high-water mark of the two together.
	Peak    int64
	Threads int
}

// ReadMemory returns zeros for a process that has gone.
func ReadMemory(pid int) Memory { return ParseMemory(Read(pid, "status")) }

// ParseMemory takes the text of /proc/PID/status.
func ParseMemory(status string) Memory {
	return Memory{
		Held:    (NumberAfter(status, "RssAnon:") + NumberAfter(status, "RssShmem:")) << 10,
		Mapped:  NumberAfter(status, "RssFile:") << 10,
		Peak:    NumberAfter(status, "VmHWM:") << 10,
		Threads: int(NumberAfter(status, "Threads:")),
	}
}

// ProportionalHeld is Memory.Held with each page divided among the processes that share it. It walks the page tables, which
// takes some 10 ms for each GiB. It returns false if we may not read them.
func ProportionalHeld(pid int) (bytes int64, ok bool) {
	rollup := Read(pid, "smaps_rollup")
	if Field(rollup, "Pss_Anon:") == "" {
		// Before Linux 5.3 the files cannot be told apart, so this is only a bound.
		return NumberAfter(rollup, "Pss:") << 10, rollup != ""
	}
	return (NumberAfter(rollup, "Pss_Anon:") + NumberAfter(rollup, "Pss_Shmem:")) << 10, true
}
