package account

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/job"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/units"
)

// PolicyViolation is the refusal for any limit.
const PolicyViolation fault.Kind = "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"

// Admit checks a new job whose partitions are filled in, and returns the account
// and QOS that it runs under. ahead holds the admitted jobs of the same request
// that have not been Observed yet.
func (b *Book) Admit(j *api.Job, _ int64, ahead ...*api.Job) (account, qos string, notes []string, err error) {
	return b.admit(j, nil, ahead)
}

// Readmit is Admit for an update of old, which is already counted.
func (b *Book) Readmit(old, j *api.Job, _ int64) (account, qos string, notes []string, err error) {
	return b.admit(j, old, nil)
}

func (b *Book) admit(j, old *api.Job, ahead []*api.Job) (account, qos string, notes []string, err error) {
	user, partitions := j.Owner.GetUser(), partitionsOf(j)
	account = cmp.Or(strings.ToLower(j.Queueing.GetAccount()), b.dir.Users[user].GetDefaultAccount())
	for _, partition := range partitions {
		if k := (Key{account, user, partition}); b.cfg.Accounting.GetEnforceAssociations() && b.dir.find(k) == nil {
			return "", "", nil, b.dir.noAssociation(k)
		}
	}
	if qos, notes, err = b.chooseQOS(j, b.dir.find(Key{account, user, partitions[0]})); err != nil {
		return "", "", nil, err
	}
	probe := &api.Job{Owner: j.Owner, Resources: j.Resources, Queueing: &api.Queueing{Account: account, Qos: qos}}
	var blocks []*Block
	for _, partition := range partitions {
		c := b.class(probe, partition)
		if block := b.overSubmitted(c, j, old, ahead); block != nil {
			return "", "", nil, block.refusal()
		}
		if block := c.neverFits(j, b.shortestLimit(j, probe, partition)); block != nil {
			blocks = append(blocks, block)
		}
	}
	if len(blocks) == len(partitions) {
		if hasFlag(b.QOS(qos), api.QOSFlag_QOS_DENY_ON_LIMIT) || b.partitionDenies(probe, partitions[0]) {
			return "", "", nil, blocks[0].refusal()
		}
		notes = append(notes, "the job cannot start as things stand: "+blocks[0].Cause)
	}
	return account, qos, notes, nil
}

func partitionsOf(j *api.Job) []string {
	if partitions := job.Partitions(j); len(partitions) > 0 {
		return partitions
	}
	return []string{""}
}

func (b *Book) partitionDenies(j *api.Job, partition string) bool {
	return slices.ContainsFunc(b.governing(classKey{Key{Partition: partition}, j.Queueing.Qos}),
		func(q *api.QOS) bool { return hasFlag(q, api.QOSFlag_QOS_DENY_ON_LIMIT) })
}

func (b *Block) refusal() error {
	return fault.Hintf(PolicyViolation, "%s", b.Cause).After(b.Reason)
}

// noAssociation names only the user's own accounts, as the others may be private.
func (d *Directory) noAssociation(k Key) error {
	var accounts, partitions []string
	for other := range d.Associations {
		if other.User == k.User {
			if accounts = with(accounts, other.Account); other.Account == k.Account {
				partitions = with(partitions, other.Partition)
			}
		}
	}
	switch {
	case len(accounts) == 0:
		return fault.Hintf(fault.InvalidAccount, "user %s has no account; an operator gives one with: sacctmgr add user %[1]s account=NAME", k.User)
	case len(partitions) > 0:
		return fault.Hintf(fault.InvalidAccount, "user %s may use account %s only on partition %s, not on %s", k.User, k.Account, strings.Join(partitions, ", "), k.Partition)
	}
	return fault.Hintf(fault.InvalidAccount, "user %s has no account %q; the choices are %s", k.User, k.Account, strings.Join(accounts, ", "))
}

func (b *Book) chooseQOS(j *api.Job, a *api.Association) (name string, notes []string, err error) {
	policy, allowed := b.cfg.Accounting, b.dir.AllowedQOS(a)
	name = strings.ToLower(j.Queueing.GetQos())
	for above := range b.dir.Lineage(a) {
		name = cmp.Or(name, above.DefaultQos)
	}
	if name == "" && len(allowed) == 1 {
		name = allowed[0]
	}
	name = cmp.Or(name, DefaultQOS)
	switch q := b.QOS(name); {
	case q == nil && (policy.GetEnforceQos() || policy.GetEnforceAssociations()):
		return "", nil, fault.Unknown(fault.InvalidQOS, "QOS", name, allowed)
	case q == nil:
		return DefaultQOS, []string{fmt.Sprintf("there is no QOS %q here, so the job has QOS %s", name, DefaultQOS)}, nil
	case a != nil && policy.GetEnforceQos() && !slices.Contains(allowed, name):
		return "", nil, fault.Hintf(fault.InvalidQOS, "%s may not use QOS %s; the choices are %s", KeyOf(a), name, cmp.Or(strings.Join(allowed, ", "), "none"))
	case hasFlag(q, api.QOSFlag_QOS_REQUIRES_RESERVATION) && j.Queueing.GetReservation() == "":
		return "", nil, fault.Hintf(fault.InvalidQOS, "QOS %s may be used only with --reservation", name)
	}
	return name, nil, nil
}

func (b *Book) overSubmitted(c *class, j, old *api.Job, ahead []*api.Job) *Block {
	counts := func(other *api.Job, t *tally) bool {
		return other != nil && slices.Contains(b.class(other, partitionsOf(other)[0]).feeds, t)
	}
	for _, r := range c.rules {
		if limitKinds[r.Kind].measure != submitted || counts(old, r.counted) {
			continue
		}
		use := r.counted.submitted
		for _, other := range ahead {
			if counts(other, r.counted) {
				use += int64(job.Count(other))
			}
		}
		if jobs := int64(job.Count(j)); use+jobs > r.Value {
			return r.block(fmt.Sprintf("%d already waiting or running, and this adds %d", use, jobs))
		}
	}
	return nil
}

// shortestLimit is the least time that j would be given. One left to a default is taken to be short.
func (b *Book) shortestLimit(j, probe *api.Job, partition string) int64 {
	if limit := cmp.Or(j.Queueing.GetTimeMin(), j.TimeLimit, j.Queueing.GetTimeLimit()); limit != 0 {
		return limit
	}
	if p := b.partition(partition); p.GetDefaultTime() > 0 || p.GetMaxTime() > 0 || b.WallLimit(probe, partition) > 0 {
		return 1
	}
	return units.Unlimited
}

// neverFits tests a job as if it were alone.
func (c *class) neverFits(j *api.Job, timeLimit int64) *Block {
	if len(c.rules) == 0 || j.State != api.JobState_PENDING {
		return nil
	}
	d := c.demand(j, nil, timeLimit)
	for _, r := range c.rules {
		if block := r.test(0, d); block != nil {
			return block
		}
	}
	return nil
}
