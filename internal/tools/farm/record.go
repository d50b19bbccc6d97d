package farm

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// Record is the folder that holds a farm's results. Each worker of each run
// appends to a log of its own, which is safe on a network file system, and leaves
// what a task printed in LINE.out.
type Record string

const logHeader = "# sluice farm 1: line, exit status, seconds, checksum of the command\n"

// Result is the end of one attempt at a task.
type Result struct {
	Line int
	// Status is the exit code, or 128 plus the number of a signal.
	Status   int
	Elapsed  time.Duration `json:"-"`
	Node     string        `json:"-"`
	checksum uint32
}

func (r Result) logLine() []byte {
	return fmt.Appendf(nil, "%d\t%d\t%.3f\t%08x\n", r.Line, r.Status, r.Elapsed.Seconds(), r.checksum)
}

func parseResult(line string) (r Result, err error) {
	words := strings.Fields(line)
	if len(words) != 4 {
		return r, errors.New("expected four columns")
	}
	var errs [4]error
	var sum uint64
	r.Line, errs[0] = strconv.Atoi(words[0])
	r.Status, errs[1] = strconv.Atoi(words[1])
	r.Elapsed, errs[2] = time.ParseDuration(words[2] + "s")
	sum, errs[3] = strconv.ParseUint(words[3], 16, 32)
	r.checksum = uint32(sum)
	return r, errors.Join(errs[:]...)
}

func (r Record) path(name string) string { return filepath.Join(string(r), name) }

// Output is the file with what a task printed. A silent task has none.
func (r Record) Output(line int) string { return r.path(strconv.Itoa(line) + ".out") }

func (r Record) log(run int, node string) string {
	return r.path(fmt.Sprintf("logs/%06d.%s", run, node))
}

// Lock keeps a second farm off the record until the result is closed.
func (r Record) Lock() (*os.File, error) {
	if err := os.MkdirAll(r.path("logs"), 0o777); err != nil {
		return nil, err
	}
	lock, err := os.OpenFile(r.path("lock"), os.O_CREATE|os.O_RDWR, 0o666)
	// Any other failure is of a file system that has no locks.
	if err == nil && errors.Is(syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB), syscall.EWOULDBLOCK) {
		lock.Close()
		return nil, fmt.Errorf("another farm is using %s", r)
	}
	return lock, err
}

// readLog skips a last line that was cut short.
func readLog(path string) ([]Result, error) {
	content, err := os.ReadFile(path)
	if err != nil || len(content) == 0 {
		return nil, err
	}
	text, ok := strings.CutPrefix(string(content), logHeader)
	if !ok {
		return nil, fmt.Errorf("%s is not a farm's log of this version", path)
	}
	_, node, _ := strings.Cut(filepath.Base(path), ".")
	var results []Result
	for line := range strings.Lines(text[:strings.LastIndexByte(text, '\n')+1]) {
		result, err := parseResult(line)
		if err != nil {
			return nil, fmt.Errorf("%s, line %d: %w", path, len(results)+2, err)
		}
		result.Node = node
		results = append(results, result)
	}
	return results, nil
}

// History is what earlier runs did.
type History struct {
	// Runs is the number of the latest.
	Runs    int
	results map[int][]Result // by line
}

// History reads every log. A record that does not exist has an empty history.
func (r Record) History() (History, error) {
	h := History{results: map[int][]Result{}}
	logs, err := os.ReadDir(r.path("logs"))
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return h, err
	}
	for _, log := range logs {
		number, _, _ := strings.Cut(log.Name(), ".")
		run, err := strconv.Atoi(number)
		if err != nil {
			continue
		}
		results, err := readLog(r.path("logs/" + log.Name()))
		if err != nil {
			return h, err
		}
		h.Runs = max(h.Runs, run)
		for _, result := range results {
			h.results[result.Line] = append(h.results[result.Line], result)
		}
	}
	return h, nil
}

// Of returns a task's success or else its last failure, and the number of attempts.
// Attempts at a command that has since been edited do not count.
func (h History) Of(t Task) (outcome Result, attempts int) {
	for _, result := range h.results[t.Line] {
		if result.checksum == t.checksum() {
			attempts++
			if attempts == 1 || outcome.Status != 0 {
				outcome = result
			}
		}
	}
	return outcome, attempts
}

// Tally counts tasks by their state.
type Tally struct{ Total, Succeeded, Failed int }

// Left is the number of tasks that have yet to end.
func (t Tally) Left() int { return t.Total - t.Succeeded - t.Failed }

// Remaining returns the tasks to run, and the count of the others. It refuses a
// file in which a finished line has changed: the lines may have moved, and would run twice.
func (h History) Remaining(tasks []Task, retries int) ([]Task, Tally, error) {
	var remaining []Task
	tally := Tally{Total: len(tasks)}
	for _, t := range tasks {
		for _, result := range h.results[t.Line] {
			if result.Status == 0 && result.checksum != t.checksum() {
				return nil, tally, fmt.Errorf("line %d has changed since it ran and succeeded", t.Line)
			}
		}
		switch outcome, attempts := h.Of(t); {
		case attempts > 0 && outcome.Status == 0:
			tally.Succeeded++
		case attempts > retries:
			tally.Failed++
		default:
			t.Attempts, t.Stale = attempts, len(h.results[t.Line]) > 0
			remaining = append(remaining, t)
		}
	}
	return remaining, tally, nil
}
