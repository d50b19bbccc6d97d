package proc

import (
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Stat is the part of /proc/PID/stat that Sluice uses.
type Stat struct {
	Name string
	// State is the kernel's letter, such as R, S or D.
	State         string
	Parent, Group int
	// Exiting means that the process has begun to exit, and Dead that it only waits to be reaped.
	Exiting, Dead bool
	// User and System are its own CPU time. ChildUser and ChildSystem are that of the children that it has waited for.
	User, System, ChildUser, ChildSystem time.Duration
	// MajorFaults includes those children's.
	MajorFaults int64
	// ChildMinorFaults is those children's alone.
	ChildMinorFaults int64
}

// ReadStat returns false for a process that has gone.
func ReadStat(pid int) (Stat, bool) { return parseStat(Read(pid, "stat")) }

func parseStat(text string) (Stat, bool) {
	// The name, in parentheses, may itself hold blanks and parentheses.
	open, end := strings.IndexByte(text, '('), strings.LastIndexByte(text, ')')
	fields := strings.Fields(text[end+1:])
	if open < 0 || end < open || len(fields) < 49 {
		return Stat{}, false
	}
	field := func(n int) int64 { return Number(fields[n-3]) } // numbered as in proc(5)
	const (
		tick        = 10 * time.Millisecond // USER_HZ is 100 on amd64 and arm64
		flagExiting = 4                     // PF_EXITING
	)
	return Stat{
		Name:             text[open+1 : end],
		State:            fields[0],
		Parent:           int(field(4)),
		Group:            int(field(5)),
		Exiting:          field(9)&flagExiting != 0,
		Dead:             fields[0] == "Z" && field(20) <= 1, // a main thread can end before the others
		ChildMinorFaults: field(11),
		MajorFaults:      field(12) + field(13),
		User:             time.Duration(field(14)) * tick,
		System:           time.Duration(field(15)) * tick,
		ChildUser:        time.Duration(field(16)) * tick,
		ChildSystem:      time.Duration(field(17)) * tick,
	}, true
}

// CPUTime returns the time that a process's threads have run, or 0 if it has gone. It takes one system call and no file.
func CPUTime(pid int) time.Duration {
	const scheduled = 2 // CPUCLOCK_SCHED; the clock's id is made as clock_getcpuclockid(3) makes it
	var t unix.Timespec
	_ = unix.ClockGettime(^int32(pid)<<3|scheduled, &t)
	return time.Duration(t.Nano())
}

// Alive reports whether a process exists and has not ended.
func Alive(pid int) bool {
	stat, ok := ReadStat(pid)
	return ok && !stat.Dead
}
