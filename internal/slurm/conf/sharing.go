package conf

import (
	"fmt"
	"strings"

	"github.com/sluice-hpc/sluice/api"
)

const (
	// usualJobsPerCPU is for OverSubscribe=YES or FORCE with no number.
	usualJobsPerCPU = 4
	maxJobsPerCPU   = 1<<15 - 1
)

// overSubscribe is a partition's NO, YES[:N], FORCE[:N], or EXCLUSIVE, which is the older form of Exclusive=NODE.
func overSubscribe(p *api.Partition) value {
	set := func(text string) error {
		name, number, counted := strings.Cut(text, ":")
		mode, jobs := "", uint32(usualJobsPerCPU)
		modes := []option[string]{{"NO", "no"}, {"YES", "yes"}, {"FORCE", "force"}, {"EXCLUSIVE", "exclusive"}}
		if err := oneOf(&mode, modes).set(name); err != nil {
			return err
		}
		if mode == "no" || mode == "exclusive" {
			jobs = 0
		} else if counted {
			if err := between(&jobs, 1, maxJobsPerCPU).set(number); err != nil {
				return err
			}
		}
		if mode == "yes" && jobs == 1 {
			jobs = 0
		}
		p.Exclusive, p.ForceSharing, p.JobsPerCpu = mode == "exclusive", mode == "force", jobs
		return nil
	}
	return value{set, func() string {
		switch {
		case p.Exclusive:
			return "EXCLUSIVE"
		case p.ForceSharing:
			return fmt.Sprintf("FORCE:%d", p.JobsPerCpu)
		case p.JobsPerCpu > 0:
			return fmt.Sprintf("YES:%d", p.JobsPerCpu)
		}
		return "NO"
	}}
}

// exclusive is a partition's NO, NODE, USER or TOPO.
func exclusive(p *api.Partition) value {
	var kind string
	switch {
	case p.ExclusiveTopo:
		kind = "topo"
	case p.Exclusive:
		kind = "node"
	case p.ExclusiveUser:
		kind = "user"
	}
	v := oneOf(&kind, []option[string]{{"NO", ""}, {"NODE", "node"}, {"USER", "user"}, {"TOPO", "topo"}})
	return v.then(func() {
		p.Exclusive, p.ExclusiveUser, p.ExclusiveTopo = kind == "node", kind == "user", kind == "topo"
	})
}
