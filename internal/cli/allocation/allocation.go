// Package allocation serves the commands that work inside a job: it reads the
// job's shape from the environment, and starts a process on one of its nodes.
package allocation

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/sluice-hpc/sluice/internal/base/hostlist"
)

// Inside reports whether this process belongs to a job.
func Inside() bool { return os.Getenv("SLURM_JOB_ID") != "" }

// Nodes returns the job's nodes, in order.
func Nodes() ([]string, error) {
	nodes, err := hostlist.Expand(os.Getenv("SLURM_JOB_NODELIST"))
	if err != nil || len(nodes) == 0 {
		return nil, errors.Join(errors.New("SLURM_JOB_NODELIST does not name the job's nodes"), err)
	}
	return nodes, nil
}

// CPUs returns the job's CPUs on each of its nodes.
func CPUs(nodes int) ([]int, error) {
	list := os.Getenv("SLURM_JOB_CPUS_PER_NODE")
	var counts []int
	for item := range strings.SplitSeq(list, ",") {
		each, times, repeated := strings.Cut(strings.TrimSuffix(item, ")"), "(x")
		cpus, _ := strconv.Atoi(each)
		repeats := 1
		if repeated {
			repeats, _ = strconv.Atoi(times)
		}
		if cpus > 0 && repeats > 0 && repeats <= nodes {
			counts = append(counts, slices.Repeat([]int{cpus}, repeats)...)
		}
	}
	if len(counts) != nodes {
		return nil, fmt.Errorf("SLURM_JOB_CPUS_PER_NODE is %q, which does not describe %d nodes", list, nodes)
	}
	return counts, nil
}

// Self is the path of this program, which is taken to be the same on every node.
var Self = sync.OnceValue(func() string {
	path, err := os.Executable()
	if err != nil {
		return "sluice"
	}
	return path
})

// OnNode prepares an srun that runs argv as a step of one task, with all of the job's resources on one node.
func OnNode(node, name string, argv ...string) *exec.Cmd {
	cmd := exec.Command(Self(), append([]string{
		"srun", "--job-name=" + name, "--nodes=1", "--ntasks=1", "--nodelist=" + node,
		"--external-launcher", "--cpu-bind=none", "--mpi=none", "--unbuffered", "--export=ALL",
	}, argv...)...)
	cmd.Args[0] = "sluice"
	// These would ask for more tasks, or redirect and label the output.
	unwanted := []string{
		"SLURM_NTASKS_PER_", "SLURM_LABELIO=", "SRUN_INPUT=", "SRUN_OUTPUT=", "SLURM_STDINMODE=", "SLURM_STDOUTMODE=",
	}
	cmd.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return slices.ContainsFunc(unwanted, func(prefix string) bool { return strings.HasPrefix(entry, prefix) })
	})
	cmd.Stderr = os.Stderr
	return cmd
}
