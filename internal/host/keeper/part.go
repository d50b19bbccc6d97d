package keeper

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"
	"unicode"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/host/cgroup"
	"github.com/sluice-hpc/sluice/internal/host/pmi"
	"github.com/sluice-hpc/sluice/internal/host/proc"
	"github.com/sluice-hpc/sluice/internal/host/spawn"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/jobenv"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// part is a step's tasks on one node.
type part struct {
	r      *run
	site   *site
	job    *api.Job
	launch *hostpb.NodeLaunch
	vars   jobenv.Node
	// emit sends to the step's manager. It is done with the event when it returns.
	emit func(*hostpb.StepEvent)
	// inbox holds what the manager sends until the part is prepared.
	inbox queue[*hostpb.StepInput]

	// These are set by prepare.
	cgroup *cgroup.Group
	// memoryLimit is in MiB, or 0.
	memoryLimit int64
	mpi         *pmi.Step
	tasks       []*task
	streams     streams
	environment func() jobenv.Env
	warnOnce    sync.Once

	// starting counts the tasks that have yet to start or to fail to.
	starting sync.WaitGroup
	signals  queue[func()]

	// mu is read-held while a process starts, so that none slips past a stop.
	mu      sync.RWMutex
	stopped *hostpb.StepStop
	// graceEnds is when a graceful stop turns to SIGKILL.
	graceEnds time.Time
	done      bool
}

// startPart is called with the run's lock held.
func (r *run) startPart(launch *hostpb.NodeLaunch, emit func(*hostpb.StepEvent)) *part {
	s := r.k.site.Load()
	p := &part{r: r, site: s, job: r.job, launch: launch, emit: emit}
	p.vars = jobenv.Node{Cluster: s.cluster, Job: r.job, Components: r.components, Launch: launch, TmpDir: s.launch.TmpDir}
	r.parts[p] = struct{}{}
	r.work.Add(1)
	go func() {
		defer r.work.Done()
		end := p.run()
		r.mu.Lock()
		delete(r.parts, p)
		if end.OutOfMemory {
			r.starved = end.Cause
		}
		r.mu.Unlock()
		emit(&hostpb.StepEvent{Event: &hostpb.StepEvent_NodeEnd{NodeEnd: end}})
	}()
	return p
}

// run returns when the part has no process left, and all its output has been sent.
func (p *part) run() *hostpb.NodeEnd {
	<-p.r.ready
	if err := p.prepare(); err != nil {
		slog.Warn("cannot start a step", "step", p.label(), "error", err)
		p.cleanUp()
		p.inbox.serve(func(*hostpb.StepInput) {})
		return &hostpb.NodeEnd{LaunchFailed: true, Cause: fmt.Sprintf("%s: %v", p.launch.Share.Node, err)}
	}
	p.starting.Add(len(p.tasks))
	p.signals.serve(func(send func()) {
		p.starting.Wait()
		send()
	})
	p.inbox.serve(p.handle)

	var running sync.WaitGroup
	turns := make(chan struct{}, parallelStarts)
	for _, t := range p.tasks[1:] {
		running.Go(func() { t.run(turns) })
	}
	p.tasks[0].run(turns)
	running.Wait()

	p.mu.RLock()
	graceEnds := p.graceEnds
	p.mu.RUnlock()
	if !graceEnds.IsZero() {
		// What the tasks started has been told to stop as well, and gets the same grace.
		ctx, cancel := context.WithDeadline(context.Background(), graceEnds)
		_ = p.cgroup.WaitEmpty(ctx) // what is left is killed next
		cancel()
	}
	return p.conclude(p.cleanUp())
}

// cleanUp kills what the tasks left behind, and returns what they all consumed.
func (p *part) cleanUp() (usage cgroup.Usage) {
	p.mu.Lock()
	p.done = true
	p.mu.Unlock()
	if p.cgroup != nil {
		_ = p.cgroup.Kill(context.Background()) // fails only when its context ends
		usage = p.cgroup.Close()
	}
	p.streams.drain()
	if usage.OOMKills > 0 {
		p.notify(fmt.Sprintf("Detected %d oom_kill event%s in StepId=%s. Some of the step tasks have been OOM Killed.",
			usage.OOMKills, plural(usage.OOMKills), p.label()), p.starvation(usage))
	}
	p.streams.close()
	if p.mpi != nil {
		p.mpi.Close()
	}
	return usage
}

