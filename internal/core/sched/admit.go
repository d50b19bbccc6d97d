package sched

import (
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/model/node"
)

// Admit refuses a job that could never run here. Its notes say why one that is accepted cannot start as things stand.
func (s *Scheduler) Admit(j *api.Job, now int64) (notes []string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.admit(j, now)
}

func (s *Scheduler) admit(j *api.Job, now int64) (notes []string, err error) {
	request, payer, wishes := s.requestOf(j.Resources), s.payerOf(j, now), wishesOf(j)
	if len(payer.terms) == 0 {
		return nil, fault.New(fault.InvalidPartition)
	}
	if err := s.admitToReservation(j, now); err != nil {
		return nil, err
	}
	enforce := s.cfg.Jobs.GetEnforcePartitionLimits()
	var refusal *flaw
	accepted, clean := false, false
	for i := range payer.terms {
		f := s.flawAtSubmission(j, request, &payer.terms[i], &wishes, now)
		switch {
		case f == nil:
			accepted, clean = true, true
		case f.severity == invalid || f.severity != passing && enforce == api.LimitEnforcement_ENFORCE_ALL:
			return nil, s.refuse(j, f, now)
		case f.severity == passing || f.severity == overLimit && enforce == api.LimitEnforcement_ENFORCE_NO,
			j.Hold != api.Hold_NOT_HELD && f.err.Kind == fault.NodeConfiguration: // as in Slurm, it can be updated before its release
			accepted, notes = true, append(notes, "the job cannot start as things stand: "+f.text())
		case refusal == nil:
			refusal = f
		}
	}
	switch {
	case !accepted:
		return nil, s.refuse(j, refusal, now)
	case clean:
		return nil, nil
	}
	return notes, nil
}

func (s *Scheduler) flawAtSubmission(j *api.Job, r *request, t *terms, w *wishes, now int64) *flaw {
	s.refresh(t, now)
	p := t.partition
	if err := s.barred(j, p); err != nil {
		return &flaw{err: err, severity: impossible}
	}
	sh := s.shapeIn(r, t)
	if f := s.obstacle(sh, t, w); f != nil {
		return f
	}
	if own := s.windowNamed(w.reservation); own != nil && own.Nodes != "" && !own.Flex && s.choose(&query{shape: sh, among: own.nodes, idle: true}) == nil {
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

// refuse copies a flaw's error, which other jobs share, and names the partitions that would take the job.
func (s *Scheduler) refuse(j *api.Job, f *flaw, now int64) *fault.Error {
	e := &fault.Error{Kind: f.err.Kind, Preface: slices.Clone(f.err.Preface), Hints: slices.Clone(f.err.Hints)}
	if f.severity == invalid {
		return e
	}
	var others []string
	for _, name := range s.otherPartitions(j) {
		t := terms{partition: s.partitions[name], who: j, version: s.book.Version() - 1}
		if w := wishesOf(j); s.flawAtSubmission(j, s.requestOf(j.Resources), &t, &w, now) == nil {
			others = append(others, name)
		}
	}
	if len(others) > 0 {
		return e.Hintf("it would fit in partition %s", strings.Join(others, " or "))
	}
	return e
}

// otherPartitions lists those that a job does not name and that its owner can see.
func (s *Scheduler) otherPartitions(j *api.Job) (names []string) {
	for _, p := range s.cfg.Partitions {
		if !p.Hidden && !s.cfg.Jobs.GetPrivate().GetPartitions() && !slices.Contains(j.Queueing.GetPartitions(), p.Name) {
			names = append(names, p.Name)
		}
	}
	return names
}
