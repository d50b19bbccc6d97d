package outer

import (
	"cmp"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A Share is what an outer job has of one machine. A count of 0 is all that this process can use.
type Share struct {
	Node            string
	CPUs, MemoryMiB int
	// NoGPUs says that it has none, whatever this process could open.
	NoGPUs bool
}

func number(name string) int {
	n, _ := strconv.Atoi(os.Getenv(name)) // one that is absent is 0
	return max(0, n)
}

// SlurmShare is that of the step that this process is a task of.
func SlurmShare() Share {
	s := Share{Node: os.Getenv("SLURMD_NODENAME"), CPUs: number("SLURM_CPUS_ON_NODE")}
	gpus := number("SLURM_GPUS_ON_NODE")
	s.MemoryMiB = cmp.Or(number("SLURM_MEM_PER_NODE"), s.CPUs*number("SLURM_MEM_PER_CPU"), gpus*number("SLURM_MEM_PER_GPU"))
	s.NoGPUs = gpus == 0 && os.Getenv("SLURM_STEP_GPUS") == ""
	return s
}

// InStep reports whether this process is a task that srun has started, and not a job's script or shell.
func InStep() bool {
	const firstSpecial = 0xfffffff0
	id, err := strconv.ParseUint(os.Getenv("SLURM_STEP_ID"), 10, 32)
	return err == nil && id < firstSpecial
}

// shaping begin the variables by which a job's options would divide a node among a step's tasks.
var shaping = []string{
	"SLURM_NTASKS", "SLURM_NPROCS=", "SLURM_CPUS_PER_", "SRUN_CPUS_PER_TASK=", "SLURM_TRES_PER_TASK=", "SLURM_TRES_BIND=",
	"SLURM_GPUS_PER_TASK=", "SLURM_GPU_BIND=", "SLURM_CPU_BIND", "SLURM_DIST", "SLURM_EXPORT_ENV=", "SLURM_ARBITRARY_NODELIST=",
}

// WholeNodes returns the options and the environment of an srun that starts one task on each node of this process's job,
// with all that the job has there.
func WholeNodes() (options, environment []string) {
	nodes := cmp.Or(os.Getenv("SLURM_JOB_NUM_NODES"), "1")
	// A node that fails or leaves must not take the others with it.
	options = []string{
		"--nodes=" + nodes, "--ntasks=" + nodes, "--ntasks-per-node=1", "--whole", "--overlap", "--cpu-bind=none", "--mpi=none",
		"--no-kill", "--kill-on-bad-exit=0", "--wait=0", "--input=none", "--job-name=pilot",
	}
	return options, slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return slices.ContainsFunc(shaping, func(prefix string) bool { return strings.HasPrefix(entry, prefix) })
	})
}

// PBS is what this process's job has, if it is one of PBS or Torque: its shares, first that of this machine, and its end.
// The end is the zero time if the job does not say.
func PBS() (id string, shares []Share, end time.Time, err error) {
	id, path := os.Getenv("PBS_JOBID"), os.Getenv("PBS_NODEFILE")
	if path == "" {
		return "", nil, time.Time{}, nil
	}
	data, err := os.ReadFile(path)
	// The file names a machine once for each process that it is to have, and each of those may have several CPUs.
	each, at := max(1, number("NCPUS")), map[string]int{}
	for name := range strings.FieldsSeq(string(data)) {
		if _, seen := at[name]; !seen {
			at[name], shares = len(shares), append(shares, Share{Node: name})
		}
		shares[at[name]].CPUs += each
	}
	if limit := number("PBS_WALLTIME"); limit > 0 {
		end = time.Now().Add(time.Duration(limit) * time.Second)
	}
	return id, shares, end, err
}
