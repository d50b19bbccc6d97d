package site

import (
	"flag"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sluice-hpc/sluice/internal/base/home"
	"github.com/sluice-hpc/sluice/test/harness"
)

var (
	faultCount = flag.Int("faults", 8, "how many faults each campaign causes")
	faultSeed  = flag.Uint64("seed", 1, "which faults those are")
)

// silence is the campaign's SlurmdTimeout.
const silence = 6 * time.Second

// campaign breaks a cluster at random.
type campaign struct {
	*cluster
	dice
	// harms are the only faults for which a job may lose its run.
	harms []harm
}

// harm is a time in which a host lost its keeper, or was given up as silent.
type harm struct {
	host     string
	from, to time.Time
}

// dice choose the faults, and their moments.
type dice struct{ random *rand.Rand }

func newDice() dice { return dice{rand.New(rand.NewPCG(*faultSeed, 0))} }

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

// laterBreakages are those that release 0.1.0 was not built to survive.
var laterBreakages = []breakage{
	{"reboot a node", 2, func(c *campaign) func() { return c.reboot(c.pick(c.n[1:]), syscall.SIGKILL) }},
	{"shut a node down", 2, func(c *campaign) func() { return c.reboot(c.pick(c.n[1:]), syscall.SIGTERM) }},
	{"fill the leader's disk", 2, func(c *campaign) func() { return c.presumedLeader().fillDisk() }},
	{"fill a controller's disk", 1, func(c *campaign) func() { return c.pick(c.c).fillDisk() }},
}

// TestCampaign breaks three controllers and their hosts under ordinary users' jobs. It begins with release 0.1.0, and upgrades
// after a quarter of the faults. The full campaign is
//
//	go test -v ./test/site -run Campaign -timeout 4h -faults 1000
func TestCampaign(t *testing.T) {
	harness.NeedPrograms(t, "runc", "lua5.4")
	c := newCampaign(t)
	before := c.holdings()
	load := c.load()
	early := *faultCount / 4
	c.strike(load, early, nil, breakages)
	c.upgrade()
	c.addFeatures(load)
	// However short the campaign, it has each of the later kinds once.
	c.strike(load, *faultCount-early, laterBreakages[:3], slices.Concat(breakages, laterBreakages))
	load.flows()
	load.awaitEachKind()
	load.stop()
	c.audit(load.submissions)
	c.checkForLeaks(before)
	c.checkReplicas()
}

// newCampaign returns a site of release 0.1.0, whose controllers and nodes have disks of their own.
func newCampaign(t *testing.T) *campaign {
	l := newLab(t)
	l.Install(harness.FirstRelease(t))
	l.Run("mkdir scratch")
	l.prepare = func(h *host) {
		h.run(`mount -t tmpfs -o mode=755 cache /var/cache; mount -t tmpfs -o mode=1777 scratch scratch`)
		if strings.HasPrefix(h.name, "c") {
			h.run(`mkdir "$SLUICE_HOME"; mount -t tmpfs -o size=` + diskSize + `,mode=711 state "$SLUICE_HOME"`)
		}
	}
	first := l.boot("c1").found("")
	first.run(`sed -i 's/^NodeName=.*/& Gres=gpu:1/; s/Nodes=ALL/Nodes=n[1-3]/' "$SLUICE_HOME/slurm.conf"`)
	first.configure("GresTypes=gpu TmpFS=$PWD/scratch SlurmdTimeout=" + seconds(silence))
	return &campaign{cluster: l.around(first, 3, 3), dice: newDice()}
}

// strike causes so many faults: the first ones in order, and the rest from all at random.
func (c *campaign) strike(load *load, count int, first, all []breakage) {
	var urn []breakage
	for _, b := range all {
		urn = append(urn, slices.Repeat([]breakage{b}, b.weight)...)
	}
	tally := map[string]int{}
	for caused := 0; caused < count && !c.t.Failed(); {
		// One fault in three comes while another lasts.
		var mends []func()
		for range min(1+c.random.IntN(4)/3, count-caused) {
			b := urn[c.random.IntN(len(urn))]
			if caused < len(first) {
				b = first[caused]
			}
			caused++
			tally[b.name]++
			c.t.Logf("%s fault %d: %s", time.Now().Format("15:04:05.000"), caused, b.name)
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
		c.t.Logf("%4d times: %s", tally[name], name)
	}
}

// upgrade follows docs/upgrading.md, under load.
func (c *campaign) upgrade() {
	c.t.Logf("%s upgrade from 0.1.0", time.Now().Format("15:04:05.000"))
	for _, h := range c.c {
		h.stop(syscall.SIGTERM)
	}
	c.Install(harness.ThisRelease(c.t))
	for _, h := range c.all() {
		h.reinstall()
	}
	c.awaitControllers()
	c.login.await("7", `sluice hosts -l | grep -cE " up .*$(sluice version | cut -d' ' -f2)$| leader "`)
}

// pause waits for nothing: it moves the next event to a different point of the work.
func (d dice) pause(most time.Duration) { time.Sleep(time.Duration(d.random.Int64N(int64(most)))) }

func (d dice) pick(hosts []*host) *host { return hosts[d.random.IntN(len(hosts))] }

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

// reboot takes a host down: in order with SIGTERM, or as a power cut would with SIGKILL.
func (c *campaign) reboot(h *host, signal syscall.Signal) (mend func()) {
	from := time.Now()
	if pid := h.folder().KeeperPid(); pid != 0 && signal == syscall.SIGTERM {
		c.must(home.End(pid, signal))
	}
	h.powerOff()
	return func() {
		h.comeBack()
		c.harms = append(c.harms, harm{h.name, from, time.Now().Add(silence)})
	}
}

// powerOff kills every process of the host's, but for the one that holds its namespaces.
func (h *host) powerOff() {
	h.kill()
	h.Await("", `host=$(readlink /proc/$1/ns/uts); test "$host" != "$(readlink /proc/self/ns/uts)"
		for p in $(find /proc/[0-9]*/ns/uts -maxdepth 0 -lname "${host//[][]/?}" 2>/dev/null | cut -d/ -f3 | grep -vx "$1"); do
			echo $p; kill -KILL $p || true
		done`, h.holder)
}

const diskSize = "4g"

// fillDisk shrinks a controller's disk to what it holds, and takes the rest.
func (h *host) fillDisk() (mend func()) {
	h.run(`cd "$SLUICE_HOME"; until mount -o remount,size=$(($(df --output=used . | tail -1) + 1024))k "$PWD"; do :; done
		cat /dev/zero >>filler || true`)
	return func() { h.run(`cd "$SLUICE_HOME"; rm -f filler; mount -o remount,size=` + diskSize + ` "$PWD"`) }
}
