package sched

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/node"
)

// A node's pool counts whole GPUs, so that jobs which share none pay nothing for those that do. A GPU that jobs share is one
// that is taken, until the last of them is due: that job's usage counts it, and the others' do not (reshare).
//
// A job that asks for a fraction looks at each GPU instead (vacancies). The room that it finds replaces the pool's count of
// free GPUs, and from there on it is placed like any other.

// A fraction is part of one GPU of a node.
type fraction struct {
	// kind is a position in hardware.gres.
	kind, unit int
	billionths int64
	// counted says that the usage's amounts count the GPU.
	counted bool
}

// reshare has each shared GPU of a node counted by the last of its usages, after one has come or gone.
func (m *machine) reshare(n *nodeState) {
	var seen bitset.Set
	for _, used := range slices.Backward(n.usages) {
		for i, f := range used.fractions {
			n.setCounted(used, i, !seen.Has(f.unit))
			seen.Add(f.unit)
		}
	}
	n.after = n.after[:0]
	if seen.Empty() {
		m.sharing.Remove(n.index)
	} else {
		m.sharing.Add(n.index)
	}
}

func (n *nodeState) setCounted(used *usage, i int, counted bool) {
	f := &used.fractions[i]
	if f.counted == counted {
		return
	}
	change := int64(-1)
	if counted {
		change = 1
	}
	f.counted = counted
	used.amounts[firstGres+f.kind] += change
	n.free[firstGres+f.kind] -= change
}

// A vacancy is room on one GPU for a fraction of so many billionths.
type vacancy struct {
	fraction
	// times is how many of the fraction fit, and room the billionths that are free.
	times, room int64
	// sharedUntil is when the running jobs that share it are due to have ended, or the start of the query if there are none.
	// From then on the job takes a GPU that would be free.
	sharedUntil int64
}

// times is how many of the shape's fractions one GPU with so much room takes, and what each comes to.
func (sh *shape) times(k *hardware, unit int, room int64) (times, each int64) {
	each = int64(job.Billionths(sh.fraction, k.sizeOf(unit)))
	switch {
	case each == 0 || room < each:
		return 0, each
	case sh.stacks:
		return room / each, each
	}
	return 1, each
}

func (k *hardware) sizeOf(unit int) *api.GpuSize {
	return job.SizeOfGPU(k.spec, node.UnitOf(k.spec, job.GPU, unit))
}

// inFractions counts free GPUs, which are whole, in the shape's fractions. It changes free.
func (sh *shape) inFractions(k *hardware, free amounts) amounts {
	if sh.fraction == nil {
		return free
	}
	for i, g := range k.gres {
		if g.name != job.GPU {
			continue
		}
		var sum int64
		for unit := range g.units.First(int(max(0, free[firstGres+i]))).All() {
			times, _ := sh.times(k, unit, job.WholeGPU)
			sum += times
		}
		free[firstGres+i] = sum
	}
	return free
}

// vacancies lists the room for a query's fraction on a node, best first: the fullest GPUs, and then the smallest idle ones.
func (s *placer) vacancies(q *query, n *nodeState) (all []vacancy) {
	off := s.offLimits(q, n)
	for i, g := range n.gres {
		if g.name != job.GPU {
			continue
		}
		s.charge(g.units.Count() * (1 + len(n.usages)/8))
		var found []vacancy
		for unit := range g.units.All() {
			if v := q.vacancyOn(n, i, unit); v.times > 0 && !off.hasDevice(i, unit) && (!q.joining || v.sharedUntil > q.start) {
				found = append(found, v)
			}
		}
		slices.SortStableFunc(found, vacancy.compare)
		all = append(all, q.unclaimed(n, found)...)
	}
	slices.SortStableFunc(all, vacancy.compare)
	return all
}

func (v vacancy) compare(o vacancy) int {
	return cmp.Or(cmp.Compare(v.room, o.room), cmp.Compare(o.billionths, v.billionths))
}

