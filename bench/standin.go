package main

import (
	"context"
	"sync"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// lasting names the jobs that run on a stand-in until they are cancelled. Others end as they start.
const lasting = "lasting"

// heartbeat is a real keeper's under the site's SlurmdTimeout.
const heartbeat = 30 * time.Second / 4

var standInHost = &api.Host{Incarnation: "only", Machine: &api.Machine{CpuIds: make([]uint32, 16), MemoryMib: 64000}}

// standIn keeps a keeper's side of hostpb/link.proto, and launches nothing.
type standIn struct {
	mu sync.Mutex
	// runs holds the run's number by job, until its end is acknowledged.
	runs map[uint32]uint32
	// kept are the reports not yet acknowledged.
	kept     []*hostpb.Report
	sequence uint64
	answered time.Time
}

func newStandIn() *standIn { return &standIn{runs: map[uint32]uint32{}} }

func (k *standIn) answeredAt() time.Time {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.answered
}

type standInLink struct {
	*standIn
	ctx     context.Context
	due     chan struct{}
	greeted bool
	sent    uint64
}

func (k *standIn) link(ctx context.Context) *standInLink {
	return &standInLink{standIn: k, ctx: ctx, due: make(chan struct{}, 1)}
}

func (l *standInLink) Send(order *hostpb.Order) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if order.Complete {
		l.answered = time.Now()
	}
	report := &hostpb.Report{Sequence: l.sequence + 1}
	for _, run := range order.Runs {
		j := run.Job
		if _, known := l.runs[j.Id]; known && j.Name != lasting {
			continue
		}
		if l.runs[j.Id] = j.Run; j.Name != lasting || j.Completing {
			report.Steps = append(report.Steps,
				&api.Step{JobId: j.Id, Run: j.Run, Id: job.BatchStep, State: api.JobState_COMPLETED, EndTime: j.StartTime})
			report.Ends = append(report.Ends,
				&hostpb.RunEnd{Id: &hostpb.RunId{JobId: j.Id, Run: j.Run}, State: api.JobState_COMPLETED})
		}
	}
	for ; len(l.kept) > 0 && l.kept[0].Sequence <= order.Acknowledged; l.kept = l.kept[1:] {
		for _, end := range l.kept[0].Ends {
			delete(l.runs, end.Id.JobId)
		}
	}
	if len(report.Ends) > 0 {
		l.kept, l.sequence = append(l.kept, report), report.Sequence
		select {
		case l.due <- struct{}{}:
		default:
		}
	}
	return nil
}

func (l *standInLink) Recv() (*hostpb.Report, error) {
	for {
		if report := l.next(); report != nil {
			return report, nil
		}
		select {
		case <-l.due:
		case <-time.After(heartbeat):
			return &hostpb.Report{Vitals: &api.Vitals{Clock: time.Now().Unix()}}, nil
		case <-l.ctx.Done():
			return nil, l.ctx.Err()
		}
	}
}

func (l *standInLink) next() *hostpb.Report {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.greeted {
		l.greeted = true
		hello := &hostpb.Hello{WireVersion: api.WireVersion, Host: standInHost}
		for id, run := range l.runs {
			hello.Runs = append(hello.Runs, &hostpb.RunId{JobId: id, Run: run})
		}
		return &hostpb.Report{Hello: hello}
	}
	for _, report := range l.kept {
		if report.Sequence > l.sent {
			l.sent = report.Sequence
			return report
		}
	}
	return nil
}

// idle reports whether the host has no run.
func (k *standIn) idle() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return len(k.runs) == 0
}
