package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/api"
)

// dynamicNodes has nodes come and go beside 10,000 others, while a million jobs wait.
func dynamicNodes(s *stage) {
	c := s.emulate(emulated(10_000))
	c.output("salloc", "--no-shell", "-N10000", "--ntasks-per-node=15", "--mem=1000", "-t", "1-0")
	c.fill(scaleJobs, separateJobs)
	// No job fits these nodes, so each can be deleted at once.
	apply := func(verb api.ChangeVerb, names, words string) {
		_, err := c.client().Sluice().ChangeNode(context.Background(), change(verb, names, words))
		c.check(err)
	}
	create := func(names string) { apply(api.ChangeVerb_CREATE, names, "CPUs=1 RealMemory=100 State=CLOUD") }
	remove := func(names string) { apply(api.ChangeVerb_DELETE, names, "") }

	const samples, rest = 100, 50 * time.Millisecond
	controller := c.controller()
	cost := func(name string, do func(string)) {
		var times []time.Duration
		before := c.cpuTime(controller)
		for i := range samples {
			began := time.Now()
			do(fmt.Sprint("one", i))
			times = append(times, time.Since(began))
			time.Sleep(rest) // so that the scheduler sees each by itself
		}
		slices.Sort(times)
		c.say(name+": median, worst, and CPU time", "%s, %s, %s", seconds.format(times[samples/2].Seconds()),
			seconds.format(times[samples-1].Seconds()), seconds.format((c.cpuTime(controller)-before).Seconds()/samples))
	}
	time.Sleep(10 * time.Second) // the scheduler catches up with the jobs
	cost("nothing", func(string) {})
	cost("adding a node", create)
	cost("removing a node", remove)

	const batch = 100
	for done := 0; done <= 100_000 && c.err == nil; done += batch {
		if done%25_000 == 0 {
			c.say(fmt.Sprintf("memory after %d nodes have come and gone", done), "%s", size.format(c.memory("RssAnon")))
		}
		names := fmt.Sprintf("many[%d-%d]", done, done+batch-1)
		create(names)
		remove(names)
	}
}

// pilots times trivial tasks in a real Slurm: as its own array, and through a pilot that has all its nodes.
func pilots(s *stage) {
	outer, c := slurm(s.dir, true), s.add("")
	s.systems = append(s.systems, outer)
	outer.restd = nil
	outer.check(outer.start())
	const tasks = 1000
	array := []string{"--wait", "-o", "/dev/null", "-a", fmt.Sprint("1-", tasks), "--wrap", "true"}
	rate := func(name string, took float64) { c.say(name, "%.0f tasks a second", tasks/took) }

	// Slurm's sbatch --wait asks less and less often, so the queue is watched instead.
	began := time.Now()
	outer.submit(array[1:]...)
	for outer.err == nil && outer.count() > 0 {
		time.Sleep(100 * time.Millisecond)
	}
	c.check(outer.err)
	rate("Slurm's array", time.Since(began).Seconds())

	c.output("sluice", "up", "--pilots", "--address", "127.0.0.1")
	nodes := strings.Fields(outer.output("sinfo", "-hN", "-o", "%N"))
	count := len(slices.Compact(nodes))
	outer.env = append(outer.env, c.env...)
	outer.submit(fmt.Sprint("-N", count), "--exclusive", "--mem=0", "--wrap", c.bin+"/sluice pilot")
	for c.check(outer.err); c.err == nil && len(strings.Fields(c.output("sinfo", "-hN", "-t", "idle", "-o", "%N"))) < count; {
		time.Sleep(100 * time.Millisecond)
	}
	rate("Sluice's array, through the pilot", c.time("sbatch", array...))
	c.check(os.WriteFile(c.path("tasks"), []byte(strings.Repeat("true\n", tasks)), 0o644))
	rate("sluice farm, through the pilot", c.time("sbatch", "--wait", "-o", "/dev/null", fmt.Sprint("-N", count), "--exclusive",
		"--wrap", "sluice farm "+c.path("tasks")))
}
