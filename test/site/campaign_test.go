package site

import (
	"flag"
	"maps"
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"
	"time"
)

var (
	faultCount = flag.Int("faults", 8, "how many faults TestCampaign causes")
	faultSeed  = flag.Uint64("seed", 1, "which faults those are")
)

// silence is the campaign's SlurmdTimeout.
const silence = 6 * time.Second

// campaign breaks a cluster at random.
type campaign struct {
	*cluster
	random *rand.Rand
	// harms are the only faults for which a job may lose its run.
	harms []harm
}

// harm is a time in which a host lost its keeper, or was given up as silent.
type harm struct {
	host     string
	from, to time.Time
}

// A breakage does its damage, and returns what mends it. Its weight is how often it is picked.
type breakage struct {
	name   string
	weight int
	cause  func(*campaign) (mend func())
}

var breakages = []breakage{
	{"kill the leader", 6, func(c *campaign) func() { return restart(c.presumedLeader()) }},
	{"kill a controller", 3, func(c *campaign) func() { return restart(c.pick(c.c)) }},
	{"kill every controller", 1, func(c *campaign) func() { return restart(c.c...) }},
	{"stop the leader", 1, func(c *campaign) func() {
		leader := c.presumedLeader()
		leader.stop(syscall.SIGTERM)
		return restart(leader)
	}},
	{"freeze the leader", 2, func(c *campaign) func() { return c.presumedLeader().freeze() }},
	{"kill an agent", 3, func(c *campaign) func() { return restart(c.pick(c.n)) }},
	{"kill the login host's agent", 2, func(c *campaign) func() { return restart(c.login) }},
	{"upgrade a node", 2, func(c *campaign) func() {
		c.pick(c.n).reinstall()
		return func() {}
	}},
	// n1 never loses its keeper, so every job that runs there must end well.
	{"kill a keeper", 1, func(c *campaign) func() { return c.killKeeper(c.pick(c.n[1:]), false) }},
	{"kill a keeper and its agent", 1, func(c *campaign) func() { return c.killKeeper(c.pick(c.n[1:]), true) }},
	{"cut off the leader", 4, func(c *campaign) func() { return isolate(c.presumedLeader()) }},
	{"cut off a host", 3, func(c *campaign) func() { return isolate(c.pick(c.all())) }},
	{"cut off a node until it is given up", 1, func(c *campaign) func() {
		mend, due := isolate(c.pick(c.n[1:])), time.After(silence+time.Second)
		return func() { <-due; mend() }
	}},
	{"lose what the leader sends to one host", 2, func(c *campaign) func() { return c.presumedLeader().mute(c.pick(c.all())) }},
	{"lose what one host sends to the leader", 2, func(c *campaign) func() { return c.pick(c.all()).mute(c.presumedLeader()) }},
	{"part the leader from its followers alone", 2, func(c *campaign) func() { return c.presumedLeader().mute(c.c...) }},
}

// TestCampaign kills and partitions three controllers and their hosts under load. The full campaign is
//
//	go test -v ./test/site -run Campaign -timeout 2h -faults 500
func TestCampaign(t *testing.T) {
	c := &campaign{cluster: newCluster(t, 3, 3), random: rand.New(rand.NewPCG(*faultSeed, 0))}
	c.c[0].configure("SlurmdTimeout=" + seconds(silence))
	before := c.holdings()
	load := c.load()
	tally := map[string]int{}
	for caused := 0; caused < *faultCount && !t.Failed(); {
		// One fault in three comes while another lasts.
		var mends []func()
		for range min(1+c.random.IntN(4)/3, *faultCount-caused) {
			b := c.next()
			caused++
			tally[b.name]++
			t.Logf("%s fault %d: %s", time.Now().Format("15:04:05.000"), caused, b.name)
			mends = append(mends, b.cause(c))
			c.pause(2 * time.Second)
		}
		for _, mend := range mends {
			mend()
		}
		// The next may strike a cluster that is still recovering, but not so often that no work is done.
		if c.random.IntN(3) > 0 {
			load.flows()
		}
		c.pause(500 * time.Millisecond)
	}
	for _, name := range slices.Sorted(maps.Keys(tally)) {
		t.Logf("%4d times: %s", tally[name], name)
	}
	load.flows()
	load.stop()
	c.audit(load.submissions)
	c.checkForLeaks(before)
}

func (c *campaign) next() breakage {
	var urn []breakage
	for _, b := range breakages {
		urn = append(urn, slices.Repeat([]breakage{b}, b.weight)...)
	}
	return urn[c.random.IntN(len(urn))]
}

// pause waits for nothing: it moves the next event to a different point of the work.
func (c *campaign) pause(most time.Duration) { time.Sleep(time.Duration(c.random.Int64N(int64(most)))) }

func (c *campaign) pick(hosts []*host) *host { return hosts[c.random.IntN(len(hosts))] }

func (c *cluster) all() []*host { return slices.Concat(c.c, c.n, []*host{c.login}) }

// presumedLeader is any controller if the login host knows of no leader.
func (c *campaign) presumedLeader() *host {
	anyone := c.pick(c.c)
	if leader := c.hosts[c.login.status().Leader]; leader != nil {
		return leader
	}
	return anyone
}

func restart(hosts ...*host) (mend func()) {
	for _, h := range hosts {
		h.kill()
	}
	return func() {
		for _, h := range hosts {
			if h.daemon == nil {
				h.start()
			}
		}
	}
}

func isolate(h *host) (mend func()) {
	h.cut()
	return h.mend
}

func (c *campaign) killKeeper(h *host, withAgent bool) (mend func()) {
	from, revive := time.Now(), func() {}
	if withAgent {
		revive = restart(h)
	}
	h.killKeeper()
	return func() {
		revive()
		// Until the leader hears of the death, it may send more runs there.
		c.harms = append(c.harms, harm{h.name, from, time.Now().Add(silence)})
	}
}
