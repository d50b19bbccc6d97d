package sched

import (
	"cmp"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/node"
)

// Admit refuses a job that could never run here. Its notes say why one that is accepted cannot start as things stand.
func (s *Scheduler) Admit(j *api.Job, now int64) (notes []string, err error) {
	all := s.termsOf(j)
	if len(all) == 0 {
		return nil, fault.New(fault.InvalidPartition)
	}
	if err := s.admitToReservation(j, now); err != nil {
		return nil, err
	}
	enforce := s.cfg.Jobs.GetEnforcePartitionLimits()
	var refusal *flaw
	accepted, clean := false, false
	for i := range all {
		f := s.flawAtSubmission(j, &all[i])
		switch {
		case f == nil:
			accepted, clean = true, true
		case f.severity == invalid || f.severity != passing && enforce == api.LimitEnforcement_ENFORCE_ALL:
			return nil, f.err
		case f.severity == passing || f.severity == overLimit && enforce == api.LimitEnforcement_ENFORCE_NO,
			j.Hold != api.Hold_NOT_HELD && f.err.Kind == fault.NodeConfiguration: // as in Slurm, it can be updated before its release
			accepted, notes = true, append(notes, "the job cannot start as things stand: "+f.text())
		case refusal == nil:
			refusal = f
		}
	}
	switch {
	case !accepted:
		return nil, refusal.err
	case clean:
		return nil, nil
	}
	return notes, nil
}

func (s *Scheduler) flawAtSubmission(j *api.Job, t *terms) *flaw {
	p := t.partition
	if err := s.barred(j, p); err != nil {
		return &flaw{err: err, severity: impossible}
	}
	sh := s.shapeIn(j.Resources, t)
	if f := s.obstacle(sh, t, j); f != nil {
		return f
	}
	if own := s.windowNamed(j.Queueing.GetReservation()); own != nil && own.Nodes != "" && !own.Flex && s.choose(&query{shape: sh, among: own.nodes}) == nil {
		return &flaw{severity: impossible, err: fault.Hintf(fault.NodeConfiguration,
			"the job does not fit on the nodes of reservation %s (%s) that are in partition %s", own.Name, own.Nodes, p.Name)}
	}
	for i := range sh.required.All() {
		if n := s.hosts[i].record; n.Host != "" && !node.InService(n) {
			return &flaw{cause: "node " + n.Spec.Name + " is out of service"}
		}
	}
	return nil
}

// barred is why a partition takes no job from this user, host or at all.
func (s *Scheduler) barred(j *api.Job, p *partition) *fault.Error {
	root := j.Owner.GetUid() == 0
	switch {
	case p.State == api.PartitionState_PARTITION_DRAIN || p.State == api.PartitionState_PARTITION_INACTIVE:
		return fault.Hintf(fault.PartitionUnavailable, "partition %s takes no new jobs", p.Name)
	case p.RootOnly && !root:
		return fault.Hintf(fault.AccessDenied, "partition %s is for root only", p.Name)
	case root && (p.DisableRootJobs || s.cfg.Jobs.GetDisableRootJobs()):
		return fault.Hintf(fault.AccessDenied, "root may not run jobs in partition %s (DisableRootJobs)", p.Name)
	case p.RequiresReservation && j.Queueing.GetReservation() == "":
		return fault.Hintf(fault.AccessDenied, "partition %s takes only jobs that name a reservation", p.Name)
	case !root && len(p.AllowGroups) > 0 && !slices.ContainsFunc(p.AllowGroups, func(name string) bool { return inGroup(j.Owner, name) }):
		return fault.Hintf(badGroup, "partition %s admits only the groups %s", p.Name, strings.Join(p.AllowGroups, ","))
	case p.AllocNodes != "":
		from, _, _ := strings.Cut(j.Program.GetSubmitHost(), ".")
		if hosts, _ := hostlist.Expand(p.AllocNodes); !slices.Contains(hosts, from) && !slices.Contains(hosts, j.Program.GetSubmitHost()) {
			return fault.Hintf(fault.AccessDenied, "partition %s takes jobs only from %s", p.Name, p.AllocNodes)
		}
	}
	return nil
}

func (s *Scheduler) admitToReservation(j *api.Job, now int64) *fault.Error {
	name := j.Queueing.GetReservation()
	switch w := s.windowNamed(name); {
	case name == "":
	case w == nil && s.cfg.Jobs.GetPrivate().GetReservations():
		return fault.Hintf(fault.InvalidReservation, "there is no reservation %q", name)
	case w == nil:
		var names []string
		for _, w := range s.windows {
			names = append(names, w.Name)
		}
		return fault.Unknown(fault.InvalidReservation, "reservation", name, names)
	case w.at(now).end <= now:
		return fault.Hintf(fault.InvalidReservation, "reservation %s is over", name)
	case !s.admits(w, j):
		return fault.Hintf(reservationDenied, "reservation %s does not admit user %s with account %q and QOS %s", name, j.Owner.GetUser(), j.Queueing.Account, j.Queueing.Qos)
	}
	return nil
}

// terms are what the account book and the configuration say of a job in one partition.
type terms struct {
	partition *partition
	denial    *flaw
	wall      int64
	// maxTime and nodeBounds are the partition's, unless the QOS lifts them.
	maxTime    int64
	nodeBounds nodeBounds
}

func (s *Scheduler) termsOf(j *api.Job) (all []terms) {
	who := &api.Job{Owner: j.Owner, Queueing: &api.Queueing{Account: j.Queueing.GetAccount(), Qos: j.Queueing.GetQos()}}
	for _, name := range j.Queueing.GetPartitions() {
		if p := s.partitions[name]; p != nil {
			t := terms{partition: p, denial: s.denial(p, who.Queueing), wall: s.book.WallLimit(who, name)}
			t.readFlags(func(flag api.QOSFlag) bool { return s.book.Flagged(who, flag) })
			all = append(all, t)
		}
	}
	return all
}

// nodeBounds are the fewest and the most nodes that a job may have, of which 0 is none.
type nodeBounds struct{ least, most int }

func (t *terms) readFlags(has func(api.QOSFlag) bool) {
	p := t.partition
	t.maxTime, t.nodeBounds = p.MaxTime, nodeBounds{count(p.MinNodes), count(p.MaxNodes)}
	if has(api.QOSFlag_QOS_PARTITION_TIME_LIMIT) {
		t.maxTime = -1
	}
	if has(api.QOSFlag_QOS_PARTITION_MIN_NODES) {
		t.nodeBounds.least = 0
	}
	if has(api.QOSFlag_QOS_PARTITION_MAX_NODES) {
		t.nodeBounds.most = 0
	}
}

// timeLimit is the limit that a job would run under, or -1.
func (t *terms) timeLimit(j *api.Job) int64 {
	p, most := t.partition, shorter(t.maxTime, t.wall)
	limit, timeMin := cmp.Or(j.TimeLimit, j.Queueing.GetTimeLimit()), j.Queueing.GetTimeMin()
	switch {
	case limit == 0 && p.DefaultTime == 0 && most > 0:
		return most
	case limit == 0:
		return shorter(cmp.Or(p.DefaultTime, p.MaxTime), t.wall)
	case timeMin > 0 && shorter(timeMin, most) == timeMin:
		return shorter(limit, most)
	}
	return limit
}

// shorter returns the lesser of two limits, of which 0 and -1 are none.
func shorter(a, b int64) int64 {
	switch {
	case a <= 0 && b <= 0:
		return -1
	case a <= 0 || b > 0 && b < a:
		return b
	}
	return a
}
