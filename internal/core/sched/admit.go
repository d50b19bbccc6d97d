package sched

import (
	"cmp"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/model/reservation"
)

// The bound on the work of one Admit. A usual job takes a few probes for each node of each of its partitions.
const (
	admitProbes        = 1_000_000
	admitProbesPerNode = 64
)

// Admit refuses a job that could never run here. Its notes say why one that is accepted cannot start as things stand.
func (s *placer) Admit(j *api.Job, now int64) (notes []string, err error) {
	s.catalogued()
	outer := s.probeLimit
	defer func() { s.probeLimit = outer }()
	s.LimitProbes(admitProbes + admitProbesPerNode*int64(len(s.nodeStates)))

	var partitions []*partition
	for _, name := range j.Queueing.GetPartitions() {
		if p := s.partitions[name]; p != nil {
			partitions = append(partitions, p)
		}
	}
	if len(partitions) == 0 {
		return nil, fault.New(fault.InvalidPartition)
	}
	choices, err := s.admitChoices(j, len(partitions), now)
	if err != nil {
		return nil, err
	}
	request := encodeResources(j.Resources)
	enforce := s.cfg.Jobs.GetEnforcePartitionLimits()
	var refusal *blocker
	accepted, clean := false, false
	for i := range len(choices) * len(partitions) {
		b := s.blockerAtSubmission(choices[i/len(partitions)], request, partitions[i%len(partitions)], now)
		switch {
		case s.Exhausted():
			return nil, fault.Hintf(fault.TooLarge, "the request has too many alternatives to try in the limit of %d probes; "+
				"name fewer partitions, features or node counts", admitProbes+admitProbesPerNode*len(s.nodeStates))
		case b == nil, b.usual:
			accepted, clean = true, true
		case b.severity == invalid || b.severity != temporary && enforce == api.LimitEnforcement_ENFORCE_ALL && !mendable(j, b):
			return nil, s.refuse(choices[0], request, b, now)
		case b.severity == temporary || b.severity == overLimit && enforce == api.LimitEnforcement_ENFORCE_NO, mendable(j, b):
			accepted, notes = true, append(notes, "the job cannot start as things stand: "+b.text())
		case refusal == nil:
			refusal = b
		}
	}
	switch {
	case !accepted:
		return nil, s.refuse(choices[0], request, refusal, now)
	case clean:
		return nil, nil
	}
	return notes, nil
}

// mendable reports whether a job that no node suits is taken all the same. As in Slurm, a held one can be updated before
// its release.
func mendable(j *api.Job, b *blocker) bool {
	return j.Hold != api.Hold_NOT_HELD && b.err.Kind == fault.NodeConfiguration
}

func (s *placer) blockerAtSubmission(j *api.Job, request string, p *partition, now int64) *blocker {
	s.charge(shapeProbes + len(request)/256)
	if err := s.partitionRefusal(j, p); err != nil {
		return &blocker{err: err, severity: impossible}
	}
	t, options := terms{partition: p, who: j}, queueOptionsOf(j)
	s.readBook(&t)
	sh := s.cachedShape(j.Resources, shapeKey{request, p, t.nodeBounds})
	if b := cmp.Or(s.belowBounds(sh, &t, &options), s.obstacle(sh, &t, &options)); b != nil {
		return b
	}
	own := s.reservationNamed(options.reservation)
	// As in Slurm, a job may wait for a reservation that has yet to begin, or for more cores in one.
	confined := own != nil && own.Nodes != "" && !own.Flex && reservation.OpenAt(own.Reservation, now)
	if confined && s.choose(&query{shape: sh, among: own.nodes, idle: true}) == nil {
		return &blocker{severity: impossible, err: fault.Hintf(fault.NodeConfiguration,
			"the job does not fit on the nodes of reservation %s (%s) that are in partition %s", own.Name, own.Nodes, p.Name)}
	}
	if own != nil {
		if b := s.outgrown(sh, own); b != nil {
			return b
		}
	}
	for i := range sh.required.All() {
		if n := s.nodeStates[i].record; n.Host != "" && !node.InService(n) {
			return &blocker{cause: "node " + n.Spec.Name + " is out of service"}
		}
	}
	return nil
}

