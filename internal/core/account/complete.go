package account

import (
	"cmp"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// InvalidWCKey is the refusal of a workload key that the user has not been given.
const InvalidWCKey fault.Kind = "Invalid wckey specification"

// Complete gives a job that has its account and QOS the rest of what the accounts decide: its wckey and, while it waits,
// the billing of its request and perhaps a time limit. For an update, old is the job's present record.
func (b *Book) Complete(j, old *api.Job) error {
	wckey, err := b.chooseWCKey(j, old)
	if err != nil {
		return err
	}
	q := j.Queueing
	billing, limit := q.BillingThousandths, int64(0)
	if j.State == api.JobState_PENDING {
		c := b.class(classOf(j, firstPartition(j)))
		billing, limit = c.requestedBilling(j), b.impliedTimeLimit(c, j)
	}
	if wckey == q.Wckey && limit == 0 && (billing == nil) == (q.BillingThousandths == nil) &&
		(billing == nil || *billing == *q.BillingThousandths) {
		return nil
	}
	j.Queueing = clone(q) // other jobs may share it
	j.Queueing.Wckey, j.Queueing.BillingThousandths = wckey, billing
	if limit != 0 {
		j.TimeLimit, j.Queueing.TimeLimit = limit, limit
	}
	return nil
}

func (b *Book) chooseWCKey(j, old *api.Job) (string, error) {
	key, policy := j.Queueing.GetWckey(), b.cfg.Accounting
	if !policy.GetTrackWckeys() || old != nil && key == old.Queueing.GetWckey() {
		return key, nil
	}
	name := j.Owner.GetUser()
	u := b.dir.User(name)
	choices := func() string { return cmp.Or(SomeOf(slices.Values(u.GetWckeys())), "none") }
	if key == "" || strings.HasPrefix(key, job.DefaultWCKeyMark) {
		if policy.EnforceWckeys && u.GetDefaultWckey() == "" && name != Root && name != Owner(b.cfg) {
			return "", fault.Hintf(InvalidWCKey, "user %s has no default wckey; the choices for --wckey are %s", name, choices()).
				Hintf("an operator gives one with: sacctmgr add user %s wckey=NAME", name)
		}
		return job.DefaultWCKeyMark + u.GetDefaultWckey(), nil
	}
	key = job.PlainWCKey(key)
	if policy.EnforceWckeys && !has(u.GetWckeys(), key) {
		return "", fault.Hintf(InvalidWCKey, "user %s has no wckey %q; the choices are %s", name, key, choices())
	}
	return key, nil
}

// requestedBilling is nil where a job is billed for its CPUs.
func (c *class) requestedBilling(j *api.Job) *int64 {
	if len(c.weights) == 0 {
		return nil
	}
	return new(c.demand(j, nil, 0).amount(job.TresBilling))
}

// impliedTimeLimit is the limit of a job that would have none and so be refused under DenyOnLimit, or else 0.
func (b *Book) impliedTimeLimit(c *class, j *api.Job) int64 {
	limit := c.affordableTime(j)
	if limit <= 0 || j.TimeLimit != 0 {
		return 0
	}
	for _, name := range partitionsOf(j) {
		switch p := b.partition(name); {
		case p.GetDefaultTime() != 0:
			return 0
		case p.GetMaxTime() > 0:
			limit = min(limit, p.MaxTime)
		}
	}
	return c.withinWall(limit)
}

// affordableTime is how many seconds MaxTRESMins lets a job run under DenyOnLimit, or -1 if no such limit binds it.
func (c *class) affordableTime(j *api.Job) int64 {
	const longest = unlimitedRun/60 - 1
	seconds := int64(units.Unlimited)
	for _, r := range c.rules {
		if !c.denies || r.Kind != api.LimitKind_MAX_TRES_MINS {
			continue
		}
		if amount := c.demand(j, nil, 0).amount(r.Tres); amount > 0 {
			if own := 60 * min(longest, r.Value*parts(r.Tres)/amount); seconds < 0 || own < seconds {
				seconds = own
			}
		}
	}
	return seconds
}

// withinWall cuts a time limit to MaxWall.
func (c *class) withinWall(seconds int64) int64 {
	if wall := 60 * c.limit(api.LimitKind_MAX_WALL, ""); wall > 0 && (seconds < 0 || wall < seconds) {
		return wall
	}
	return seconds
}
