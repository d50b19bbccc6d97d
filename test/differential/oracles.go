package main

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Where Slurm's answer is not the one to match, these say whether Sluice's is right.

// A demand is an option that sets a count, with the facts that show the count which the job got.
type demand struct {
	option, facts *regexp.Regexp
	met           func(asked, got int) bool
}

func atLeast(asked, got int) bool { return got >= asked }

var demands = []demand{
	{regexp.MustCompile(` -n(\d+)`), regexp.MustCompile(`(?m)^(?:job NumTasks|step SLURM_NTASKS)=(\d+)`), atLeast},
	{regexp.MustCompile(` -c(\d+)`), regexp.MustCompile(`(?m)^(?:job CPUs/Task|step SLURM_CPUS_PER_TASK)=(\d+)`), atLeast},
	{regexp.MustCompile(` -G(?:a100:)?(\d+)`), regexp.MustCompile(`(?m)^job JOB_GRES=gpu:a100:(\d+)`), atLeast},
	{regexp.MustCompile(` -N(?:\d-)?(\d)`), regexp.MustCompile(`(?m)^(?:job NumNodes|step SLURM_NNODES)=(\d+)$`),
		func(most, got int) bool { return got <= most }},
}

// meetsRequest reports whether the counts that Sluice's job shows are those that the script asked for.
func (t trial) meetsRequest() bool {
	options, _, _ := strings.Cut(t.script, `"true`)
	if strings.Contains(options, " : -p") || strings.Contains(options, "update job") {
		return true // several requests made those counts
	}
	return !slices.ContainsFunc(demands, func(d demand) bool {
		asked, got := d.option.FindStringSubmatch(options), d.facts.FindStringSubmatch(t.sluice)
		if asked == nil || got == nil {
			return false
		}
		a, _ := strconv.Atoi(asked[1]) // the patterns admit only numbers
		g, _ := strconv.Atoi(got[1])
		return !d.met(a, g)
	})
}

// sameVerdicts reports whether the two systems refuse the same commands, and differ only in the words.
func (t trial) sameVerdicts() bool {
	complains := regexp.MustCompile(`\[line \d+: exit|: (error|fatal): `).MatchString
	return complains(t.slurm) && complains(t.sluice) && !slices.ContainsFunc(t.differences(), func(d difference) bool {
		return verdictLine.MatchString(d.line) || stepLine.MatchString(d.line) && strings.Contains(d.line, " SLURM_PROCID=")
	})
}

var stepLine = regexp.MustCompile(`^step\d? `)
