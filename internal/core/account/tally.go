package account

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

const (
	// unlimitedRun is what a job with no time limit is expected to take.
	unlimitedRun = 365 * 24 * 3600
	// fullRate is a usage factor of 1. Rates are whole numbers, so that they cancel exactly.
	fullRate = 10_000
)

// parts is how many of a meter's units make one of its resource: thousandths, where jobs can hold a fraction.
func parts(name string) int64 {
	if job.CountsFractions(name) {
		return 1000
	}
	return 1
}

func inParts(a job.Amount) int64 { return a.Count*parts(a.Name) + a.Thousandths }

// meter follows one resource. All but used are in its parts.
type meter struct {
	name string
	held int64
	// rate is what is being charged each second, in parts of fullRate.
	rate int64
	// due is the sum over jobs of the amount held times the second at which the job must end.
	due int64
	// used is in decayed resource-seconds, as of the tally's time.
	used float64
}

// A debt is the part of a meter that is charged at one rate. Rates stay apart, as a product with due would overflow.
type debt struct {
	name            string
	rate, held, due int64
}

func (d debt) compare(o debt) int {
	return cmp.Or(cmp.Compare(d.rate, o.rate), cmp.Compare(d.name, o.name))
}

// tallyKey is an association, or a QOS alone or with one user or account.
type tallyKey struct {
	Key
	qos string
}

func (k tallyKey) compare(o tallyKey) int { return cmp.Or(cmp.Compare(k.qos, o.qos), k.Compare(o.Key)) }

// keepsUsage reports whether past usage matters. It does not for a QOS's tallies of each user and account.
func (k tallyKey) keepsUsage() bool { return k.qos == "" || k.Key == Key{} }

// tally adds up a set of jobs. A nil one can be read, and is empty.
type tally struct {
	// submitted counts the jobs and array tasks that wait or run.
	submitted int64
	meters    []meter
	debts     []debt
	// nodes counts the jobs on each node, since a shared node counts once against a limit.
	nodes map[string]int64
	fading
	// time is when the meters' usage was last brought up to date.
	time       int64
	generation *generation
}

func (t *tally) copyFor(g *generation) *tally {
	c := *t
	c.meters, c.debts, c.nodes = slices.Clone(t.meters), slices.Clone(t.debts), maps.Clone(t.nodes)
	c.generation = g
	return &c
}

// running counts the jobs that hold resources.
func (t *tally) running() int64 { return t.get("").held }

func (t *tally) idle() bool { return t == nil || t.submitted == 0 && t.running() == 0 }

// fading is how past usage is forgotten.
type fading struct {
	// decay is the part that fades each second.
	decay float64
	reset api.ResetPeriod
}

// lastReset is when the period that holds now began, or 0.
func (f fading) lastReset(now int64) int64 {
	if f.reset == api.ResetPeriod_RESET_NEVER {
		return 0
	}
	t := time.Unix(now, 0).UTC()
	year, month, day := t.Date()
	switch f.reset {
	case api.ResetPeriod_RESET_WEEKLY:
		day -= int(t.Weekday())
	case api.ResetPeriod_RESET_MONTHLY:
		day = 1
	case api.ResetPeriod_RESET_QUARTERLY:
		month, day = month-(month-1)%3, 1
	case api.ResetPeriod_RESET_YEARLY:
		month, day = time.January, 1
	}
	return time.Date(year, month, day, 0, 0, 0, 0, time.UTC).Unix()
}

// runMeters describes one job that holds t until due.
func runMeters(t job.Tres, due int64, charged bool) []meter {
	meters := make([]meter, 0, len(t)+1)
	add := func(name string, count int64) {
		m := meter{name: name, held: count, due: count * due}
		if charged {
			m.rate = count
		}
		meters = append(meters, m)
	}
	add("", 1)
	for _, a := range t {
		add(a.Name, inParts(a))
	}
	return meters
}

func (t *tally) get(name string) meter {
	if t != nil {
		for _, m := range t.meters {
			if m.name == name {
				return m
			}
		}
	}
	return meter{}
}

func (t *tally) meter(name string) *meter {
	for i := range t.meters {
		if t.meters[i].name == name {
			return &t.meters[i]
		}
	}
	t.meters = append(t.meters, meter{name: name})
	return &t.meters[len(t.meters)-1]
}

// add counts meters in, or out if sign is -1, charging them at a rate from now on.
func (t *tally) add(meters []meter, sign, rate, now int64) {
	t.advance(now)
	for _, from := range meters {
		m := t.meter(from.name)
		m.held += sign * from.held
		m.rate += sign * from.rate * rate
		m.due += sign * from.due
		// They are kept in order, so that every replica rounds their sum alike.
		own := debt{name: from.name, rate: rate}
		i, found := slices.BinarySearchFunc(t.debts, own, debt.compare)
		if !found {
			t.debts = slices.Insert(t.debts, i, own)
		}
		t.debts[i].held += sign * from.held
		t.debts[i].due += sign * from.due
	}
}

func (t *tally) addShares(shares []*api.Share, sign int64) {
	for _, share := range shares {
		t.addNode(share.Node, sign)
	}
}

func (t *tally) addNode(name string, jobs int64) {
	if t.nodes == nil {
		t.nodes = map[string]int64{}
	}
	t.nodes[name] += jobs
	if t.nodes[name] == 0 {
		delete(t.nodes, name)
	}
}

// fade returns the part of old usage that is left at now, and what a steady charge has added up to.
func (t *tally) fade(now int64) (kept, seconds float64) {
	kept, from := 1.0, t.time
	if reset := t.lastReset(now); reset > from {
		kept, from = 0, reset
	}
	elapsed := float64(max(0, now-from))
	if t.decay == 0 {
		return kept, elapsed
	}
	lost := -math.Expm1(-t.decay * elapsed)
	return kept * (1 - lost), lost / t.decay
}

// The conversions forbid fused arithmetic, whose rounding differs between processors.
func (m meter) after(kept, seconds float64) float64 {
	return float64(m.used*kept) + float64(float64(m.rate)/float64(fullRate*parts(m.name))*seconds)
}

func (t *tally) advance(now int64) {
	if now <= t.time {
		return
	}
	kept, seconds := t.fade(now)
	for i, m := range t.meters {
		t.meters[i].used = m.after(kept, seconds)
	}
	t.time = now
}

// used returns resource-seconds. It changes nothing, as only one replica may be asked.
func (t *tally) used(name string, now int64) float64 {
	if t == nil {
		return 0
	}
	return t.get(name).after(t.fade(now))
}

// left returns the resource-seconds that running jobs may still be charged.
func (t *tally) left(name string, now int64) (seconds float64) {
	if t == nil {
		return 0
	}
	for _, d := range t.debts {
		if d.name == name {
			seconds += float64(float64(max(0, d.due-d.held*now)) * float64(d.rate) / float64(fullRate*parts(name)))
		}
	}
	return seconds
}

func (t *tally) forget(now int64) {
	t.advance(now)
	for i := range t.meters {
		t.meters[i].used = 0
	}
}
