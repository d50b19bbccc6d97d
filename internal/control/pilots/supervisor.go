// Package pilots is a queue's side of the outer Slurm. It submits pilots while jobs wait and cancels those that are no longer
// needed, and it finds out whether a pilot that has fallen silent has ended.
//
// The outer queue is the only record of what has been submitted: the pilots have a name of this queue's own, and are listed
// before any more are submitted. So neither a restart nor an sbatch whose answer was lost can take them past the ceiling.
package pilots

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/sluice-hpc/sluice/internal/base/home"
	"github.com/sluice-hpc/sluice/internal/control/leader"
	"github.com/sluice-hpc/sluice/internal/control/replica"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/net/mesh"
	"github.com/sluice-hpc/sluice/internal/slurm/outer"
)

const (
	// rest is the least time between two looks at our own queue.
	rest = 500 * time.Millisecond
	// The outer queue tells of no change, so it is asked: soon after one, and then less and less often, as others share it.
	firstPoll, slowestPoll = 2 * time.Second, time.Minute
)

// Options is what a Supervisor needs of its daemon.
type Options struct {
	Home  home.Home
	Queue home.Queue
	// Cluster is the queue's id.
	Cluster   string
	Replica   *replica.Replica
	Candidate *leader.Candidate
	Log       *slog.Logger
}

// Supervisor looks after one queue's pilots.
type Supervisor struct {
	Options
	rendezvous mesh.Rendezvous
	failures   failures

	// mu is held through each look.
	mu      sync.Mutex
	stopped bool
	// submitted has the pilots in the outer queue that this queue has put there, by id.
	submitted map[string]*submitted
	model     model
	swept     time.Time
	// listed is when the outer queue was last asked, and poll how long after that it is asked again.
	listed time.Time
	poll   time.Duration
	// unlisted says that it did not answer.
	unlisted bool
}

// New returns a supervisor that does nothing until Run.
func New(options Options) *Supervisor {
	return &Supervisor{
		Options: options, rendezvous: mesh.RendezvousOf(options.Home), submitted: map[string]*submitted{}, poll: firstPoll,
	}
}

// Trouble says why pilots fail or cannot help, if that is so.
func (s *Supervisor) Trouble() string { return cmp.Or(s.failures.text(), s.rendezvous.Trouble()) }

// TryAgain forgets the failures, as the user may have mended their cause.
func (s *Supervisor) TryAgain() {
	s.failures.reset()
	s.rendezvous.SetTrouble("")
	s.Replica.Wake()
}

// Run looks whenever the queue has changed or the outer one is due to be asked, until ctx ends.
func (s *Supervisor) Run(ctx context.Context) {
	for ctx.Err() == nil {
		began, resets := time.Now(), s.failures.resets.Load()
		v, again := s.look(ctx)
		pause(ctx, max(rest, min(10*time.Second, 10*v.took)))
		waiting, cancel := context.WithDeadline(ctx, began.Add(cmp.Or(again, 24*time.Hour)))
		_ = s.Replica.Await(waiting, func(st *state.State) bool {
			return st.Index() != v.index || s.failures.resets.Load() != resets
		})
		cancel()
	}
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

// look does what is due. It returns how soon to look again though nothing changes, or 0.
func (s *Supervisor) look(ctx context.Context) (v *view, again time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	v = s.view()
	if s.stopped {
		return v, 0
	}
	s.sweep()
	s.noteJoined(v)
	wanted := s.wanted(v)
	if v.fresh {
		again = time.Second
	}
	// The first look finds the pilots that were submitted before a restart.
	concerned := len(v.silent) > 0 || s.Queue.MaxPilots > 0 && (wanted > 0 || len(s.submitted) > 0 || s.listed.IsZero())
	if !concerned {
		return v, again
	}
	// It is asked sooner when there is something to submit or to cancel.
	due := s.listed.Add(s.poll)
	if !s.unlisted && (s.toSubmit(wanted) > 0 || len(s.toCancel(v, wanted)) > 0) {
		due = s.listed.Add(firstPoll)
	}
	if !time.Now().Before(due) {
		s.followOuter(ctx, v, wanted)
	}
	return v, firstPoll
}

func (s *Supervisor) followOuter(ctx context.Context, v *view, wanted int) {
	s.listed, s.poll = time.Now(), min(2*s.poll, slowestPoll)
	slurm, err := s.slurm()
	var jobs map[string]outer.Job
	if err == nil {
		jobs, err = slurm.Jobs(ctx)
	}
	if err != nil {
		if s.Queue.MaxPilots > 0 {
			s.failures.setUnlisted("the outer queue cannot be listed: " + err.Error())
		}
		s.unlisted = true
		return
	}
	s.failures.setUnlisted("")
	s.unlisted = false
	// Only the outer Slurm can say that the jobs of a silent pilot are over, and so may run again before its time is up.
	for id, hosts := range v.silent {
		if _, listed := jobs[id]; !listed {
			s.dismiss(hosts)
		}
	}
	if s.Queue.MaxPilots > 0 {
		s.adjust(ctx, slurm, jobs, v, wanted)
	}
}

func (s *Supervisor) slurm() (slurm outer.Slurm, err error) {
	err = s.rendezvous.Read(outer.File, &slurm)
	return slurm, err
}

func (s *Supervisor) dismiss(hosts []string) {
	l, err := s.Candidate.Leader()
	if err == nil {
		err = l.Dismiss(hosts...)
	}
	if err != nil {
		s.Log.Warn("a pilot was not dismissed", "error", err)
	}
}

// sweep removes what hosts that have gone have left in the rendezvous. That is read seldom, as its file system may be slow.
func (s *Supervisor) sweep() {
	if time.Since(s.swept) < time.Minute {
		return
	}
	s.swept = time.Now()
	for _, host := range s.rendezvous.HostsWithLastReports() {
		var gone bool
		if s.Replica.Read(func(st *state.State) { gone = st.Member(host) == nil }); gone {
			_ = s.rendezvous.SetLastReports(host, nil) // the next sweep tries again
		}
	}
}

// Stop is `sluice down`. Pilots that have yet to begin are cancelled, as they would find no queue. Those that run go on with
// their jobs, unless cancel is set.
func (s *Supervisor) Stop(ctx context.Context, cancel bool) error {
	if cancel {
		if err := s.Candidate.Quiesce(ctx, true); err != nil {
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopped = true
	if hosts := s.view().hosts(); cancel && len(hosts) > 0 {
		s.dismiss(hosts)
		pause(ctx, time.Second) // they learn of it by being refused
	}
	if len(s.submitted) == 0 {
		return nil
	}
	slurm, err := s.slurm()
	if err == nil {
		err = slurm.Cancel(ctx, !cancel, slices.Sorted(maps.Keys(s.submitted))...)
	}
	if err != nil { // they end by themselves once they find no queue
		s.Log.Warn("pilots were not cancelled", "error", err)
	}
	return nil
}

// isSlurmJob reports whether a pilot's id is that of a job in the outer Slurm.
func isSlurmJob(id string) bool {
	_, err := strconv.ParseUint(id, 10, 32)
	return err == nil
}

// jobName is that of the pilots which this queue submits.
func (s *Supervisor) jobName() string { return fmt.Sprintf("sluice-pilot-%.8s", s.Cluster) }
