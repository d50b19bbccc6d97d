package site

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/test/harness"
)

// stream submits small jobs to n1, one after another, as two users.
type stream struct {
	*cluster
	stop func()

	mu       sync.Mutex
	accepted []string
	failures []string
	// began is when the latest accepted sbatch was started.
	began time.Time
}

func (c *cluster) stream() *stream {
	c.Run("touch ledger; chmod 666 ledger")
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	s := &stream{cluster: c, stop: func() { cancel(); running.Wait() }}
	c.t.Cleanup(s.stop)
	running.Go(func() {
		for i := 0; ; i++ {
			s.one([]string{alice, bob}[i%2])
			select {
			case <-time.After(100 * time.Millisecond):
			case <-ctx.Done():
				return
			}
		}
	})
	s.flows()
	return s
}

func (s *stream) one(user string) {
	began := time.Now()
	id, err := s.login.tryAs(user, `sbatch --parsable -J stream -w n1 -o /dev/null --wrap 'echo $SLURM_JOB_ID >>ledger'`)
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		s.failures = append(s.failures, err.Error())
	} else {
		s.accepted, s.began = append(s.accepted, id), began
	}
}

// flows returns how long it takes until a submission that is yet to begin has been accepted.
func (s *stream) flows() time.Duration {
	s.t.Helper()
	for now := time.Now(); time.Since(now) < harness.Patience; time.Sleep(10 * time.Millisecond) {
		s.mu.Lock()
		done := s.began.After(now)
		s.mu.Unlock()
		if done {
			return time.Since(now)
		}
	}
	s.stop()
	s.t.Fatalf("no submission was accepted: %v", s.failures)
	return 0
}

// check ends the stream. Every job that was acknowledged must have run and ended once, and no
// other. No sbatch may have failed, other than with one of the refusals.
func (s *stream) check(refusals ...fault.Kind) {
	s.t.Helper()
	s.flows()
	s.stop()
	for _, failure := range s.failures {
		if !slices.ContainsFunc(refusals, func(kind fault.Kind) bool { return strings.Contains(failure, string(kind)) }) {
			s.t.Errorf("sbatch failed: %s", failure)
		}
	}
	s.verify()
}

func (s *stream) verify() {
	s.t.Helper()
	s.login.await("", "squeue -h -n stream")
	s.login.expect(strings.Join(s.accepted, "\n"), "sort -n ledger")
	var want []string
	for _, id := range s.accepted {
		want = append(want, fmt.Sprint(id, "|COMPLETED"))
	}
	s.login.expect(strings.Join(want, "\n"), "sacct -a -nXPD --name stream -S now-1hour -o jobid,state")
}
