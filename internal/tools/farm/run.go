package farm

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"os/exec"
	"sync"
	"time"
)

// Farm is one run over a file's remaining tasks.
type Farm struct {
	Record  Record
	Run     int
	Tasks   []Task
	Tally   Tally
	Nodes   []Node
	Balance Balance
	Retries int
	// Start returns the command that runs Work on a node, with its input and output unset.
	Start func(Node) *exec.Cmd
	// Progress is called at each Interval.
	Progress func(Tally)
	Interval time.Duration
	// Lost is told of a node whose worker ended early.
	Lost func(Node, error)
}

// assignment is the first thing that a worker is sent. Lists of tasks follow.
type assignment struct {
	Record []byte
	Run    int
	Node   Node
}

// event is a worker's report or, with an error, its end.
type event struct {
	node int
	report
	err error
}

// Do runs the tasks until all have ended or no worker is left.
func (f *Farm) Do() Tally {
	d := newDispatcher(f.Tasks, f.Tally, f.Nodes, f.Balance, f.Retries)
	events, orders := make(chan event), make([]*outbox, len(f.Nodes))
	for i := range f.Nodes {
		orders[i] = newOutbox()
		go func() { events <- event{node: i, err: f.runWorker(i, orders[i], events)} }()
	}
	ticker := time.NewTicker(f.Interval)
	defer ticker.Stop()
	for working := len(f.Nodes); working > 0; {
		select {
		case <-ticker.C:
			f.Progress(d.Tally)
		case e := <-events:
			wasEmpty := len(d.shared) == 0
			if e.err == nil {
				d.takeReport(e.node, e.report)
			} else {
				working--
			}
			if e.err != nil && d.Left() > 0 {
				logged, _ := readLog(f.Record.log(f.Run, f.Nodes[e.node].Name)) // there is none if it never started
				d.lost(e.node, logged)
				f.Lost(f.Nodes[e.node], e.err)
			}
			// Tasks have come back. Other nodes can be idle only if there was nothing left to give them.
			if wasEmpty && len(d.shared) > 0 {
				for i := range orders {
					orders[i].add(d.next(i))
				}
			}
			orders[e.node].add(d.next(e.node))
			if d.Left() == 0 {
				for _, o := range orders {
					o.close()
				}
			}
		}
	}
	return d.Tally
}

// runWorker runs a node's worker, and returns why it ended.
func (f *Farm) runWorker(node int, orders *outbox, events chan<- event) error {
	defer orders.close()
	cmd := f.Start(f.Nodes[node])
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	go orders.writeTo(in, assignment{[]byte(f.Record), f.Run, f.Nodes[node]})
	for reports := json.NewDecoder(out); ; {
		var r report
		if err := reports.Decode(&r); err != nil {
			in.Close()
			_, _ = io.Copy(io.Discard, out)
			return cmp.Or(cmd.Wait(), err)
		}
		events <- event{node: node, report: r}
	}
}

// outbox holds a worker's tasks, so that a node that has stopped reading holds up no other.
type outbox struct {
	mu     sync.Mutex
	tasks  []Task
	filled chan struct{}
	done   chan struct{}
	close  func()
}

func newOutbox() *outbox {
	o := &outbox{filled: make(chan struct{}, 1), done: make(chan struct{})}
	o.close = sync.OnceFunc(func() { close(o.done) })
	return o
}

func (o *outbox) add(tasks []Task) {
	if len(tasks) > 0 {
		o.mu.Lock()
		o.tasks = append(o.tasks, tasks...)
		o.mu.Unlock()
		wake(o.filled)
	}
}

func wake(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (o *outbox) writeTo(w io.WriteCloser, first assignment) {
	defer w.Close()
	encoder := json.NewEncoder(w)
	for err := encoder.Encode(first); err == nil; {
		select {
		case <-o.done:
			return
		case <-o.filled:
			o.mu.Lock()
			tasks := o.tasks
			o.tasks = nil
			o.mu.Unlock()
			err = encoder.Encode(tasks)
		}
	}
}