func plural(n int) string {
	if n == 1 {
		return ""
	}
	return "s"
}

func (p *part) conclude(used cgroup.Usage) *hostpb.NodeEnd {
	end := &hostpb.NodeEnd{Usage: p.usage(used)}
	for _, t := range p.tasks {
		if t.failure != nil {
			end.LaunchFailed, end.Cause = true, fmt.Sprintf("%s: %v", p.launch.Share.Node, t.failure)
		}
	}
	if used.OOMKills > 0 {
		end.OutOfMemory, end.Cause = true, p.starvation(used)
	}
	return end
}

func (p *part) starvation(used cgroup.Usage) string {
	peak := units.Memory((used.PeakMemory + 1<<20 - 1) >> 20)
	if p.memoryLimit == 0 {
		return fmt.Sprintf("%s ran out of memory while step %s used %s", p.launch.Share.Node, p.label(), peak)
	}
	return fmt.Sprintf("step %s ran out of memory on %s: its peak was %s and the limit %s; ask for more with --mem or --mem-per-cpu",
		p.label(), p.launch.Share.Node, peak, units.Memory(p.memoryLimit))
}

func (p *part) label() string { return fmt.Sprintf("%d.%s", p.job.Id, job.StepLabel(p.launch.Step.Id)) }

func (p *part) kind() hostpb.StepKind { return p.launch.Spec.Kind }

func (p *part) handle(input *hostpb.StepInput) {
	switch in := input.Input.(type) {
	case *hostpb.StepInput_Stdin:
		p.streams.feed(in.Stdin)
	case *hostpb.StepInput_Consumed:
		p.streams.credit.add(int64(in.Consumed))
	case *hostpb.StepInput_Resize:
		p.streams.resize(in.Resize)
	case *hostpb.StepInput_Signal:
		if signal := syscall.Signal(in.Signal); signal == syscall.SIGKILL {
			p.stop(&hostpb.StepStop{Silent: true})
		} else {
			p.signals.push(func() { p.cgroup.Signal(signal) })
		}
	case *hostpb.StepInput_SignalTasks:
		p.signals.push(func() {
			for _, t := range p.tasks {
				t.signal(syscall.Signal(in.SignalTasks))
			}
		})
	case *hostpb.StepInput_Stop:
		p.stop(cmp.Or(in.Stop, &hostpb.StepStop{}))
	case *hostpb.StepInput_Pmi:
		if p.mpi != nil {
			if err := p.mpi.Deliver(in.Pmi); err != nil {
				p.abort(&api.Exit{Code: 1}, fmt.Sprintf("%s got a bad MPI message from another node: %v", p.launch.Share.Node, err))
			}
		}
	case *hostpb.StepInput_Notice:
		// The output may be on a disk that hangs.
		within(time.Second, func() { p.notify(strings.Map(plain, in.Notice), "") })
	case *hostpb.StepInput_Inspect:
		p.emit(&hostpb.StepEvent{Event: &hostpb.StepEvent_Status{Status: p.status()}})
	}
}

// plain keeps an operator's message from steering the terminal that shows it.
func plain(c rune) rune {
	if unicode.IsControl(c) {
		return '?'
	}
	return c
}

