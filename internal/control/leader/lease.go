package leader

import (
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/core/admit"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/net/auth"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// An interactive job lives as long as its srun or salloc holds an Allocate
// stream. When the stream ends, the command is gone, unless what failed was the
// agent between us or the last leader: then it is given time to come back.
const (
	// agentGrace is how long it takes to see whether the agent went down with the stream.
	agentGrace  = 3 * time.Second
	outageGrace = 5 * time.Minute
)

// lease keeps an interactive job alive while its command is.
type lease struct {
	streams int
	// deadline cancels the job. It runs while there is no stream.
	deadline *time.Timer
	// messages are from `scontrol notify`, for the command to show.
	messages chan string
}

// unshownMessages is how many messages may wait for a command. More go to the job's steps.
const unshownMessages = 16

// openLease starts the wait for an interactive job's command to connect.
func (l *Leader) openLease(j *api.Job) {
	if j.Kind == api.JobKind_INTERACTIVE && j.Component.GetOffset() == 0 && l.leases[j.Id] == nil {
		l.leases[j.Id] = &lease{deadline: time.AfterFunc(outageGrace, func() { l.expire(j.Id) })}
		l.leases[j.Id].messages = make(chan string, unshownMessages)
	}
}

// HoldLease keeps the caller's job alive until release.
func (l *Leader) HoldLease(from auth.Caller, id uint32) (release func(), err error) {
	j := l.job(id)
	l.mu.Lock()
	defer l.mu.Unlock()
	held := l.leases[id]
	switch {
	case j == nil:
		return nil, fault.New(fault.InvalidJob)
	case j.Owner.Uid != from.UID:
		return nil, fault.New(fault.AccessDenied)
	case held == nil:
		return func() {}, nil
	}
	held.streams++
	held.deadline.Stop()
	began := time.Now()
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		held.streams--
		if held.streams > 0 {
			return
		}
		if !from.Relayed {
			held.deadline.Reset(0)
			return
		}
		held.deadline.Reset(outageGrace)
		time.AfterFunc(agentGrace, func() { l.expireIfAgentLives(id, from.Host, began) })
	}, nil
}

// Messages returns what a job's srun or salloc is to show. It is nil for a job that has no such command.
func (l *Leader) Messages(id uint32) <-chan string {
	l.mu.Lock()
	defer l.mu.Unlock()
	if held := l.leases[id]; held != nil {
		return held.messages
	}
	return nil
}

// tellCommand passes a message to a job's srun or salloc, and reports whether there is one to take it.
func (l *Leader) tellCommand(id uint32, message string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	held := l.leases[id]
	if held == nil || held.streams == 0 {
		return false
	}
	select {
	case held.messages <- message:
		return true
	default:
		return false
	}
}

func (l *Leader) expireIfAgentLives(id uint32, hostName string, since time.Time) {
	if began := l.connectedSince(hostName); !began.IsZero() && began.Before(since) {
		l.expire(id)
	}
}

// expire cancels a job whose command is gone.
func (l *Leader) expire(id uint32) {
	l.mu.Lock()
	held := l.leases[id]
	gone := held != nil && held.streams == 0
	if gone {
		held.deadline.Stop()
		delete(l.leases, id)
	}
	l.mu.Unlock()
	j := l.job(id)
	if gone && j != nil && (job.Active(j) || j.State == api.JobState_PENDING) && l.ctx.Err() == nil {
		request := &api.CancelRequest{Filter: &api.JobFilter{Jobs: []*api.JobRef{{Id: id}}}}
		if _, err := l.Cancel(admit.Actor{Owner: j.Owner, Role: storepb.Role_ROLE_USER}, request); err != nil {
			l.log.Warn("a job outlives its command", "job", id, "error", err)
		}
	}
}

func (l *Leader) job(id uint32) (j *api.Job) {
	l.replica.Read(func(s *state.State) { j = s.Job(id) })
	return j
}
