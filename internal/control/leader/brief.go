package leader

import (
	"slices"
	"strings"
	"sync"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/step"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// groupHosts is how many of a run's hosts are told the same. Fewer would take more signatures, and more would take longer orders.
const groupHosts = 16

// brief is what the hosts of a run are told of one another.
//
// The first host places the steps, so it gets the whole allocation, and a grant to call any host. If all did, a start would cost
// the square of their number. So the others go in groups. Each gets the shares of its group and of the first node, a grant for
// just those, and an outline of the rest. That is worked out once, as the first order is sent, and so outside the locks.
type brief struct {
	// jobs are the run's, and then the parts of a heterogeneous one. Only their allocations count.
	jobs      []*api.Job
	firstHost string
	flat      bool
	// grant is the first host's.
	grant    func() []byte
	groups   func() hostGroups
	outlines func() []*hostpb.Outline
}

// hostGroups holds a group for each host that is in a run or has left it, and under "" one for any other.
type hostGroups map[string]*hostGroup

type hostGroup struct {
	// allocations has the group's part of that of each of brief.jobs.
	allocations []*api.Allocation
	grant       func() []byte
}

// needsBrief reports whether a run has hosts that call one another, or an earlier run whose grant they
// must refuse. Other callers get theirs from the leader. Signing would be the largest cost of a small job.
func needsBrief(j *api.Job) bool {
	a := j.Allocation
	elsewhere := func(share *api.Share) bool { return share.Host != a.Shares[0].Host }
	return j.Run > 0 || j.Component != nil || len(a.GetResizes()) > 0 || slices.ContainsFunc(a.GetShares(), elsewhere)
}

// ofFirstRelease reports whether a host's keeper is of release 0.1.0.
func ofFirstRelease(h *api.Host) bool { return strings.HasPrefix(h.GetVersion(), "0.1.") }

// briefOf returns a run's brief, or nil if it needs none.
func (l *Leader) briefOf(st *state.State, run *hostpb.Run) *brief {
	j := run.Job
	if l.sign == nil || !needsBrief(j) {
		return nil
	}
	// A grant has the hosts' addresses, so all are dropped when one of those may have changed.
	if site := st.Site(); site != l.briefsFor {
		l.briefs, l.briefsFor = map[uint32]*brief{}, site
	}
	jobs := append([]*api.Job{j}, run.Components...)
	same := func(a, b *api.Job) bool { return a.Allocation == b.Allocation }
	if b := l.briefs[j.Id]; b != nil && slices.EqualFunc(b.jobs, jobs, same) {
		return b
	}
	b := newBrief(jobs, l.sign)
	old := func(share *api.Share) bool { return ofFirstRelease(st.Host(share.Host)) }
	b.flat = slices.ContainsFunc(jobs, func(part *api.Job) bool { return slices.ContainsFunc(part.Allocation.GetShares(), old) })
	l.briefs[j.Id] = b
	return b
}

func newBrief(jobs []*api.Job, sign func(*api.Job) []byte) *brief {
	return &brief{
		jobs: jobs, firstHost: job.FirstHost(jobs[0]),
		grant:  sync.OnceValue(func() []byte { return sign(jobs[0]) }),
		groups: sync.OnceValue(func() hostGroups { return groupHostsOf(jobs, sign) }),
		outlines: sync.OnceValue(func() (outlines []*hostpb.Outline) {
			for _, j := range jobs {
				outlines = append(outlines, step.Outline(j))
			}
			return outlines
		}),
	}
}

// narrow reports whether the run is small enough for each host to be told all.
func (b *brief) narrow() bool {
	return !slices.ContainsFunc(b.jobs, func(j *api.Job) bool { return len(j.Allocation.GetShares()) > groupHosts })
}

// tailor makes a run what a session's host is to be sent.
func (b *brief) tailor(run *hostpb.Run, s *session) {
	if s.name == b.firstHost || s.firstRelease || b.narrow() {
		run.Grant, run.Flat = b.grant(), b.flat
		return
	}
	group := b.groups()[s.name]
	if group == nil {
		group = b.groups()[""]
	}
	jobs := append([]*api.Job{run.Job}, run.Components...)
	for i, a := range group.allocations {
		jobs[i] = withAllocation(jobs[i], a)
	}
	run.Job, run.Components, run.Outlines, run.Grant = jobs[0], jobs[1:], b.outlines(), group.grant()
}

func withAllocation(j *api.Job, a *api.Allocation) *api.Job {
	j = job.Copy(j)
	j.Allocation = a
	return j
}

func groupHostsOf(jobs []*api.Job, sign func(*api.Job) []byte) hostGroups {
	a := jobs[0].Allocation
	groups := hostGroups{"": {}}
	all := []*hostGroup{groups[""]}
	known := slices.Concat(a.Shares, a.Leaving)
	for _, z := range a.Resizes {
		known = append(known, z.Removed...)
	}
	for _, share := range known {
		if groups[share.Host] != nil {
			continue
		}
		if len(groups)%groupHosts == 0 {
			all = append(all, &hostGroup{})
		}
		groups[share.Host] = all[len(all)-1]
	}
	for i, j := range jobs {
		groups.divide(all, i, j)
	}
	for _, group := range all {
		group.grant = sync.OnceValue(func() []byte { return sign(withAllocation(jobs[0], group.allocations[0])) })
	}
	return groups
}

// divide gives each of all the groups its part of the allocation of j, which is the i-th of the brief's jobs.
func (groups hostGroups) divide(all []*hostGroup, i int, j *api.Job) {
	a, first := j.Allocation, job.BatchShare(j)
	for _, group := range all {
		group.allocations = append(group.allocations, job.WithoutNodes(a))
	}
	// A share whose host is only in another part of the job goes to no group.
	unsent := job.WithoutNodes(a)
	partOf := func(share *api.Share) *api.Allocation {
		if group := groups[share.Host]; group != nil {
			return group.allocations[i]
		}
		return unsent
	}
	for _, share := range a.GetShares() {
		if share != first {
			part := partOf(share)
			part.Shares = append(part.Shares, share)
			continue
		}
		for _, group := range all {
			group.allocations[i].Shares = append(group.allocations[i].Shares, share)
		}
	}
	for _, share := range a.GetLeaving() {
		part := partOf(share)
		part.Leaving = append(part.Leaving, share)
	}
	for n, z := range a.GetResizes() {
		for _, share := range z.Removed {
			part := partOf(share).Resizes[n]
			part.Removed = append(part.Removed, share)
		}
	}
}