// belowBounds is what Slurm refuses at submission, though a job that already waits would be made to fit.
func (s *placer) belowBounds(sh *shape, t *terms, options *queueOptions) *blocker {
	p, enforced := t.partition, s.cfg.Jobs.GetEnforcePartitionLimits() != api.LimitEnforcement_ENFORCE_NO
	switch nodes := job.MinNodes(sh.Resources); {
	case sh.blocker != nil && sh.blocker.severity == invalid:
	case enforced && nodes < sh.bounds.least:
		return limitBlocker(reasonNodeLimit, badNodeCount,
			"the job may have as few as %s, and partition %s takes jobs of %d or more", plural(nodes, "node"), p.Name, p.MinNodes)
	case options.limit == 0 && t.maxTime > 0 && options.timeMin > t.maxTime:
		return &blocker{severity: impossible, err: fault.Hintf(job.InvalidTimeMin,
			"--time-min of %s is over partition %s's maximum of %s",
			units.Compact(options.timeMin), p.Name, units.Compact(p.MaxTime))}
	}
	return nil
}

// partitionRefusal is why a partition takes no job from this user, host or at all.
func (s *placer) partitionRefusal(j *api.Job, p *partition) *fault.Error {
	root := j.Owner.GetUid() == 0
	switch {
	case p.State == api.PartitionState_PARTITION_DRAIN || p.State == api.PartitionState_PARTITION_INACTIVE:
		return fault.Hintf(fault.PartitionUnavailable, "partition %s takes no new jobs", p.Name)
	case p.RootOnly && !root:
		return fault.Hintf(fault.AccessDenied, "partition %s is for root only", p.Name)
	case root && p.DisableRootJobs:
		return fault.Hintf(fault.AccessDenied, "root may not run jobs in partition %s (DisableRootJobs)", p.Name)
	case p.RequiresReservation && j.Queueing.GetReservation() == "":
		return fault.Hintf(fault.AccessDenied, "partition %s takes only jobs that name a reservation", p.Name)
	case !root && len(p.AllowGroups) > 0 &&
		!slices.ContainsFunc(p.AllowGroups, func(name string) bool { return inGroup(j.Owner, name) }):
		return fault.Hintf(badGroup, "partition %s admits only the groups %s", p.Name, strings.Join(p.AllowGroups, ","))
	case p.AllocNodes != "":
		from, _, _ := strings.Cut(j.Program.GetSubmitHost(), ".")
		if p.submitHosts == nil {
			p.submitHosts = map[string]bool{}
			addNames(p.submitHosts, p.AllocNodes)
		}
		if !p.submitHosts[from] && !p.submitHosts[j.Program.GetSubmitHost()] {
			return fault.Hintf(fault.AccessDenied, "partition %s takes jobs only from %s", p.Name, p.AllocNodes)
		}
	}
	return nil
}

// maxChoices bounds the product of a job's QOS, reservations and partitions, if it names several of the first two.
const maxChoices = 256

// admitChoices returns a job under each of its QOS and reservations. Each reservation must admit it under some QOS.
func (s *placer) admitChoices(j *api.Job, partitions int, now int64) (choices []*api.Job, _ error) {
	q := j.Queueing
	if n := (1 + strings.Count(q.Qos, ",")) * (1 + strings.Count(q.Reservation, ",")); n > 1 && n*partitions > maxChoices {
		return nil, fault.Hintf(fault.TooLarge, "its QOS, reservations and partitions make %d combinations, and the limit is %d",
			n*partitions, maxChoices)
	}
	var refusal *fault.Error
	admitted := map[string]bool{}
	for choice := range s.choicesOf(j) {
		if err := s.admitToReservation(choice, now); err != nil {
			refusal = err
			continue
		}
		choices, admitted[choice.Queueing.Reservation] = append(choices, choice), true
	}
	names := job.Choices(q.Reservation)
	switch {
	case len(names) > 1 && slices.Contains(names, ""):
		return nil, fault.Hintf(fault.InvalidReservation, "a name is missing in %q", q.Reservation)
	case slices.ContainsFunc(names, func(name string) bool { return !admitted[name] }):
		return nil, refusal
	}
	return choices, nil
}

