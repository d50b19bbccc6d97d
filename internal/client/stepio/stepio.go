// Package stepio is the user's end of a running step. It asks a keeper for the
// step, carries its input, output and signals, and reports how its tasks ended in Slurm's words.
package stepio

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/step"
	"github.com/sluice-hpc/sluice/internal/net/wire"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// reconnectTimeout is how long a link through agents may be down.
const reconnectTimeout = 5 * time.Minute

// Dialer connects to the keeper of a job's first node.
type Dialer func(ctx context.Context, jobID uint32) (net.Conn, error)

// Options describes one run of srun.
type Options struct {
	// Parts is one step, or one for each part of a heterogeneous job. Ranks run through them all. Run changes them.
	Parts []*hostpb.StepSpec
	Dial  Dialer
	// Name begins each message.
	Name string
	// Immediate, if not 0, is how long to wait for resources that other steps hold.
	Immediate time.Duration
	// Terminal gives task 0 a terminal like the caller's.
	Terminal       bool
	Quiet, Verbose bool
	// DisableStatus passes Ctrl-C straight to the tasks, and QuitOnInterrupt ends the step at the first.
	DisableStatus, QuitOnInterrupt bool
	// The streams are the process's own where these are nil.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// client follows the steps of one run.
type client struct {
	Options
	steps   []*remoteStep
	events  chan delivery
	signals chan os.Signal
	// world is set once all the steps have started.
	world *hostpb.StepWorld
	// attached is set for sattach, which the step does not wait for.
	attached bool
	// raw is set while the caller's terminal is in raw mode.
	raw atomic.Bool
	// writing keeps the lines of different steps, and our own, apart.
	writing sync.Mutex
	input   feeder
	results results

	// interrupted is the time of the last Ctrl-C, and killed that of the first signal to end the step.
	interrupted, killed time.Time
}

// remoteStep is one step, and the link to the keeper that manages it.
type remoteStep struct {
	jobID      uint32
	spec       *hostpb.StepSpec
	link       *wire.Link
	allocation *hostpb.StepAllocation
	world      *hostpb.StepWorld
	relayed    atomic.Bool
	output     *sink
	// input is guarded by the feeder's lock.
	input step.Untaken
}

// delivery is an event, or else the error that ended a link or its output.
type delivery struct {
	from  *remoteStep
	event *hostpb.StepEvent
	err   error
}

func newClient(opts Options) *client {
	c := &client{Options: opts, events: make(chan delivery, 64), signals: make(chan os.Signal, 16)}
	if c.Stdin == nil {
		c.Stdin = os.Stdin
	}
	if c.Stdout == nil {
		c.Stdout = os.Stdout
	}
	if c.Stderr == nil {
		c.Stderr = os.Stderr
	}
	c.Name = cmp.Or(c.Name, "srun")
	c.input.changed.L = &c.input.mu
	return c
}

// Run runs a step to its end, and returns its worst exit. An error means that it did not start, or that the link to it was lost.
// A step with AutoResume is started again each time that a node fails under it.
func Run(ctx context.Context, opts Options) (*api.Exit, error) {
	for {
		c := newClient(opts)
		exit, err := c.run(ctx)
		if err != nil || !c.results.resumes || !c.killed.IsZero() {
			return exit, err
		}
		spec := opts.Parts[0]
		spec.Resumes++
		c.say("StepId=%s has lost a node, and starts again once that is replaced (restart %d)", label(c.steps[0]), spec.Resumes)
		// What the step has written says why it ended, and what it has read from srun's own input is gone.
		spec.Program.Append, opts.Immediate = api.Choice_YES, 0
		if in, _, _ := step.Routes(spec); in.Relayed() && in.Pattern == "" && !c.Terminal {
			spec.Program.Stdin = "none"
		}
	}
}

func (c *client) run(ctx context.Context) (*api.Exit, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// To catch or release each signal takes a round trip to another thread. That is done beside the call to the keeper.
	var catching sync.WaitGroup
	catching.Go(c.catchSignals)
	defer func() {
		go func() {
			catching.Wait()
			signal.Stop(c.signals)
		}()
	}()

	for _, spec := range c.Parts {
		c.fillIn(spec)
		for _, earlier := range c.steps {
			if earlier.jobID == spec.JobId {
				// That part cannot end before this one starts. As its parent, it makes the keeper refuse this one if they do
				// not fit together, and not have it wait for ever.
				spec.Parent = &earlier.allocation.Step.Id
				spec.TakenNodes = strings.TrimPrefix(spec.TakenNodes+","+earlier.allocation.Step.Nodes, ",")
			}
		}
		s := &remoteStep{jobID: spec.JobId, spec: spec}
		c.steps = append(c.steps, s)
		if err := c.open(ctx, s, &hostpb.KeeperCall{Purpose: &hostpb.KeeperCall_Start{Start: spec}}); err != nil {
			return nil, refusal(s.jobID, err)
		}
	}
	allocations := make([]*hostpb.StepAllocation, len(c.steps))
	for i, s := range c.steps {
		allocations[i] = s.allocation
	}
	worlds := step.World(allocations)
	for i, s := range c.steps {
		s.world = worlds[i]
	}
	files := outputFiles{}
	var source io.Reader
	exit, err := c.untilEnded(func() (err error) {
		source, err = c.openStreams(files)
		return err
	})
	if exit != nil || err != nil {
		return exit, err
	}
	defer files.close()
	catching.Wait()
	for _, s := range c.steps {
		s.link.Send(&hostpb.StepInput{Input: &hostpb.StepInput_Start{Start: s.world}})
		if c.Verbose {
			c.announceLaunch(s)
		}
	}
	return c.follow(ctx, source)
}

// openStreams gives each step its output, and returns the input.
func (c *client) openStreams(files outputFiles) (source io.Reader, err error) {
	for _, s := range c.steps {
		if s.output, err = c.newSink(s, files); err != nil {
			return nil, err
		}
	}
	return c.source()
}

// fillIn adds to a spec what only this process knows.
func (c *client) fillIn(spec *hostpb.StepSpec) {
	spec.Program = cmp.Or(spec.Program, &api.Program{})
	spec.Parent = cmp.Or(ownStep(spec.JobId), spec.Parent)
	if c.Terminal {
		spec.Terminal = windowSize(c.Stdin)
		if spec.Terminal == nil {
			c.Terminal = false
			c.say("error: Not using a pseudo-terminal, disregarding --pty option")
		}
	}
	if in, _, _ := step.Routes(spec); in.Relayed() && in.Pattern == "" && isNull(c.Stdin) {
		spec.Program.Stdin = "none"
	}
}

func refusal(jobID uint32, err error) error {
	f := fault.From(err)
	if step.TooFewNodes(err) {
		return f
	}
	return &fault.Error{Kind: fault.Kind(fmt.Sprintf("Unable to create step for job %d: %s", jobID, f.Kind)), Hints: f.Hints}
}

func call(ctx context.Context, dial Dialer, jobID uint32, call *hostpb.KeeperCall, relayed *atomic.Bool) (*wire.Link, error) {
	return wire.Call(ctx, func(ctx context.Context) (net.Conn, error) { return dial(ctx, jobID) }, call,
		func(down time.Duration) bool { return relayed.Load() && down < reconnectTimeout })
}

// noticingRelay returns a dialer that sets relayed if the way leads through agents. One may restart before the keeper says so.
func noticingRelay(dial Dialer, relayed *atomic.Bool) Dialer {
	return func(ctx context.Context, jobID uint32) (net.Conn, error) {
		conn, err := dial(ctx, jobID)
		if tunnel, ok := conn.(wire.Tunnel); ok {
			relayed.Store(true)
			conn = tunnel.Conn
		}
		return conn, err
	}
}

// open makes a call, and waits for the step's allocation.
func (c *client) open(ctx context.Context, s *remoteStep, what *hostpb.KeeperCall) (err error) {
	if s.link, err = call(ctx, noticingRelay(c.Dial, &s.relayed), s.jobID, what, &s.relayed); err != nil {
		return err
	}
	answers := make(chan *hostpb.StepEvent, 2)
	go func() {
		defer close(answers)
		for {
			event := &hostpb.StepEvent{}
			if err := s.link.Receive(event); err != nil {
				return
			}
			answers <- event
			if event.GetWaiting() == nil {
				return
			}
		}
	}()
	var busy *fault.Error
	var giveUp <-chan time.Time
	for {
		select {
		case event := <-answers:
			switch e := event.GetEvent().(type) {
			case *hostpb.StepEvent_Allocated:
				s.allocation = e.Allocated
				s.relayed.Store(s.allocation.Relayed)
				if busy != nil && c.Immediate == 0 {
					c.inform("Step created for StepId=%s", label(s))
				}
				return nil
			case *hostpb.StepEvent_Refused:
				return fault.FromProto(e.Refused)
			case *hostpb.StepEvent_Waiting:
				busy = fault.FromProto(e.Waiting)
				giveUp = c.announceWait(s.jobID, e.Waiting)
			default:
				return errLost
			}
		case <-giveUp:
			return busy
		case sig := <-c.signals:
			if sig != syscall.SIGPIPE && sig != syscall.SIGUSR1 && sig != syscall.SIGUSR2 && sig != syscall.SIGALRM {
				c.inform("Cancelled pending job step with signal %d", sig)
				return fault.New(fault.AlreadyDone)
			}
		}
	}
}

var errLost = errors.New("the connection to the keeper of the job's first node was lost")

// announceWait returns a channel that fires when the wait has been too long.
func (c *client) announceWait(jobID uint32, why *api.Fault) <-chan time.Time {
	if c.Immediate > 0 {
		return time.After(c.Immediate)
	}
	c.inform("Job %d step creation temporarily disabled, retrying (%s)", jobID, why.Message)
	for _, hint := range why.Hints {
		c.inform("note: %s", hint)
	}
	return nil
}

func label(s *remoteStep) string {
	return fmt.Sprintf("%d.%s", s.jobID, job.StepLabel(s.allocation.Step.Id))
}

// follow serves the running steps until all have ended.
func (c *client) follow(ctx context.Context, source io.Reader) (*api.Exit, error) {
	c.world = c.steps[0].world
	if c.Terminal {
		restore := c.enterRawMode()
		defer restore()
	}
	for _, s := range c.steps {
		go c.receive(ctx, s)
	}
	if source != nil {
		go c.feed(source)
	}
	for running := len(c.steps); running > 0; {
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case sig := <-c.signals:
			if exit := c.signalled(sig.(syscall.Signal)); exit != nil {
				return exit, nil
			}
		case <-c.results.due:
			c.reportExits()
		case d := <-c.events:
			if errors.Is(d.err, errLost) {
				c.reportExits()
				return nil, fmt.Errorf("step %s: %w", label(d.from), d.err)
			}
			c.handle(d)
			if d.event.GetEnd() != nil {
				running--
			}
		}
	}
	return c.finalExit(), nil
}

