package main

import (
	"slices"
	"strings"
)

// absentCommands are the programs of Slurm's that Sluice does without, each with what to use. They get no links, which could
// hide those of another workload manager.
var absentCommands = [...]struct{ names, reason string }{
	{"sgather", "there is no sgather; have a step copy the files, as in: srun cp FILE FOLDER"},
	{"sh5util", "no profiles are gathered; see sstat and seff"},
	{"qsub qstat qdel qhold qrls qalter qrerun pbsnodes", "there are no wrappers for Torque; sbatch reads #PBS lines"},
	{"bsub bjobs bkill lsid", "there are no wrappers for LSF; sbatch reads #BSUB lines"},
}

// whyAbsent returns nothing for any other name.
func whyAbsent(name string) string {
	for _, absent := range absentCommands {
		if slices.Contains(strings.Fields(absent.names), name) {
			return absent.reason
		}
	}
	return ""
}
