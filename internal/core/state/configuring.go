package state

import (
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/node"
)

// A job may be given nodes that are powered down. It is then configuring: it holds its allocation, which is what has them woken,
// but no host is told of it. So if a node fails to come up, the start can be taken back as if it had never been: the job
// keeps its age and its run's number, and history hears nothing. That holds for srun's and salloc's jobs, and under --no-requeue.
// The parts of a heterogeneous job are configuring together.

func (s *State) powered(a *api.Allocation) bool {
	return !slices.ContainsFunc(a.Shares, func(share *api.Share) bool { return !node.Powered(s.Node(share.Node).GetPower()) })
}

// launchConfigured launches the jobs of a host that has come up, if all their other nodes have too. Their time begins now.
func (s *State) launchConfigured(host string) {
	for _, id := range s.JobsOn(host) {
		if !s.Job(id).Configuring {
			continue
		}
		parts := slices.DeleteFunc(s.Components(s.Job(id)), func(part *api.Job) bool { return !part.Configuring })
		if slices.ContainsFunc(parts, func(part *api.Job) bool { return !s.powered(part.Allocation) }) {
			continue
		}
		for _, part := range parts {
			r := s.get(part.Id).edit()
			r.job.Configuring, r.job.StartTime = false, s.now
			s.put(r)
		}
	}
}

// takeBackStart has a job that is configuring wait again.
func (s *State) takeBackStart(j *api.Job) {
	for _, part := range s.Components(j) {
		if !part.Configuring {
			continue
		}
		r := s.get(part.Id).edit()
		s.leaveNodes(part.Allocation)
		r.run, r.job.Configuring = nil, false
		r.job.Revision++
		waitAgain(r.job)
		s.put(r)
	}
}

// LaunchedOn lists the jobs that a host has been told of, and may have processes of.
func (s *State) LaunchedOn(host string) []uint32 {
	return slices.DeleteFunc(s.JobsOn(host), func(id uint32) bool { return s.Job(id).Configuring })
}

// ConfiguringOn lists the jobs that wait, with a host's nodes, for those or others to power up.
func (s *State) ConfiguringOn(host string) (jobs []*api.Job) {
	for _, id := range s.JobsOn(host) {
		if j := s.Job(id); j.Configuring && job.ShareOnHost(j.Allocation, host) != nil {
			jobs = append(jobs, j)
		}
	}
	return jobs
}
