package spawn

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// readText returns a file of /proc or /sys, or "" if it is gone. It makes three
// or four system calls where os.ReadFile, which offers the file to the poller, makes ten.
func readText(path string) string {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	defer unix.Close(fd)
	var text strings.Builder
	var buf [4096]byte
	for {
		n, _ := unix.Read(fd, buf[:])
		if n <= 0 {
			return text.String()
		}
		text.Write(buf[:n])
	}
}

func writeText(path, text string) error {
	fd, err := unix.Open(path, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		_, err = unix.Write(fd, []byte(text))
		_ = unix.Close(fd)
	}
	if err != nil {
		return &os.PathError{Op: "write " + text + " to", Path: path, Err: err}
	}
	return nil
}

// number parses the first word of text; 0 if that is no number.
func number(text string) int64 {
	for word := range strings.FieldsSeq(text) {
		n, _ := strconv.ParseInt(word, 10, 64)
		return n
	}
	return 0
}

// numberAfter finds the line that starts with key and parses the next word.
func numberAfter(text, key string) int64 {
	for line := range strings.Lines(text) {
		if rest, ok := strings.CutPrefix(line, key); ok {
			return number(rest)
		}
	}
	return 0
}

// otherPids parses a list of pids and leaves out our own, which a launch thread puts in v1 cgroups.
func otherPids(text string) []int {
	var pids []int
	for word := range strings.FieldsSeq(text) {
		if pid := int(number(word)); pid > 0 && pid != os.Getpid() {
			pids = append(pids, pid)
		}
	}
	return pids
}

func procPath(pid int, file string) string { return "/proc/" + strconv.Itoa(pid) + "/" + file }

// numberedEntries lists the processes in /proc, or the threads of one.
func numberedEntries(dir string) []int {
	f, err := os.Open(dir)
	if err != nil {
		return nil
	}
	defer f.Close()
	names, _ := f.Readdirnames(0)
	return otherPids(strings.Join(names, " "))
}

// procStat is the part of /proc/PID/stat that we use.
type procStat struct {
	dead, exiting bool
	parent, group int
	user, system  time.Duration // with the children that it has waited for
	resident      int64
	environEnd    uintptr
}

func readStat(pid int) (procStat, bool) {
	text := readText(procPath(pid, "stat"))
	fields := strings.Fields(text[strings.LastIndexByte(text, ')')+1:])
	if len(fields) < 49 {
		return procStat{}, false
	}
	field := func(n int) int64 { return number(fields[n-3]) } // numbered as in proc(5)
	const tick, flagExiting = 10 * time.Millisecond, 4
	return procStat{
		exiting:    field(9)&flagExiting != 0,
		dead:       fields[0] == "Z" && field(20) <= 1, // a main thread can end before the others
		parent:     int(field(4)),
		group:      int(field(5)),
		user:       time.Duration(field(14)+field(16)) * tick,
		system:     time.Duration(field(15)+field(17)) * tick,
		resident:   field(24) * int64(os.Getpagesize()),
		environEnd: uintptr(field(51)),
	}, true
}

var kernelListsChildren = sync.OnceValue(func() bool { return unix.Access("/proc/thread-self/children", unix.R_OK) == nil })

// family returns a function that lists a process's children. Of our own, it
// lists at least the orphans that we have adopted. Where the kernel keeps no such
// lists, every process is read unless it is plainly a stranger.
func family(stranger func(pid int) bool) func(pid int) []int {
	if !kernelListsChildren() {
		children := map[int][]int{}
		for _, pid := range slices.DeleteFunc(numberedEntries("/proc"), stranger) {
			if stat, ok := readStat(pid); ok {
				children[stat.parent] = append(children[stat.parent], pid)
			}
		}
		return func(pid int) []int { return children[pid] }
	}
	return func(pid int) (children []int) {
		threads := []int{pid} // orphans go to the main thread
		if pid != os.Getpid() {
			threads = numberedEntries(procPath(pid, "task"))
		}
		for _, thread := range threads {
			children = append(children, otherPids(readText(procPath(pid, "task/"+strconv.Itoa(thread)+"/children")))...)
		}
		return children
	}
}
