package options

import "strings"

func noted(tools Tool, form, reason string) *option {
	o := opt(tools, form, "", nil)
	o.Absent = reason
	return o
}

func refused(tools Tool, form, reason string) *option {
	o := noted(tools, form, reason)
	o.Refused = true
	return o
}

// refusedIf refuses some values of an option that otherwise gets a note.
func refusedIf(asks func(value string) bool, reason string, o *option) *option {
	o.refusal = func(value string) string {
		if asks(value) {
			return reason
		}
		return ""
	}
	return o
}

func asksForIMEX(network string) bool { return strings.Contains(strings.ToLower(network), "channel") }

// absentOptions are those of Slurm's that Sluice does not honour. One is refused
// if the job would do the wrong thing without it; the rest get a note.
func absentOptions() []*option {
	const (
		buffers    = "there are no burst buffers"
		containers = "a container is given by --container-image or --container alone"
		frequency  = "clock frequencies are left as the node has them"
		reboots    = "nodes are not rebooted for jobs"
		profiles   = "no profiles are gathered; see sstat and seff"
		copying    = "--bcast copies the program alone, as it is"
	)
	return []*option{
		noted(all, "--acctg-freq=LIST", "each node chooses how often it measures").in("*_ACCTG_FREQ"),
		noted(Srun, "--accel-bind=LIST", "use --gpu-bind"),
		refused(all, "--bb=SPEC", buffers).in("*_BURST_BUFFER"),
		refused(all, "--bbf=FILE", buffers),
		noted(Srun, "--bcast-exclude=PATHS", copying).in("SLURM_BCAST_EXCLUDE"),
		noted(Srun, "--compress[=TYPE]", copying).in("SLURM_COMPRESS"),
		noted(Srun, "--send-libs[=yes|no]", copying).in("SLURM_SEND_LIBS"),
		refused(all, "--cluster-constraint=FEATURES", "there is no federation of clusters"),
		refused(Srun, "--debugger-test", "there is no interface for parallel debuggers; attach one to the pids of `sluice ps`"),
		refused(all, "--container-id=ID", containers).in("SBATCH_CONTAINER_ID SALLOC_CONTAINER_ID SRUN_CONTAINER_ID"),
		refused(all, "--container-type=TYPE", containers),
		refused(all, "--container-save=PATH", "use --container-name to keep a container's files on its node"),
		noted(all, "--container-entrypoint-log", "an entrypoint always prints to the task's output"),
		noted(all, "--cpu-freq=SPEC", frequency).in("SLURM_CPU_FREQ_REQ"),
		noted(all, "--gpu-freq=SPEC", frequency).in("*_GPU_FREQ"),
		noted(all, "--power=FLAGS", "power is not managed").in("*_POWER"),
		noted(all, "--delay-boot=MINUTES", reboots).in("*_DELAY_BOOT"),
		noted(all, "--reboot", reboots),
		noted(Salloc, "--get-user-env[=MODE]", "salloc passes on its own environment"),
		refused(Srun, "--ignore-signals=LIST", "srun passes signals on; ignore them in the program"),
		refused(all, "--mcs-label=LABEL", "there are no MCS labels; see --exclusive=user"),
		noted(Srun, "--msg-timeout=SECONDS", "srun retries by itself"),
		refusedIf(asksForIMEX, "there are no IMEX channels",
			noted(all, "--network=SPEC", "the interconnect is not configured for jobs").in("*_NETWORK")),
		refusedIf(func(value string) bool { return !strings.EqualFold(value, "none") }, profiles,
			noted(all, "--profile=TYPES", profiles).in("*_PROFILE")),
		refused(Srun, "-Z --no-allocate", "every task runs in an allocation"),
		refused(all, "--resources=LIST", "there are no hierarchical resources; see --licenses"),
		noted(all, "--resv-ports[=N]", "no ports are reserved, and MPI needs none").in("SLURM_RESV_PORTS"),
		noted(Srun, "--slurmd-debug=LEVEL", "there is no slurmd"),
		noted(Srun, "-T --threads=N", "srun talks to one node, which fans out").in("SLURM_THREADS"),
		refused(Srun, "--wait-for-children", "a task ends with its first process, and its children are then killed; use `wait`"),
	}
}