func (q *query) vacancyOn(n *nodeState, kind, unit int) vacancy {
	v := vacancy{fraction: fraction{kind: kind, unit: unit}, room: job.WholeGPU, sharedUntil: q.start}
	for used := range q.neighbours(n) {
		if used.devices != nil && used.devices[kind].Has(unit) {
			return vacancy{}
		}
		if held := heldOf(used.fractions, unit); held > 0 {
			v.room, v.sharedUntil = v.room-held, max(q.now+1, used.run.due)
		}
	}
	for _, e := range n.edges {
		if !q.idle && e.sign > 0 && e.backfill.active && e.span.overlaps(q.span) {
			v.room -= heldOf(e.fractions, unit)
		}
	}
	v.times, v.billionths = q.times(n.hardware, unit, v.room)
	return v
}

func heldOf(fractions []fraction, unit int) (billionths int64) {
	for _, f := range fractions {
		if f.unit == unit {
			billionths += f.billionths
		}
	}
	return billionths
}

// unclaimed keeps as many vacancies on GPUs of one kind as leave the backfill reservations the whole GPUs that they count on.
func (q *query) unclaimed(n *nodeState, found []vacancy) []vacancy {
	if q.idle || len(n.edges) == 0 {
		return found
	}
	// spare has, for each GPU that is kept past its present jobs, how many are unclaimed from then on.
	var spare []int64
	return slices.DeleteFunc(found, func(v vacancy) bool {
		if v.sharedUntil >= q.end {
			return false
		}
		more := append(slices.Clone(spare), n.available(nil, span{v.sharedUntil, q.end}, q.now)[firstGres+v.kind])
		slices.Sort(more)
		for earlier, left := range more {
			if left <= int64(earlier) {
				return true
			}
		}
		spare = more
		return false
	})
}

// countVacancies replaces the free GPUs by how many of a query's fractions fit.
func (s *placer) countVacancies(q *query, n *nodeState, free amounts) {
	for i, g := range n.gres {
		if g.name == job.GPU {
			free[firstGres+i] = 0
		}
	}
	for _, v := range s.vacancies(q, n) {
		free[firstGres+v.kind] += v.times
	}
}

// fill returns the vacancies that a node's part of a job takes, with how many times it takes each.
func (s *placer) fill(q *query, pick nodePick) (taken []vacancy) {
	open := s.vacancies(q, pick.node)
	for _, need := range q.gres {
		left := q.countOn(pick.node.hardware, need, pick.portion)
		for i, v := range open {
			if v.times = min(v.times, left); v.times > 0 && need.matches(pick.node.gres[v.kind]) {
				left, open[i].times = left-v.times, 0
				v.billionths *= v.times
				taken = append(taken, v)
			}
		}
	}
	slices.SortFunc(taken, func(a, b vacancy) int { return a.unit - b.unit })
	return taken
}

// sharesGPUs reports whether a job is given fractions. One that has whole nodes has their GPUs whole.
func (sh *shape) sharesGPUs() bool { return sh.fraction != nil && !sh.whole }

// withoutGPUs takes the GPUs out of a demand, which has them in fractions.
func (k *hardware) withoutGPUs(need amounts) {
	for i, g := range k.gres {
		if g.name == job.GPU {
			need[firstGres+i] = 0
		}
	}
}

// shareFractions adds a job's fractions to its share of a node, and returns their GPUs.
func (s *placer) shareFractions(q *query, pick nodePick, share *api.Share) (gpus bitset.Set) {
	k := pick.node.hardware
	for _, v := range s.fill(q, pick) {
		g := k.gresShare(v.kind, 1, bitset.Of(v.unit))
		g.Billionths = uint32(v.billionths % job.WholeGPU)
		share.Gres = append(share.Gres, g)
		gpus.Add(v.unit)
		// Shards and MPS units are listed too, for sinfo and for limits on them.
		name, each := job.Shard, q.fraction.Shards
		if each == 0 {
			name, each = job.MPS, q.fraction.Mps
		}
		if at := max(k.gresIndex(name, g.Type), k.gresIndex(name, "")); at >= 0 && each > 0 {
			share.Gres = append(share.Gres, &api.GresShare{Name: name, Type: k.gres[at].typ, Count: each * uint64(v.times)})
		}
	}
	return gpus
}

