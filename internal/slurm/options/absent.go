package options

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

// absentOptions are those of Slurm's that Sluice does not honour. One is refused
// if the job would do the wrong thing without it; the rest get a note.
func absentOptions() []*option {
	const (
		buffers    = "there are no burst buffers"
		containers = "a container is given by --container-image or --container alone"
		frequency  = "clock frequencies are left as the node has them"
		reboots    = "nodes are not rebooted for jobs"
		copying    = "--bcast copies the program alone, as it is"
	)
	return []*option{
		noted(all, "--acctg-freq=LIST", "usage is measured exactly, not sampled").in("*_ACCTG_FREQ"),
		noted(Srun, "--accel-bind=LIST", "use --gpu-bind"),
		refused(Srun, "--async", "run srun in the background, or use `sluice farm`"),
		refused(all, "--bb=SPEC", buffers).in("*_BURST_BUFFER"),
		refused(all, "--bbf=FILE", buffers),
		noted(Srun, "--bcast-exclude=PATHS", copying).in("SLURM_BCAST_EXCLUDE"),
		noted(Srun, "--compress[=TYPE]", copying).in("SLURM_COMPRESS"),
		noted(Srun, "--send-libs[=yes|no]", copying).in("SLURM_SEND_LIBS"),
		noted(all, "--cluster-constraint=FEATURES", "there is no federation of clusters"),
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
		noted(all, "--mcs-label=LABEL", "there are no security labels; see --exclusive=user"),
		noted(all, "--mem-bind=TYPE --mem_bind", "the kernel takes memory from near the CPUs that a task is bound to").
			in("*_MEM_BIND"),
		noted(Srun, "--msg-timeout=SECONDS", "srun retries by itself"),
		noted(all, "--network=SPEC", "the interconnect is not configured for jobs").in("*_NETWORK"),
		refused(Srun, "-Z --no-allocate", "every task runs in an allocation"),
		noted(all, "--oom-kill-step[=0|1]", "the kernel ends the processes that it chooses").in("SLURM_OOM_KILL_STEP"),
		noted(all, "--profile=TYPES", "no profiles are gathered; see sstat and seff").in("*_PROFILE"),
		refused(all, "--resources=LIST", "there are no hierarchical resources; see --licenses"),
		noted(all, "--resv-ports[=N]", "no ports are reserved, and MPI needs none").in("SLURM_RESV_PORTS"),
		noted(Srun, "--slurmd-debug=LEVEL", "there is no slurmd"),
		noted(Srun, "-T --threads=N", "srun talks to one node, which fans out").in("SLURM_THREADS"),
		noted(Srun, "--wait-for-children", "a task ends when its first process does"),
	}
}