func (s *placer) admitToReservation(j *api.Job, now int64) *fault.Error {
	name := j.Queueing.GetReservation()
	switch res := s.reservationNamed(name); {
	case name == "":
	case res == nil && s.cfg.Jobs.GetPrivate().GetReservations():
		return fault.Hintf(fault.InvalidReservation, "there is no reservation %q", name)
	case res == nil:
		var names []string
		for _, res := range s.reservations {
			names = append(names, res.Name)
		}
		return fault.Unknown(fault.InvalidReservation, "reservation", name, names)
	case res.at(now).end <= now:
		return fault.Hintf(fault.InvalidReservation, "reservation %s is over", name)
	case res.Floating != nil:
		return fault.Hintf(reservationDenied, "reservation %s has TIME_FLOAT, so it never begins", name)
	case !s.admits(res, j):
		return fault.Hintf(reservationDenied, "reservation %s does not admit user %s with account %q and QOS %s",
			name, j.Owner.GetUser(), j.Queueing.Account, j.Queueing.Qos)
	}
	return nil
}

// refuse copies a blocker's error, which other jobs share, and names the partitions that would take the job.
func (s *placer) refuse(j *api.Job, request string, b *blocker, now int64) *fault.Error {
	e := &fault.Error{Kind: b.err.Kind, Preface: slices.Clone(b.err.Preface), Hints: slices.Clone(b.err.Hints)}
	if b.severity == invalid {
		return e
	}
	var others []string
	for _, name := range s.otherPartitions(j) {
		b := s.blockerAtSubmission(j, request, s.partitions[name], now)
		if s.Exhausted() {
			break
		}
		if b == nil {
			others = append(others, name)
		}
	}
	if len(others) > 0 {
		return e.Hintf("it would fit in partition %s", strings.Join(others, " or "))
	}
	return e
}

// otherPartitions lists those that a job does not name and that its owner can see.
func (s *placer) otherPartitions(j *api.Job) (names []string) {
	for _, p := range s.cfg.Partitions {
		if !p.Hidden && !s.cfg.Jobs.GetPrivate().GetPartitions() && !slices.Contains(j.Queueing.GetPartitions(), p.Name) {
			names = append(names, p.Name)
		}
	}
	return names
}

// maxCachedBytes bounds a shapeCache.
const maxCachedBytes = 16 << 20

// A shapeCache saves working out the same request again for each job of a burst.
type shapeCache struct {
	shapes map[shapeKey]costedShape
	bytes  int
	// catalogue is the hardware that the shapes are for.
	catalogue *catalogue
}

type shapeKey struct {
	// request is the encoded Resources.
	request   string
	partition *partition
	bounds    nodeBounds
}

type costedShape struct {
	*shape
	probes int
}

// cachedShape is shapeOf. A shape from the cache is charged what it first cost, so that no verdict depends on the cache.
func (s *placer) cachedShape(r *api.Resources, key shapeKey) *shape {
	c := &s.admitted
	if c.catalogue != s.catalogued() || c.bytes > maxCachedBytes {
		*c = shapeCache{shapes: map[shapeKey]costedShape{}, catalogue: s.catalogue}
	}
	if known, ok := c.shapes[key]; ok {
		s.charge(known.probes)
		return known.shape
	}
	before := s.probes
	sh := s.shapeOf(proto.CloneOf(cmp.Or(r, &api.Resources{})), key.partition, key.bounds)
	if !s.Exhausted() {
		c.shapes[key] = costedShape{sh, int(s.probes - before)}
		c.bytes += 2*len(key.request) + sh.bytes()
	}
	return sh
}

// bytes is about how much memory a shape holds, apart from its request.
func (sh *shape) bytes() int {
	sets := 3
	for _, c := range sh.constraints {
		sets += len(c.choices) + len(c.quotas)
	}
	return 1024 + sets*8*(3+len(sh.partition.nodes)) + 32*len(sh.placed) + 8*len(sh.licenses)
}

// encodeResources returns a key that equal requests share.
func encodeResources(r *api.Resources) string {
	key, _ := proto.MarshalOptions{Deterministic: true}.Marshal(r) // Resources has nothing that can fail
	return string(key)
}
