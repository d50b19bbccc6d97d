package conf

import (
	"fmt"
	"strconv"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
)

// loadCgroup reads cgroup.conf. Unlike Slurm, Sluice constrains all that the file does not say to leave alone.
func (l *loader) loadCgroup() {
	p := &api.CgroupPolicy{}
	var swapStated bool
	keys := []key{
		{"ConstrainCores", negated(&p.UnconstrainedCores)},
		{"ConstrainDevices", negated(&p.UnconstrainedDevices)},
		{"ConstrainRAMSpace", negated(&p.UnconstrainedMemory)},
		{"ConstrainSwapSpace", negated(&p.UnconstrainedSwap).then(func() { swapStated = true })},
		{"AllowedRAMSpace", percentage(&p.MemoryPercent, 1)},
		{"AllowedSwapSpace", percentage(&p.SwapPercent, 0)},
		{"MaxProcesses", between(&p.MaxProcesses, leastProcesses, 1<<22)},
		{"MaxRAMPercent", unsupported("use MemSpecLimit to keep memory from jobs", "100")},
		{"MinRAMSpace", needless("no job is held to less than 20 MiB")},
		{"MaxSwapPercent MemorySwappiness", unsupported("AllowedSwapSpace alone says how much a job may swap", "0")},
		{"CgroupAutomount CgroupMountpoint CgroupPlugin CgroupSlice CgroupReleaseAgentDir CgroupJobIdPaths IgnoreSystemd " +
			"IgnoreSystemdOnFailure SystemdTimeout EnableControllers EnableExtraControllers SignalChildrenProcesses " +
			"TaskAffinity AllowedDevicesFile",
			needless("Sluice finds and arranges its cgroups itself")},
		{"ConstrainKmemSpace AllowedKmemSpace MaxKmemPercent MinKmemSpace", needless(obsolete)},
	}
	for _, ln := range l.readBeside("cgroup.conf") {
		l.apply(keys, ln)
	}
	if p.UnconstrainedMemory && swapStated && !p.UnconstrainedSwap {
		// As in Slurm, that limits memory and swap together, and so memory too.
		p.UnconstrainedMemory, p.MemoryPercent = false, 0
	}
	if proto.Size(p) > 0 {
		l.config.Cgroup = p
	}
}

// leastProcesses leaves room for the threads of a script's helper, of an srun, and of that step's helper.
const leastProcesses = 64

func negated(field *bool) value {
	return value{set: func(text string) error {
		yes, err := parseBool(text)
		*field = err == nil && !yes
		return err
	}}
}

func percentage(field *float64, least float64) value {
	const most = 100_000
	return value{set: func(text string) error {
		n, err := strconv.ParseFloat(text, 64)
		if err != nil || !(n >= least && n <= most) {
			return fmt.Errorf("%+.40q is not a percentage from %g to %d", text, least, most)
		}
		*field = n
		return nil
	}}
}
