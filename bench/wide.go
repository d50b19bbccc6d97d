package main

import (
	"fmt"
	"slices"
	"time"
)

// wideJob starts and ends one job on all of a site's hosts. BenchmarkWideStep, in package keeper, has the hosts' part.
func wideJob(s *stage) {
	const hosts, ranks = 5000, 100_000
	b := s.found(1, hosts, nil)
	if b.err != nil {
		return
	}
	leader := b.controllers["home"].Process.Pid
	timed := func(name string, do func()) {
		began, used := time.Now(), b.cpuTime(leader)
		do()
		b.say(name, "%s, and %s of the leader's CPU",
			seconds.format(time.Since(began).Seconds()), seconds.format((b.cpuTime(leader) - used).Seconds()))
	}
	timed(fmt.Sprintf("a job of %d tasks starts on %d hosts", ranks, hosts), func() {
		b.submit("-J", lasting, fmt.Sprint("-N", hosts), fmt.Sprint("-n", ranks), "--overcommit", "--wrap", "true")
		b.await("the orders", func() bool { return !slices.ContainsFunc(b.keepers, (*standIn).idle) })
	})
	timed("it is cancelled, and ends", func() {
		b.output("scancel", "-n", lasting)
		b.await("the ends", func() bool { return !slices.ContainsFunc(b.keepers, func(k *standIn) bool { return !k.idle() }) })
	})
}
