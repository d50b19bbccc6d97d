package controller

import (
	"context"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/net/auth"
)

// An interactive job lives as long as its srun or salloc holds an Allocate
// stream. When the stream ends, the command is gone, unless what failed was the
// agent between us or the last leader: then it is given time to come back.
const (
	// agentGrace is how long it takes to see whether the agent went down with the stream.
	agentGrace  = 3 * time.Second
	outageGrace = 5 * time.Minute
)

type tether struct {
	streams int
	// deadline cancels the job. It runs while there is no stream.
	deadline *time.Timer
}

// awaitTether starts the wait for an interactive job's command to connect.
func (l *leadership) awaitTether(j *api.Job) {
	if j.Kind == api.JobKind_INTERACTIVE && j.Component.GetOffset() == 0 && l.tethers[j.Id] == nil {
		l.tethers[j.Id] = &tether{deadline: time.AfterFunc(outageGrace, func() { l.cut(j.Id) })}
	}
}

// tie keeps the caller's job alive until untie.
func (l *leadership) tie(ctx context.Context, id uint32) (untie func(), err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	j, t := l.state.Job(id), l.tethers[id]
	switch {
	case j == nil:
		return nil, fault.New(fault.InvalidJob)
	case j.Owner.Uid != caller(ctx).Owner.Uid:
		return nil, fault.New(fault.AccessDenied)
	case t == nil:
		return func() {}, nil
	}
	t.streams++
	t.deadline.Stop()
	from, _ := auth.CallerFrom(ctx)
	began := time.Now()
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if t.streams--; t.streams > 0 {
			return
		}
		if !from.Relayed {
			t.deadline.Reset(0)
			return
		}
		t.deadline.Reset(outageGrace)
		time.AfterFunc(agentGrace, func() { l.cutIfAgentLives(id, from.Host, began) })
	}, nil
}

func (l *leadership) cutIfAgentLives(id uint32, hostName string, since time.Time) {
	l.mu.Lock()
	h := l.hosts[hostName]
	lives := h.connected() && h.session.began.Before(since)
	l.mu.Unlock()
	if lives {
		l.cut(id)
	}
}

// cut cancels a job whose command is gone.
func (l *leadership) cut(id uint32) {
	l.mu.Lock()
	t, j := l.tethers[id], l.state.Job(id)
	gone := t != nil && t.streams == 0
	if gone {
		t.deadline.Stop()
		delete(l.tethers, id)
	}
	l.mu.Unlock()
	if gone && j != nil && (job.Active(j) || j.State == api.JobState_PENDING) && l.ctx.Err() == nil {
		ctx := withCaller(l.ctx, identity{Owner: j.Owner, Role: user})
		if _, err := l.propose(ctx, cancelCommand(&api.JobFilter{Jobs: []*api.JobRef{{Id: id}}})); err != nil {
			l.log.Warn("a job outlives its command", "job", id, "error", err)
		}
	}
}
