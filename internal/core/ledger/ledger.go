// Package ledger counts what running jobs hold: CPUs, memory and generic resources on each node, and licences.
//
// It is the replicated state's own account, and knows nothing of queues or policy. The scheduler plans on a
// copy that may be out of date, so the state asks the ledger before each start whether that still fits.
package ledger

import (
	"cmp"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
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
	transit   int
	cpus      multiset
	memoryMib int64
	gres      map[gresKind]int64
	// devices are by name alone, so a card stays held even if its type is renamed.
	devices map[string]multiset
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
	for _, share := range j.Allocation.GetShares() {
		u := l.enter(share.Node, j, sign)
		if !suspended(j) {
			u.cpus = u.cpus.change(share.Cpus, sign)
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
			u.gres, u.devices = map[gresKind]int64{}, map[string]multiset{}
		}
		u.gres[gresKind{g.Name, g.Type}] += int64(sign) * int64(g.Count)
		u.devices[g.Name] = u.devices[g.Name].change(indexSet(g), sign)
	}
}

func indexSet(g *api.GresShare) (set bitset.Set) {
	for _, i := range g.Indexes {
		set.Add(int(i))
	}
	return set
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

// CPUsFree reports whether no job runs on any of a share's CPUs.
func (l *Ledger) CPUsFree(share *api.Share) bool {
	u := l.on(share.Node)
	return u.transit == 0 && !u.cpus.members().Overlaps(share.Cpus)
}

// Unused reports whether no job runs on any CPU of a node.
func (l *Ledger) Unused(name string) bool {
	u := l.on(name)
	return u.transit == 0 && u.cpus.members().Empty()
}

// Fits reports whether a node has all of a share, and no job holds any of it.
func (l *Ledger) Fits(share *api.Share, spec *api.NodeSpec, countMemory bool) bool {
	u := l.on(share.Node)
	switch {
	case node.CPUs(share.Layout) != node.CPUs(spec.Layout), bitset.Set(share.Cpus).Max() >= node.JobCPUs(spec):
		return false // it was planned for other hardware
	case !l.CPUsFree(share):
		return false
	case countMemory && u.memoryMib+share.MemoryMib > max(0, spec.MemoryMib-spec.ReservedMemoryMib):
		return false
	}
	for _, g := range share.Gres {
		kind := gresKind{g.Name, g.Type}
		if u.gres[kind]+int64(g.Count) > capacity(spec, kind) || u.devices[g.Name].members().Overlaps(indexSet(g)) {
			return false
		}
		if slices.ContainsFunc(g.Indexes, func(unit uint32) bool { return !hasUnit(spec, kind, uint64(unit)) }) {
			return false // it was planned when the node's devices were numbered otherwise
		}
	}
	return true
}

// hasUnit reports whether a node's unit with that number, counted across its entries of one name, is of that kind.
func hasUnit(spec *api.NodeSpec, kind gresKind, unit uint64) bool {
	for _, g := range spec.Gres {
		if g.Name != kind.name {
			continue
		}
		if unit < g.Count {
			return g.Type == kind.typ
		}
		unit -= g.Count
	}
	return false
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

// gresInUse has one share for each name and type in use, in the node's order.
func (u *nodeUse) gresInUse(spec *api.NodeSpec) (shares []*api.GresShare) {
	// The units of one name are numbered across the node's entries.
	next := map[string]int{}
	for _, g := range spec.Gres {
		first := next[g.Name]
		next[g.Name] += int(g.Count)
		held := u.gres[gresKind{g.Name, g.Type}]
		if held == 0 {
			continue
		}
		i := slices.IndexFunc(shares, func(s *api.GresShare) bool { return s.Name == g.Name && s.Type == g.Type })
		if i < 0 {
			i = len(shares)
			shares = append(shares, &api.GresShare{Name: g.Name, Type: g.Type, Count: uint64(held)})
		}
		for unit := range u.devices[g.Name].members().All() {
			if first <= unit && unit < next[g.Name] {
				shares[i].Indexes = append(shares[i].Indexes, uint32(unit))
			}
		}
	}
	return shares
}