// claimFractions returns the claims that keep a job's room on a node's GPUs: the fractions on those that are shared when it
// starts, and each GPU whole from when it would be free.
func (s *placer) claimFractions(r *backfillReservation, q *query, pick nodePick, during span) (claims []claim) {
	n := pick.node
	for _, v := range s.fill(q, pick) {
		if v.sharedUntil > during.start {
			joined := claim{backfill: r, pool: &n.pool, span: during, amounts: make(amounts, len(n.total))}
			joined.fractions = []fraction{v.fraction}
			claims = append(claims, joined)
		}
		if v.sharedUntil < during.end {
			whole := claim{backfill: r, pool: &n.pool, span: span{v.sharedUntil, during.end}}
			whole.amounts = make(amounts, len(n.total))
			whole.amounts[firstGres+v.kind] = 1
			claims = append(claims, whole)
		}
	}
	return claims
}

// join places a job on GPUs that are shared already, if they have room. That leaves the most GPUs whole.
func (s *placer) join(q *query) *placement {
	joining := *q
	joining.joining, joining.among = true, q.among.Intersect(s.sharing)
	if joining.among.Empty() {
		return nil
	}
	return s.choose(&joining)
}

// fractionsBeyond is what is left of a victim's GPUs beside the fractions, or the whole GPUs, that its preemptor has.
// It takes what they have in common off the preemptor's fractions, and the GPUs that it lists out of rest.
func (used usage) fractionsBeyond(other, rest *usage) (left []fraction) {
	held := slices.Clone(used.fractions)
	for _, f := range other.fractions {
		if used.devices != nil && rest.devices[f.kind].Has(f.unit) {
			rest.devices[f.kind] = rest.devices[f.kind].Minus(bitset.Of(f.unit))
			held = append(held, fraction{kind: f.kind, unit: f.unit, billionths: job.WholeGPU})
		}
	}
	for _, f := range held {
		for i := range other.fractions {
			if theirs := &other.fractions[i]; theirs.unit == f.unit {
				common := min(f.billionths, theirs.billionths)
				f.billionths, theirs.billionths = f.billionths-common, theirs.billionths-common
			}
		}
		if f.billionths > 0 && (other.devices == nil || !other.devices[f.kind].Has(f.unit)) {
			left = append(left, f)
		}
	}
	return left
}

// fractionMisfit says why no GPU is large enough. most returns the highest of some figure among the nodes.
func fractionMisfit(f *api.GpuFraction, need gresNeed, most func(func(*hardware) int64) int64, where string) string {
	largest := func(of func(*api.GpuSize) int64) int64 {
		return most(func(k *hardware) (n int64) {
			for _, g := range k.gres {
				for unit := range g.units.All() {
					if need.matches(g) {
						n = max(n, of(k.sizeOf(unit)))
					}
				}
			}
			return n
		})
	}
	const above = "a share of a GPU cannot be above 1: the job needs %s of one, and the largest %s has %s"
	switch memory := largest((*api.GpuSize).GetMemoryMib); {
	case f.MemoryMib > 0 && memory == 0:
		return "no GPU's memory is known " + where + "; ask for a fraction, such as --gpus=0.25, or set Memory in gres.conf"
	case f.MemoryMib > memory:
		return fmt.Sprintf(above, units.Memory(f.MemoryMib), where, units.Memory(memory))
	case f.Shards > 0:
		shards := largest(func(size *api.GpuSize) int64 { return int64(size.GetShards()) })
		return fmt.Sprintf(above, plural(count(f.Shards), "shard"), where, strconv.FormatInt(shards, 10))
	}
	mps := largest(func(size *api.GpuSize) int64 { return int64(job.MPSUnits(size)) })
	return fmt.Sprintf(above, plural(count(f.Mps), "MPS unit"), where, strconv.FormatInt(mps, 10))
}
