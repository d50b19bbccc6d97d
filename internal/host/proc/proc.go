// Package proc is what the kernel says about processes: their files in /proc, and their ends.
//
// It is on the path of every task's start and end, and every command links it. So it has no tables to initialise, and reads
// a file in few system calls. A process may end at any moment, so a file that has gone reads as empty, and is no error.
package proc

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// ReadText returns a file of /proc or /sys, or "" if it is gone. It makes three
// or four system calls where os.ReadFile, which offers the file to the poller, makes ten.
func ReadText(path string) string {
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

// Read returns one of a process's files, such as "status".
func Read(pid int, file string) string { return ReadText(path(pid, file)) }

func path(pid int, file string) string { return "/proc/" + strconv.Itoa(pid) + "/" + file }

// Field returns the rest of the first line that begins with label, without the blanks around it.
func Field(text, label string) string {
	for line := range strings.Lines(text) {
		if rest, ok := strings.CutPrefix(line, label); ok {
			return strings.TrimSpace(rest)
		}
	}
	return ""
}

// Number parses the first word of text, and returns 0 if that is no number.
func Number(text string) int64 {
	for word := range strings.FieldsSeq(text) {
		n, _ := strconv.ParseInt(word, 10, 64)
		return n
	}
	return 0
}

// NumberAfter parses the word that follows a label: 12 for "VmRSS:" in "VmRSS:  12 kB".
func NumberAfter(text, label string) int64 { return Number(Field(text, label)) }

// OtherPids parses a list of pids and leaves out our own. A v1 cgroup lists this process while one of its threads forks there.
func OtherPids(text string) []int {
	var pids []int
	for word := range strings.FieldsSeq(text) {
		if pid := int(Number(word)); pid > 0 && pid != os.Getpid() {
			pids = append(pids, pid)
		}
	}
	return pids
}

// Others lists every process but this one.
func Others() []int { return numberedEntries("/proc") }

// numberedEntries lists the processes in /proc, or the threads of one.
func numberedEntries(dir string) []int {
	f, err := os.Open(dir)
	if err != nil {
		return nil
	}
	defer f.Close()
	names, _ := f.Readdirnames(0)
	return OtherPids(strings.Join(names, " "))
}

var kernelListsChildren = sync.OnceValue(func() bool { return unix.Access("/proc/thread-self/children", unix.R_OK) == nil })

// Children returns a function that lists a process's children. Of our own, it lists at least the orphans that we have adopted.
//
// A kernel built without CONFIG_PROC_CHILDREN keeps no such lists. There the parent of every process on the host is read, once,
// except of those that the caller can cheaply tell to be unrelated.
func Children(unrelated func(pid int) bool) func(pid int) []int {
	if !kernelListsChildren() {
		children := map[int][]int{}
		for _, pid := range slices.DeleteFunc(Others(), unrelated) {
			if stat, ok := ReadStat(pid); ok {
				children[stat.Parent] = append(children[stat.Parent], pid)
			}
		}
		return func(pid int) []int { return children[pid] }
	}
	return func(pid int) (children []int) {
		threads := []int{pid} // orphans go to the main thread
		if pid != os.Getpid() {
			threads = numberedEntries(path(pid, "task"))
		}
		for _, thread := range threads {
			list := Read(pid, "task/"+strconv.Itoa(thread)+"/children")
			children = append(children, OtherPids(list)...)
		}
		return children
	}
}
