package sitetest

import (
	"context"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/net/mesh"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// Keeper stands in for a host's keeper. It speaks the link of hostpb/link.proto, and runs nothing.
type Keeper struct {
	site *Site

	mu sync.Mutex
	// runs holds those whose end has not been acknowledged.
	runs     map[runID]*run
	launches []*hostpb.Run
	signals  []*hostpb.Signal
	// reports are repeated on each link until they are acknowledged.
	reports  []*hostpb.Report
	sequence uint64
	// link is the latest.
	link *link
}

type runID struct{ job, run uint32 }

type run struct {
	// endedIn is the sequence number of the report of its end, or 0 while it runs.
	endedIn uint64
}

func newKeeper(s *Site) *Keeper { return &Keeper{site: s, runs: map[runID]*run{}} }

// Running reports whether a run of a job is here and has not ended.
func (k *Keeper) Running(jobID uint32) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	for id, r := range k.runs {
		if id.job == jobID && r.endedIn == 0 {
			return true
		}
	}
	return false
}

// AwaitRun returns once a job runs here.
func (k *Keeper) AwaitRun(jobID uint32) {
	k.site.t.Helper()
	k.site.Await(fmt.Sprintf("job %d runs", jobID), func() bool { return k.Running(jobID) })
}

// Launches returns every order by which a job was ever started here.
func (k *Keeper) Launches(jobID uint32) []*hostpb.Run {
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(k.launches), func(r *hostpb.Run) bool { return r.Job.Id != jobID })
}

// Signals returns every signal that has come.
func (k *Keeper) Signals() []*hostpb.Signal {
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.Clone(k.signals)
}

// Finish ends a job's run as if its script had succeeded.
func (k *Keeper) Finish(jobID uint32) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for id := range k.runs {
		if id.job == jobID {
			k.end(id, api.JobState_COMPLETED)
		}
	}
}

func (k *Keeper) end(id runID, how api.JobState) {
	if k.runs[id].endedIn != 0 {
		return
	}
	k.sequence++
	k.runs[id].endedIn = k.sequence
	end := &hostpb.RunEnd{Id: &hostpb.RunId{JobId: id.job, Run: id.run}, State: how, Exit: &api.Exit{}}
	k.reports = append(k.reports, &hostpb.Report{Sequence: k.sequence, Ends: []*hostpb.RunEnd{end}})
	select {
	case k.link.due <- struct{}{}:
	default:
	}
}

func (k *Keeper) obey(order *hostpb.Order) {
	listed := map[runID]bool{}
	for _, ordered := range order.Runs {
		id := runID{ordered.Job.Id, ordered.Job.Run}
		listed[id] = true
		if k.runs[id] == nil {
			k.runs[id] = &run{}
			if !ordered.Job.Completing {
				k.launches = append(k.launches, ordered)
			}
		}
		if ordered.Job.Completing {
			k.end(id, api.JobState_CANCELLED)
		}
	}
	for id, r := range k.runs {
		switch {
		case r.endedIn != 0 && r.endedIn <= order.Acknowledged:
			delete(k.runs, id)
		case order.Complete && !listed[id]:
			k.end(id, api.JobState_CANCELLED)
		}
	}
	k.reports = slices.DeleteFunc(k.reports, func(r *hostpb.Report) bool { return r.Sequence <= order.Acknowledged })
	k.signals = append(k.signals, order.Signals...)
}

func (k *Keeper) hello() *hostpb.Report {
	layout := &api.Layout{Sockets: 1, CoresPerSocket: 64, ThreadsPerCore: 1}
	machine := &api.Machine{Layout: layout, MemoryMib: 1 << 20, BootId: "first"}
	for cpu := range layout.CoresPerSocket {
		machine.CpuIds = append(machine.CpuIds, cpu)
	}
	host := &api.Host{Incarnation: "first", Machine: machine, Version: api.Version}
	hello := &hostpb.Hello{WireVersion: api.WireVersion, Host: host}
	for id := range k.runs {
		hello.Runs = append(hello.Runs, &hostpb.RunId{JobId: id.job, Run: id.run})
	}
	return &hostpb.Report{Hello: hello}
}

// carry runs one link to the leader.
func (k *Keeper) carry(ctx context.Context, controllers *mesh.Controllers) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	l := &link{keeper: k, ctx: ctx, due: make(chan struct{}, 1)}
	k.mu.Lock()
	k.link = l
	k.mu.Unlock()
	return controllers.RelayLink(ctx, l, nil)
}

// heartbeat suits the shortest SlurmdTimeout, of a second.
const heartbeat = 200 * time.Millisecond

type link struct {
	keeper  *Keeper
	ctx     context.Context
	due     chan struct{}
	greeted bool
	// sent is the sequence number of the last report on this link.
	sent uint64
}

func (l *link) Send(order *hostpb.Order) error {
	l.keeper.mu.Lock()
	defer l.keeper.mu.Unlock()
	l.keeper.obey(order)
	return nil
}

func (l *link) Recv() (*hostpb.Report, error) {
	for {
		if report := l.unsent(); report != nil {
			return report, nil
		}
		select {
		case <-l.due:
		case <-time.After(heartbeat):
			return &hostpb.Report{Vitals: &api.Vitals{Clock: time.Now().Unix()}}, nil
		case <-l.ctx.Done():
			return nil, io.EOF
		}
	}
}

func (l *link) unsent() *hostpb.Report {
	l.keeper.mu.Lock()
	defer l.keeper.mu.Unlock()
	if !l.greeted {
		l.greeted = true
		return l.keeper.hello()
	}
	for _, report := range l.keeper.reports {
		if report.Sequence > l.sent {
			l.sent = report.Sequence
			return report
		}
	}
	return nil
}
