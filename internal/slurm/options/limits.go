package options

import (
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/jobenv"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
)

// limitNames are the resource limits that --propagate takes.
var limitNames = []word[int32]{
	{"CPU", unix.RLIMIT_CPU}, {"FSIZE", unix.RLIMIT_FSIZE}, {"DATA", unix.RLIMIT_DATA}, {"STACK", unix.RLIMIT_STACK},
	{"CORE", unix.RLIMIT_CORE}, {"RSS", unix.RLIMIT_RSS}, {"NPROC", unix.RLIMIT_NPROC}, {"NOFILE", unix.RLIMIT_NOFILE},
	{"MEMLOCK", unix.RLIMIT_MEMLOCK}, {"AS", unix.RLIMIT_AS},
}

func everyLimit() (limits []int32) {
	for _, limit := range limitNames {
		limits = append(limits, limit.value)
	}
	return limits
}

func parseLimits(value string) (limits []int32, _ error) {
	switch strings.ToUpper(value) {
	case "", "ALL":
		return everyLimit(), nil
	case "NONE":
		return nil, nil
	}
	for _, name := range format.SplitList(value) {
		limit, err := oneOf(limitNames...)(strings.TrimPrefix(name, "RLIMIT_"))
		if err != nil {
			m := failf("--propagate=%s is not valid.", value).hintf("%v", err)
			m.Refusal = m.Refusal.After("Bad rlimit name: " + name)
			return nil, m
		}
		limits = append(limits, limit)
	}
	return limits, nil
}

// LimitsIn reads the limits that Slurm's sbatch passes on in a job's environment.
func LimitsIn(environment jobenv.Env) (limits []*api.ResourceLimit) {
	for _, limit := range limitNames {
		value, _ := environment.Get("SLURM_RLIMIT_" + limit.text)
		// A letter in front says that --propagate asked for it.
		if soft, err := strconv.ParseUint(strings.TrimPrefix(value, "U"), 10, 64); err == nil {
			limits = append(limits, &api.ResourceLimit{Resource: limit.value, Soft: soft})
		}
	}
	return limits
}
