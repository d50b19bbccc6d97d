package farm

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

const (
	// quick is how long a task may take to count as short.
	quick = 20 * time.Millisecond
	// batch is how long a result may be held back while there is work in reserve.
	batch = 50 * time.Millisecond
	// giveBackAfter is how long tasks may wait on a node before they go back for another to take.
	giveBackAfter = 150 * time.Millisecond
)

// worker runs one node's tasks. To keep its slots busy with short tasks it holds
// as many in reserve as it has lately run, and reports them in batches.
type worker struct {
	assignment
	record  Record
	log     *os.File
	stdin   *os.File
	env     []string
	reports *json.Encoder
	failed  chan error

	mu      sync.Mutex
	arrived *sync.Cond
	queue   []Task
	news    report
	short   int // tasks since the last report
	flush   *time.Timer
	stalled *time.Timer
}

// Work is the worker's side of Farm.Do. It returns when in ends, and leaves it to
// the end of its step to kill the tasks that still run.
func Work(in io.Reader, out io.Writer) error {
	w := &worker{reports: json.NewEncoder(out), failed: make(chan error, 1)}
	orders := json.NewDecoder(in)
	if err := orders.Decode(&w.assignment); err != nil {
		return fmt.Errorf("reading the farm's orders: %w", err)
	}
	if err := w.open(); err != nil {
		return err
	}
	// Each slot waits for its task in a system call. Go takes a processor back from such a call only if none is idle, and
	// that hand-over is a tenth of a short task's cost.
	runtime.GOMAXPROCS(w.Node.Slots + 2)
	for slot := range w.Node.Slots {
		go func() { w.failed <- w.serve(slot) }()
	}
	w.locked(w.report)
	go func() {
		for {
			var tasks []Task
			if err := orders.Decode(&tasks); err != nil {
				w.failed <- nil
				return
			}
			w.locked(func() { w.accept(tasks) })
		}
	}()
	err := <-w.failed
	for slot := range w.Node.Slots {
		if info, statErr := os.Stat(w.scratch(slot)); statErr == nil && info.Size() == 0 {
			os.Remove(w.scratch(slot))
		}
	}
	return err
}

func (w *worker) open() (err error) {
	w.record = Record(w.Record)
	w.log, err = os.OpenFile(w.record.log(w.Run, w.Node.Name), os.O_CREATE|os.O_EXCL|os.O_WRONLY|os.O_APPEND, 0o666)
	if err != nil {
		return fmt.Errorf("every node must be able to write to the farm's folder: %w", err)
	}
	if _, err := w.log.WriteString(logHeader); err != nil {
		return err
	}
	// Open MPI refuses to start on its own where it sees a step.
	w.env = slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return name == "SLURM_STEP_ID" || name == "SLURM_STEPID" || name == lineVariable || name == slotVariable
	})
	w.arrived = sync.NewCond(&w.mu)
	w.flush = time.AfterFunc(batch, func() { w.locked(w.report) })
	w.stalled = time.AfterFunc(giveBackAfter, func() { w.locked(w.giveBack) })
	w.stdin, err = os.Open(os.DevNull)
	return err
}

const lineVariable, slotVariable = "SLUICE_FARM_LINE", "SLUICE_FARM_SLOT"

func (w *worker) locked(fn func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	fn()
}

func (w *worker) accept(tasks []Task) {
	w.queue = append(w.queue, tasks...)
	w.stalled.Reset(giveBackAfter)
	w.arrived.Broadcast()
}

func (w *worker) giveBack() {
	if len(w.queue) == 0 {
		return
	}
	for _, t := range w.queue {
		w.news.Returned = append(w.news.Returned, t.Line)
	}
	w.queue, w.short = nil, 0
	w.report()
}

func (w *worker) report() {
	w.flush.Stop()
	w.news.Ahead = 2 * w.short
	_ = w.reports.Encode(w.news) // if the farm is gone, our input ends too
	w.news, w.short = report{}, 0
}

func (w *worker) take() Task {
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(w.queue) == 0 {
		w.arrived.Wait()
	}
	t := w.queue[0]
	w.queue = w.queue[1:]
	return t
}

func (w *worker) ended(r Result) {
	w.news.Ended = append(w.news.Ended, r)
	if r.Elapsed < quick {
		w.short++
	}
	if len(w.queue) == 0 {
		w.report()
	} else if len(w.news.Ended) == 1 {
		w.flush.Reset(batch)
	}
}

// scratch takes a slot's output. It gets the task's name only if the task printed
// something, so that a million silent tasks do not make a million files.
func (w *worker) scratch(slot int) string {
	return w.record.path(fmt.Sprintf("running.%s.%d", w.Node.Name, slot))
}

func (w *worker) serve(slot int) (err error) {
	var output *os.File
	env := slotEnvironment(w.env, slot, w.Node.Slots)
	for {
		t := w.take()
		if output == nil {
			if output, err = os.OpenFile(w.scratch(slot), os.O_CREATE|os.O_TRUNC|os.O_WRONLY|os.O_APPEND, 0o666); err != nil {
				return err
			}
		}
		result, err := w.run(t, slot, env, output)
		if err != nil {
			return fmt.Errorf("starting line %d: %w", t.Line, err)
		}
		if size, _ := output.Seek(0, io.SeekEnd); size > 0 {
			// On a network disk, a failed write may show only at the close.
			err, output = output.Close(), nil
			if err == nil {
				err = os.Rename(w.scratch(slot), w.record.Output(t.Line))
			}
		} else if t.Stale {
			os.Remove(w.record.Output(t.Line))
		}
		if err == nil {
			_, err = w.log.Write(result.logLine())
		}
		if err != nil {
			return err
		}
		w.locked(func() { w.ended(result) })
	}
}

func (w *worker) run(t Task, slot int, env []string, output *os.File) (Result, error) {
	if strings.Contains(string(t.Command), slotVariable) {
		env = w.env // it picks a GPU by its slot
	}
	start := time.Now()
	pid, err := syscall.ForkExec("/bin/sh", []string{"sh", "-c", "--", string(t.Command)}, &syscall.ProcAttr{
		Env:   append(slices.Clip(env), lineVariable+"="+strconv.Itoa(t.Line), slotVariable+"="+strconv.Itoa(slot)),
		Files: []uintptr{w.stdin.Fd(), output.Fd(), output.Fd()},
		Sys:   &syscall.SysProcAttr{Setpgid: true},
	})
	if err != nil {
		return Result{}, err
	}
	var status syscall.WaitStatus
	for err = syscall.EINTR; errors.Is(err, syscall.EINTR); {
		_, err = syscall.Wait4(pid, &status, 0, nil)
	}
	_ = syscall.Kill(-pid, syscall.SIGKILL) // what it left in the background would print into the next task's output
	result := Result{Line: t.Line, Status: status.ExitStatus(), Elapsed: time.Since(start), checksum: t.checksum()}
	if status.Signaled() {
		result.Status = 128 + int(status.Signal())
	}
	// If the whole job is being ended, we are too in a moment, and the task counts as not run.
	if result.Status == 128+int(syscall.SIGTERM) || result.Status == 128+int(syscall.SIGKILL) {
		time.Sleep(time.Second)
	}
	return result, err
}
