// Package ledger counts what running jobs hold: CPUs, memory and generic resources on each node, and licences.
//
// It is the replicated state's own account, and knows nothing of queues or policy. The scheduler plans on a
// copy that may be out of date, so the state asks the ledger before each start whether that still fits.
package ledger

import (
	"cmp"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/node"
)

// Ledger is what all jobs hold. The zero value is empty.
type Ledger struct {
	nodes    map[string]*nodeUse
	licenses map[string]int64
	jobs     int
}

// nodeUse is what jobs hold of one node. It does not refer to the node's hardware, which may change under them.
type nodeUse struct {
	jobs, completing int
	// transit counts the jobs that hold the whole node for their traffic.
	transit int
	cpus    multiset
	// sharing has the part of cpus that is of jobs which share theirs, by how many jobs they allow on a CPU.
	sharing   map[uint32]multiset
	memoryMib int64
	gres      map[gresKind]int64
	units     []heldUnit
}

type gresKind struct{ name, typ string }

// Observe follows a change to a job's record. old is nil for a new record.
func (l *Ledger) Observe(old, j *api.Job) {
	held, holds := old != nil && job.Allocated(old), job.Allocated(j)
	if held && holds && holdAlike(old, j) {
		return
	}
	if held {
		l.count(old, -1)
	}
	if holds {
		l.count(j, 1)
	}
}

func holdAlike(a, b *api.Job) bool {
	return a.Allocation == b.Allocation && a.Resources == b.Resources &&
		a.Completing == b.Completing && suspended(a) == suspended(b)
}

func suspended(j *api.Job) bool { return j.State == api.JobState_SUSPENDED }

// count adds (1) or takes away (-1) all that a job holds. A suspended job keeps all but its CPUs.
func (l *Ledger) count(j *api.Job, sign int) {
	if l.nodes == nil {
		l.nodes, l.licenses = map[string]*nodeUse{}, map[string]int64{}
	}
	l.jobs += sign
	for _, share := range job.Occupied(j.Allocation) {
		u := l.enter(share.Node, j, sign)
		if !suspended(j) {
			u.countCPUs(job.HeldCPUs(share), j.Allocation.JobsPerCpu, sign)
		}
		u.memoryMib += int64(sign) * share.MemoryMib
		u.countGres(share.Gres, sign)
		l.dropIfIdle(share.Node, u)
	}
	for _, name := range TransitNodes(j.Allocation) {
		u := l.enter(name, j, sign)
		if !suspended(j) {
			u.transit += sign
		}
		l.dropIfIdle(name, u)
	}
	for _, license := range j.Resources.GetLicenses() {
		l.licenses[license.Name] += int64(sign) * int64(license.Count)
	}
}

func (l *Ledger) enter(name string, j *api.Job, sign int) *nodeUse {
	u := l.nodes[name]
	if u == nil {
		u = &nodeUse{}
		l.nodes[name] = u
	}
	u.jobs += sign
	if j.Completing {
		u.completing += sign
	}
	return u
}

func (l *Ledger) dropIfIdle(name string, u *nodeUse) {
	if u.jobs == 0 {
		delete(l.nodes, name)
	}
}

func (u *nodeUse) countGres(shares []*api.GresShare, sign int) {
	for _, g := range shares {
		if u.gres == nil {
			u.gres = map[gresKind]int64{}
		}
		u.gres[gresKind{g.Name, g.Type}] += int64(sign) * int64(g.Count)
		u.countUnits(g, sign)
	}
}

// TransitNodes lists the nodes that an allocation holds only so that no other job's traffic crosses its own.
func TransitNodes(a *api.Allocation) []string {
	if a.GetTransitNodes() == "" {
		return nil
	}
	names, _ := hostlist.Expand(a.TransitNodes) // the scheduler wrote it
	return names
}

var idle nodeUse

func (l *Ledger) on(name string) *nodeUse { return cmp.Or(l.nodes[name], &idle) }

// Jobs is how many jobs hold an allocation.
func (l *Ledger) Jobs() int { return l.jobs }

// JobsOn is how many jobs hold some of a node.
func (l *Ledger) JobsOn(name string) int { return l.on(name).jobs }

// CPUsFree reports whether no job runs on any of a share's CPUs or, unless jobsPerCPU is 0, whether it may join those that do.
func (l *Ledger) CPUsFree(share *api.Share, jobsPerCPU uint32) bool {
	u, cpus := l.on(share.Node), job.HeldCPUs(share)
	return u.transit == 0 && (!u.cpus.members().Overlaps(cpus) || u.joinable(cpus, jobsPerCPU))
}

// Unused reports whether no job runs on any CPU of a node.
func (l *Ledger) Unused(name string) bool {
	u := l.on(name)
	return u.transit == 0 && u.cpus.members().Empty()
}

// Fits reports whether a node has all of a share, and no job holds any of it but the CPUs that it may share.
func (l *Ledger) Fits(share *api.Share, jobsPerCPU uint32, spec *api.NodeSpec, countMemory bool) bool {
	u := l.on(share.Node)
	switch {
	case node.CPUs(share.Layout) != node.CPUs(spec.Layout), !forJobs(share, spec):
		return false // it was planned for other hardware
	case !l.CPUsFree(share, jobsPerCPU):
		return false
	case countMemory && u.memoryMib+share.MemoryMib > max(0, spec.MemoryMib-spec.ReservedMemoryMib):
		return false
	}
	return !slices.ContainsFunc(share.Gres, func(g *api.GresShare) bool { return !u.gresFits(g, spec) })
}

func capacity(spec *api.NodeSpec, kind gresKind) (units int64) {
	for _, g := range spec.Gres {
		if (gresKind{g.Name, g.Type}) == kind {
			units += int64(g.Count)
		}
	}
	return units
}

// LicensesFit reports whether some more licences can be had from those that are configured.
func (l *Ledger) LicensesFit(wanted, configured []*api.Count) bool {
	for _, want := range wanted {
		i := slices.IndexFunc(configured, func(c *api.Count) bool { return c.Name == want.Name })
		if i < 0 || l.licenses[want.Name]+int64(want.Count) > int64(configured[i].Count) {
			return false
		}
	}
	return true
}

// LicensesUsed says how many of each configured licence are held.
func (l *Ledger) LicensesUsed(configured []*api.Count) (used []*api.Count) {
	for _, license := range configured {
		used = append(used, &api.Count{Name: license.Name, Count: uint64(l.licenses[license.Name])})
	}
	return used
}

// Use says what jobs hold of a node.
func (l *Ledger) Use(spec *api.NodeSpec, countMemory bool) *api.NodeUse {
	u := l.nodes[spec.Name]
	if u == nil {
		return &api.NodeUse{}
	}
	use := &api.NodeUse{Jobs: uint32(u.jobs), Completing: u.completing > 0, Transit: u.transit > 0}
	use.Cpus = uint32(min(u.cpus.members().Count(), node.JobCPUs(spec)))
	if use.Transit {
		use.Cpus = uint32(node.JobCPUs(spec))
	}
	if countMemory {
		use.MemoryMib = u.memoryMib
	}
	if u.gres != nil {
		use.Gres = u.gresInUse(spec)
	}
	return use
}