func (p *part) stop(stop *hostpb.StepStop) {
	p.mu.Lock()
	first, done := p.stopped == nil, p.done
	if first {
		p.stopped = stop
		if stop.Graceful {
			p.graceEnds = time.Now().Add(p.site.killWait())
		}
	}
	p.mu.Unlock()
	if first {
		p.streams.giveUpAt(time.Now().Add(p.site.killWait()))
	}
	if done || !first && stop.Graceful {
		return
	}
	if first && stop.Exit != nil {
		for _, t := range p.tasks {
			process := t.process.Load()
			t.survivor.Store(process != nil && !process.Ending())
		}
	}
	kill := func() { _ = p.cgroup.Kill(context.Background()) }
	if stop.Graceful {
		time.AfterFunc(p.site.killWait(), kill)
	}
	if first && !stop.Silent && p.launch.Node == p.launch.World.FirstNode {
		// The output may be on a disk that hangs.
		within(time.Second, func() { p.notify(p.cancelled(stop), "") })
	}
	if !stop.Graceful {
		go kill()
		return
	}
	p.cgroup.Signal(cmp.Or(syscall.Signal(stop.Signal), syscall.SIGTERM))
	p.cgroup.Signal(syscall.SIGCONT)
	if p.launch.Spec.Terminal != nil {
		// An interactive shell ignores SIGTERM.
		p.tasks[0].signal(syscall.SIGHUP)
	}
}

func (p *part) cancelled(stop *hostpb.StepStop) string {
	what := "STEP " + p.label()
	if p.kind() == hostpb.StepKind_STEP_BATCH {
		what = fmt.Sprint("JOB ", p.job.Id)
	}
	when := time.Now().Format("2006-01-02T15:04:05")
	if stop.DueTo != "" {
		when += " " + stop.DueTo
	}
	return fmt.Sprintf("*** %s ON %s CANCELLED AT %s ***", what, p.launch.Share.Node, when)
}

// abort asks the manager to kill the whole step, and to end it with exit.
func (p *part) abort(exit *api.Exit, cause string) {
	p.emit(&hostpb.StepEvent{Event: &hostpb.StepEvent_Stopping{Stopping: &hostpb.StepStop{State: api.JobState_FAILED, Exit: exit, Cause: cause}}})
}

// notify writes an error of Slurm's, and perhaps a hint of ours, where the node's first task writes its own.
func (p *part) notify(message, hint string) {
	if len(p.tasks) > 0 {
		p.tasks[0].notify(message, hint)
	}
}

// spawn starts a process, unless the step is stopping.
func (p *part) spawn(t spawn.Task) (*spawn.Process, error) {
	p.mu.RLock()
	defer p.mu.RUnlock()
	if p.stopped != nil {
		return nil, os.ErrProcessDone
	}
	return p.r.k.spawner.Start(p.cgroup, t)
}

// usage sums up the part.
func (p *part) usage(used cgroup.Usage) *api.Usage {
	total := &api.Usage{}
	var user, system time.Duration
	for _, t := range p.tasks {
		exit := cmp.Or(t.exit.Load(), &proc.Exit{})
		user, system = user+exit.User, system+exit.System
		addUsage(total, &api.Usage{
			MaxRss: exit.MaxRSS, MaxRssNode: p.launch.Share.Node, MaxRssTask: uint32(t.rank),
			ReadBytes: exit.ReadBytes, WrittenBytes: exit.WrittenBytes, MajorFaults: exit.MajorFaults,
		})
	}
	if used.User+used.System > user+system {
		total.UserMicros, total.SystemMicros = used.User.Microseconds(), used.System.Microseconds()
	} else {
		total.UserMicros, total.SystemMicros = user.Microseconds(), system.Microseconds()
	}
	total.PeakMemory = max(used.PeakMemory, total.MaxRss)
	if total.MaxRss == 0 {
		// The kernel cannot tell a small task's size from the keeper's, which it was forked from.
		total.MaxRss = used.PeakMemory / int64(len(p.tasks))
	}
	return total
}

func (p *part) stopping() bool {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return p.stopped != nil
}

// addUsage counts what some of a step's tasks consumed into the total.
func addUsage(total, part *api.Usage) {
	total.UserMicros += part.GetUserMicros()
	total.SystemMicros += part.GetSystemMicros()
	total.PeakMemory += part.GetPeakMemory()
	total.ReadBytes += part.GetReadBytes()
	total.WrittenBytes += part.GetWrittenBytes()
	total.MajorFaults += part.GetMajorFaults()
	if part.GetMaxRss() > total.MaxRss || total.MaxRssNode == "" {
		total.MaxRss, total.MaxRssNode, total.MaxRssTask = part.GetMaxRss(), part.GetMaxRssNode(), part.GetMaxRssTask()
	}
}