// receive writes a step's output itself, and passes the other events on in their order.
func (c *client) receive(ctx context.Context, s *remoteStep) {
	for {
		d := delivery{from: s, event: &hostpb.StepEvent{}}
		if err := s.link.Receive(d.event); err != nil {
			d.event, d.err = nil, errLost
		} else if out := d.event.GetOutput(); out != nil {
			if d.err = s.output.write(d.event.Node, out); d.err == nil {
				continue
			}
		}
		select {
		case c.events <- d:
		case <-ctx.Done():
			return
		}
		if d.event == nil || d.event.GetEnd() != nil {
			return
		}
	}
}

func (c *client) handle(d delivery) {
	if d.err != nil {
		c.outputFailed(d.err)
		return
	}
	switch e := d.event.Event.(type) {
	case *hostpb.StepEvent_Exit:
		c.taskExited(d.event.Node, e.Exit)
	case *hostpb.StepEvent_StdinTaken:
		c.input.advance(d.from, e.StdinTaken)
	case *hostpb.StepEvent_Pmi:
		// It is between two parts of a heterogeneous job. Each keeper takes only what is for its own nodes.
		c.send(&hostpb.StepInput{Node: d.event.Node, Input: &hostpb.StepInput_Pmi{Pmi: e.Pmi}})
	case *hostpb.StepEvent_Stopping:
		c.stopping(d.from, e.Stopping)
	case *hostpb.StepEvent_NodeEnd:
		c.nodeEnded(e.NodeEnd)
	case *hostpb.StepEvent_End:
		c.input.advance(d.from, 1<<62)
		c.results.resumes = e.End.Resumes
		if c.attached || c.results.worst == nil {
			c.results.worsen(e.End.Exit)
		}
	}
}

func (c *client) send(input *hostpb.StepInput) {
	for _, s := range c.steps {
		s.link.Send(input)
	}
}

func (c *client) stop(how *hostpb.StepStop) {
	c.send(&hostpb.StepInput{Input: &hostpb.StepInput_Stop{Stop: how}})
}
