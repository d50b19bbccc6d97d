package pilots

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/internal/base/program"
	"github.com/sluice-hpc/sluice/internal/slurm/outer"
)

// submitted is a pilot of this queue's in the outer one.
type submitted struct {
	waiting, joined, cancelled bool
	// proved says that jobs have started since it joined.
	proved bool
	// starts is how many jobs the queue had started when it was submitted.
	starts int64
}

func (s *Supervisor) noteJoined(v *view) {
	for id, p := range s.submitted {
		if len(v.nodes[id]) == 0 {
			continue
		}
		if !p.joined {
			s.poll = firstPoll
		}
		p.joined, p.waiting = true, false
		s.model.learn(id, v.nodes[id], v.now)
	}
}

// coming lists the pilots that are yet to bring their nodes, oldest first.
func (s *Supervisor) coming() []string {
	ids := slices.SortedFunc(maps.Keys(s.submitted), func(a, b string) int { return cmp.Or(len(a)-len(b), cmp.Compare(a, b)) })
	return slices.DeleteFunc(ids, func(id string) bool { return s.submitted[id].joined || s.submitted[id].cancelled })
}

func (s *Supervisor) toSubmit(wanted int) int {
	coming := len(s.coming())
	return min(wanted-coming, s.Queue.MaxPilots-len(s.submitted), s.failures.allowed(coming))
}

// toCancel lists the pilots that still wait and are no longer needed. The oldest keep their places in the outer queue.
func (s *Supervisor) toCancel(v *view, wanted int) []string {
	coming := s.coming()
	if v.fresh || wanted >= len(coming) {
		return nil
	}
	return slices.DeleteFunc(coming[wanted:], func(id string) bool { return !s.submitted[id].waiting })
}

// adjust brings the pilots in the outer queue in line with what is wanted.
func (s *Supervisor) adjust(ctx context.Context, slurm outer.Slurm, jobs map[string]outer.Job, v *view, wanted int) {
	starts := s.Candidate.Stats().Started
	for id, j := range jobs {
		if j.Name != s.jobName() {
			continue
		}
		if s.submitted[id] == nil {
			s.submitted[id] = &submitted{starts: starts}
		}
		p := s.submitted[id]
		p.waiting, p.cancelled = j.Waiting, false
	}
	s.noteJoined(v)
	for id, p := range s.submitted {
		if p.joined && starts > p.starts && !p.proved {
			p.proved = true
			s.failures.reset()
		}
		if _, listed := jobs[id]; !listed {
			s.judge(id, p, starts > p.starts || wanted == 0)
			delete(s.submitted, id)
			s.poll = firstPoll
		}
	}
	if surplus := s.toCancel(v, wanted); len(surplus) > 0 {
		s.Log.Info("cancelling pilots that are no longer needed", "ids", surplus)
		if err := slurm.Cancel(ctx, true, surplus...); err != nil {
			s.Log.Warn("pilots were not cancelled", "error", err)
		}
		for _, id := range surplus {
			s.submitted[id].cancelled = true
		}
		s.poll = firstPoll
	}
	for range s.toSubmit(wanted) {
		id, err := s.submit(ctx, slurm)
		if err != nil {
			s.failures.refused("the outer sbatch refused a pilot: " + err.Error())
			return
		}
		s.Log.Info("submitted a pilot", "id", id)
		s.submitted[id], s.poll = &submitted{waiting: true, starts: starts}, firstPoll
	}
}

func (s *Supervisor) output(id string) string { return s.rendezvous.Path(id + ".out") }

// judge takes note of a pilot that has left the outer queue. useful says that jobs have started since it was submitted,
// or that none waits.
func (s *Supervisor) judge(id string, p *submitted, useful bool) {
	data, err := os.ReadFile(s.output(id))
	lines := strings.Split(strings.TrimSpace(string(data)), "\n")
	if i := slices.IndexFunc(lines, func(line string) bool { return strings.Contains(line, "error") }); i >= 0 {
		lines = lines[i:]
	}
	switch joined := p.joined || strings.Contains(string(data), outer.Joined); {
	case p.cancelled, joined && useful:
		_ = os.Remove(s.output(id)) // one that never began has none
	case joined:
		s.failures.wasted(fmt.Sprintf("pilot %s ran none of the jobs that wait", id))
	case err != nil:
		s.failures.wasted(fmt.Sprintf("pilot %s ended without joining and wrote no %s: either it was cancelled, "+
			"or its nodes do not share that folder", id, s.output(id)))
	default:
		s.failures.wasted(fmt.Sprintf("pilot %s ended without joining: %.400s (see %s)", id,
			strings.Join(lines[:min(2, len(lines))], "; "), s.output(id)))
	}
}

// submit leaves the user's options to sbatch to read, as a line of the script. Those that are given here override them.
func (s *Supervisor) submit(ctx context.Context, slurm outer.Slurm) (id string, err error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	command := []string{self, "pilot", "--queue", s.Home.Dir}
	if s.Queue.Idle != "" {
		command = append(command, "--idle", s.Queue.Idle)
	}
	script := fmt.Sprintf("#!/bin/sh\n#SBATCH %s\nexec %s\n", s.Queue.Options, program.Quote(command...))
	return slurm.Submit(ctx, script, "--job-name="+s.jobName(), "--no-requeue", "--chdir="+string(s.rendezvous),
		"--output=%j.out", "--error=%j.out")
}
