package main

import "regexp"

// A departure is a difference that Sluice makes on purpose.
type departure struct {
	// row is the first cell of its row under "What differs on purpose" in docs/compatibility.md.
	row     string
	applies func(trial) bool
	// lines matches the differences that it explains: Slurm's lines after "- ", and Sluice's after "+ ".
	lines *regexp.Regexp
}

var departures = []departure{}
