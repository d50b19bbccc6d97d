package main

import (
	"context"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/sluice-hpc/sluice/api"
)

const (
	scaleJobs   = 1_000_000
	jobsPerCall = 1000
)

// environment is 2 kB, as after loading a few modules.
var environment = func() (variables []string) {
	for i := range 40 {
		variables = append(variables, fmt.Sprintf("VARIABLE_%d=/some/path/that/a/module/has/added/%d", i, i))
	}
	return variables
}()

// mixedJob is one of some hundreds of shapes, with its own arguments and one variable of its own.
func mixedJob(i int) *api.JobSpec {
	return &api.JobSpec{
		Name: fmt.Sprint("sweep-", i%5000), Script: []byte("#!/bin/sh\ntrue\n"),
		Environment: slices.Concat(environment, []string{fmt.Sprint("SAMPLE=", i)}),
		Resources: &api.Resources{
			Tasks: uint32(1 + i%7*3), CpusPerTask: 2,
			MemoryBasis: api.MemoryBasis_MEMORY_PER_CPU, MemoryMib: int64(100 * (1 + i%5)),
		},
		Queueing: &api.Queueing{TimeLimit: int64(3600 * (1 + i%11))},
		Program:  &api.Program{WorkDir: "/", Stdout: "/dev/null", Arguments: []string{fmt.Sprint(i)}},
	}
}

// separateJobs and arrayJobs return the jobs of one call.
func separateJobs(call int) (specs []*api.JobSpec) {
	for i := range jobsPerCall {
		specs = append(specs, mixedJob(call*jobsPerCall+i))
	}
	return specs
}

func arrayJobs(call int) []*api.JobSpec {
	spec := mixedJob(call)
	spec.Array = fmt.Sprint("1-", jobsPerCall)
	return []*api.JobSpec{spec}
}

func (s *system) fill(count int, jobs func(call int) []*api.JobSpec) {
	for call := 0; call < count/jobsPerCall && s.err == nil; call++ {
		_, err := s.client().Sluice().Submit(context.Background(), &api.SubmitRequest{Jobs: jobs(call)})
		s.check(err)
	}
}

// million compares a cluster of 10,000 nodes and a million waiting jobs with a small idle one.
func million(s *stage, jobs func(call int) []*api.JobSpec) {
	large, small := s.emulate(emulated(10_000)), s.emulate(emulated(8))
	// One job leaves a CPU of each node free for a day, and all that wait need more than that.
	large.output("salloc", "--no-shell", "-N10000", "--ntasks-per-node=15", "--mem=1000", "-t", "1-0")
	before, began := large.memory("RssAnon"), time.Now()
	large.fill(scaleJobs, jobs)
	timed := func(name string, figure float64) { large.say(name, "%s", seconds.format(figure)) }
	timed("submitting them, 1,000 a call", time.Since(began).Seconds())
	large.say("memory per waiting job", "%.0f B", (large.memory("RssAnon")-before)/scaleJobs)
	for _, m := range []struct {
		name string
		args func(*system) []string
	}{
		{"srun", func(*system) []string { return []string{"-t1", "true"} }},
		{"sbatch", func(*system) []string { return []string{"-c2", "-o", "/dev/null", "--wrap", "true"} }},
		{"squeue", func(s *system) []string { return []string{"-j", s.submit("-H", "--wrap", "true")} }},
	} {
		// The two take turns, so that a busy moment of the machine falls on both.
		var figures [2][]float64
		for range 5 {
			for i, each := range []*system{large, small} {
				figures[i] = append(figures[i], repeated(11, m.name, m.args(each)...)(each))
			}
		}
		slices.Sort(figures[0])
		slices.Sort(figures[1])
		crowded, idle := figures[0][2], figures[1][2]
		large.say(m.name+", and on a small idle cluster", "%s, %s: %.1fx",
			seconds.format(crowded), seconds.format(idle), crowded/idle)
	}
	timed("sinfo", repeated(5, "sinfo")(large))
	timed("squeue of them all", large.time("squeue"))
	large.say("the controller's peak memory", "%s", size.format(large.memory("VmHWM")))
	large.kill(large.controller())
	timed("from SIGKILL until sbatch returns", large.time("sbatch", "-H", "--wrap", "true"))
	timed("scancel --me", large.time("scancel", "--me"))
	timed("and then until sacct answers", large.time("sacct", "-j", "2"))
	large.say("its peak memory since", "%s", size.format(large.memory("VmHWM")))
}

// kill does nothing after a failure, when pid may be 0.
func (s *system) kill(pid int) {
	if s.err == nil {
		s.check(syscall.Kill(pid, syscall.SIGKILL))
	}
}
