package options

import (
	"errors"
	"slices"
	"strings"
	"syscall"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
)

// resourceOptions fill in api.Resources: the hardware that a job or step needs.
//
//nolint:lll // a table
func resourceOptions() []*option {
	return []*option{
		opt(all, "-N --nodes=MIN[-MAX]", "number of nodes, or a choice such as 2,4,8 or 1-9:2", setNodes).in("SLURM_NNODES SLURM_JOB_NUM_NODES"),
		opt(all, "-n --ntasks=N", "number of tasks",
			count(func(p *Part) *uint32 { return &p.Spec.Resources.Tasks })).in("SLURM_NPROCS SLURM_NTASKS"),
		opt(all, "-c --cpus-per-task=N", "CPUs for each task",
			count(func(p *Part) *uint32 { return &p.Spec.Resources.CpusPerTask })).in("SLURM_CPUS_PER_TASK SRUN_CPUS_PER_TASK"),
		opt(all, "--ntasks-per-node=N --tasks-per-node", "tasks on each node",
			count(func(p *Part) *uint32 { return &p.Spec.Resources.TasksPerNode })).in("SLURM_NTASKS_PER_NODE"),
		opt(all, "--ntasks-per-socket=N", "most tasks on a socket",
			count(func(p *Part) *uint32 { return &p.Spec.Resources.TasksPerSocket })).in("SLURM_NTASKS_PER_SOCKET"),
		opt(all, "--ntasks-per-core=N", "most tasks on a core",
			count(func(p *Part) *uint32 { return &p.Spec.Resources.TasksPerCore })).in("SLURM_NTASKS_PER_CORE"),
		opt(all, "--ntasks-per-gpu=N --ntasks-per-tres", "tasks for each GPU",
			count(func(p *Part) *uint32 { return &p.Spec.Resources.TasksPerGpu })).in("SLURM_NTASKS_PER_TRES SLURM_NTASKS_PER_GPU"),
		opt(all, "--sockets-per-node=N", "use nodes with at least N sockets",
			count(func(p *Part) *uint32 { return &p.Spec.Resources.SocketsPerNode })),
		opt(all, "--cores-per-socket=N", "use nodes with at least N cores on a socket",
			count(func(p *Part) *uint32 { return &p.Spec.Resources.CoresPerSocket })),
		opt(all, "--threads-per-core=N", "threads to use on each core",
			count(func(p *Part) *uint32 { return &p.Spec.Resources.ThreadsPerCore })).in("*_THREADS_PER_CORE"),
		opt(all, "-B --extra-node-info=S[:C[:T]]", "the last three options together", setNodeInfo),
		opt(all, "--hint=TYPE", "nomultithread, multithread, compute_bound or memory_bound", setHint).in("SLURM_HINT *_HINT").outOfAllocation("SLURM_HINT"),
		opt(all, "--mincpus=N", "fewest CPUs on each node", count(func(p *Part) *uint32 { return &p.Spec.Resources.MinCpusPerNode })),
		opt(all, "--mem=SIZE", "memory on each node, such as 4G; 0 is all of it", memory(api.MemoryBasis_MEMORY_PER_NODE)).in("*_MEM_PER_NODE").forLaterParts(),
		opt(all, "--mem-per-cpu=SIZE", "memory for each CPU", memory(api.MemoryBasis_MEMORY_PER_CPU)).in("*_MEM_PER_CPU"),
		opt(all, "--mem-per-gpu=SIZE", "memory for each GPU", memory(api.MemoryBasis_MEMORY_PER_GPU)).in("*_MEM_PER_GPU"),
		opt(all, "--tmp=SIZE", "least temporary disk on each node",
			store(units.ParseMemory, func(p *Part) *int64 { return &p.Spec.Resources.TmpDiskMib })),
		opt(all, "--gres=NAME[:TYPE][:N]", "generic resources on each node, such as gpu:2", setGenericResources).in("*_GRES SLURM_STEP_GRES"),
		opt(all, "-G --gpus=[TYPE:]N", "GPUs in all, or part of one, as in 0.25", gpus("gpus", api.GresBasis_GRES_PER_JOB)).in("*_GPUS").out("SLURM_GPUS"),
		opt(all, "--gpus-per-node=[TYPE:]N", "GPUs on each node",
			gpus("gpus-per-node", api.GresBasis_GRES_PER_NODE)).in("*_GPUS_PER_NODE").out("SLURM_GPUS_PER_NODE"),
		opt(all, "--gpus-per-socket=[TYPE:]N", "GPUs on each socket",
			gpus("gpus-per-socket", api.GresBasis_GRES_PER_SOCKET)).in("*_GPUS_PER_SOCKET").out("SLURM_GPUS_PER_SOCKET"),
		opt(all, "--gpus-per-task=[TYPE:]N", "GPUs for each task",
			gpus("gpus-per-task", api.GresBasis_GRES_PER_TASK)).in("*_GPUS_PER_TASK").out("SLURM_GPUS_PER_TASK"),
		opt(all, "--gpu-mem=SIZE", "share GPUs, with so much of the memory of each", setGPUMemory),
		opt(all, "--cpus-per-gpu=N", "CPUs for each GPU",
			count(func(p *Part) *uint32 { return &p.Spec.Resources.CpusPerGpu })).in("*_CPUS_PER_GPU"),
		opt(all, "--tres-per-task=LIST", "such as cpu=4,gres/gpu=1", setTresPerTask).in("*_TRES_PER_TASK").out("SLURM_TRES_PER_TASK"),
		opt(all, "--gres-flags=LIST", "enforce-binding: use only CPUs that are beside the GPUs", setGresFlags).in("*_GRES_FLAGS"),
		opt(all, "-L --licenses=NAME[:N]", "licenses to hold", setLicenses),
		opt(all, "--exclusive[=user|topo]", "share the nodes with no other job or user, or the blocks with no other job", setExclusive).in("*_EXCLUSIVE"),
		opt(all, "-s --oversubscribe", "share CPUs with other jobs, where the partition allows it",
			always(api.Sharing_SHARING_OVERSUBSCRIBE, func(p *Part) *api.Sharing { return &p.Spec.Resources.Sharing })),
		opt(all, "-S --core-spec=N", "take whole nodes, and leave N cores of each to the system", setCoreSpec).in("*_CORE_SPEC"),
		opt(all, "--thread-spec=N", "the same for N threads",
			store(natural, func(p *Part) *uint32 { return &p.Spec.Resources.ThreadSpec })).in("*_THREAD_SPEC"),
		opt(all, "-O --overcommit", "allow more tasks than CPUs", flag(func(p *Part) *bool { return &p.Spec.Resources.Overcommit })).in("*_OVERCOMMIT"),
		opt(all, "-w --nodelist=HOSTS", "nodes to include, or a file that lists them", func(p *Part, value string) error {
			p.Spec.Resources.Nodes, p.nodeFile = value, ""
			return nil
		}),
		opt(all, "-F --nodefile=FILE", "file that lists the nodes to include", text(func(p *Part) *string { return &p.nodeFile })),
		opt(all, "-x --exclude=HOSTS", "nodes to leave out", text(func(p *Part) *string { return &p.Spec.Resources.ExcludedNodes })).forLaterParts(),
		opt(all, "-C --constraint=FEATURES", "features that the nodes must have",
			text(func(p *Part) *string { return &p.Spec.Resources.Constraint })).in("*_CONSTRAINT"),
		opt(all, "--prefer=FEATURES", "features to try first", text(func(p *Part) *string { return &p.Spec.Resources.Prefer })),
		opt(Sbatch, "--batch=FEATURES", "features of the node that is to run the script",
			text(func(p *Part) *string { return &p.Spec.Resources.BatchFeatures })).in("SBATCH_BATCH"),
		opt(all, "--contiguous", "use consecutive nodes", flag(func(p *Part) *bool { return &p.Spec.Resources.Contiguous })),
		opt(all, "--spread-job", "use as many nodes as possible", flag(func(p *Part) *bool { return &p.Spec.Resources.Spread })).in("*_SPREAD_JOB"),
		opt(all, "--use-min-nodes", "prefer the low end of a range of nodes",
			flag(func(p *Part) *bool { return &p.Spec.Resources.UseMinNodes })).in("*_USE_MIN_NODES"),
		opt(all, "--switches=N[@TIME]", "most leaf switches, and how long to wait for that", setSwitches).in("*_REQ_SWITCH *_WAIT4SWITCH"),
		opt(all, "--segment=N", "take nodes in groups of N, each within one block",
			store(natural, func(p *Part) *uint32 { return &p.Spec.Resources.Segment })).in("*_SEGMENT_SIZE"),
		opt(all, "--spread-segments", "put no two segments in one base block", flag(func(p *Part) *bool { return &p.Spec.Resources.SpreadSegments })),
		opt(all, "--consolidate-segments", "put all the segments in one larger block",
			flag(func(p *Part) *bool { return &p.Spec.Resources.ConsolidateSegments })),
		opt(all, "-m --distribution=METHOD", "block, cyclic, plane=N or arbitrary; then :SOCKETS:CORES",
			setDistribution).in("SBATCH_DISTRIBUTION SLURM_DISTRIBUTION"),
	}
}

// queueOptions say where and when a job waits, and who pays.
//
//nolint:lll // a table
func queueOptions() []*option {
	requeue := func(p *Part) *api.Choice { return &p.Spec.Queueing.Requeue }
	return []*option{
		opt(all, "-J --job-name=NAME", "name of the job", text(func(p *Part) *string { return &p.Spec.Name })).in("SBATCH_JOB_NAME SLURM_JOB_NAME").forLaterParts(),
		opt(all, "-p --partition=NAMES", "partitions to run in", func(p *Part, value string) error {
			p.Spec.Queueing.Partitions = format.SplitList(value)
			return nil
		}).in("*_PARTITION"),
		opt(all, "-t --time=TIME", "time limit: minutes, H:M:S or D-H:M:S",
			store(units.ParseLimit, func(p *Part) *int64 { return &p.Spec.Queueing.TimeLimit })).in("*_TIMELIMIT").forLaterParts(),
		opt(all, "--time-min=TIME", "lowest limit to accept for an earlier start",
			store(units.ParseLimit, func(p *Part) *int64 { return &p.Spec.Queueing.TimeMin })).forLaterParts(),
		opt(all, "-A --account=NAME", "account to charge", text(func(p *Part) *string { return &p.Spec.Queueing.Account })).in("*_ACCOUNT").forLaterParts(),
		opt(all, "-q --qos=NAME", "quality of service", text(func(p *Part) *string { return &p.Spec.Queueing.Qos })).in("*_QOS").forLaterParts(),
		opt(all, "--reservation=NAME", "reservation to run in",
			text(func(p *Part) *string { return &p.Spec.Queueing.Reservation })).in("*_RESERVATION").forLaterParts(),
		opt(Sbatch, "-a --array=INDEXES", "run once for each index, such as 1-100%4", func(p *Part, value string) error {
			p.Spec.Array = value
			return nil
		}).in("SBATCH_ARRAY_INX"),
		opt(all, "-d --dependency=LIST", "wait for other jobs, such as afterok:7",
			text(func(p *Part) *string { return &p.Spec.Dependency })).in("SLURM_DEPENDENCY").out("SLURM_JOB_DEPENDENCY").forLaterParts(),
		opt(Sbatch, "--kill-on-invalid-dep=yes|no", "cancel the job if its dependency cannot be met",
			store(yesOrNo, func(p *Part) *api.Choice { return &p.Spec.Queueing.KillOnInvalidDependency })).forLaterParts(),
		opt(all, "-b --begin=TIME", "start no sooner than this", moment(func(p *Part) *int64 { return &p.Spec.Queueing.Begin })).forLaterParts(),
		opt(all, "--deadline=TIME", "drop the job if it cannot end by then",
			moment(func(p *Part) *int64 { return &p.Spec.Queueing.Deadline })).forLaterParts(),
		opt(all, "-H --hold", "wait for `scontrol release`", flag(func(p *Part) *bool { return &p.Spec.Hold })).forLaterParts(),
		opt(all, "--nice[=N]", "lower the priority by N, or 100", setNice).forLaterParts(),
		opt(all, "--priority=N", "fix the priority (operators only)", store(priority, func(p *Part) *uint32 { return &p.Spec.Queueing.Priority })).forLaterParts(),
		opt(Sbatch, "--requeue[=expedite]", "run again after a node fails or a preemption", func(p *Part, value string) error {
			p.Spec.Queueing.Expedite = strings.EqualFold(value, "expedite")
			if value != "" && !p.Spec.Queueing.Expedite && !strings.EqualFold(value, "yes") && value != "1" {
				return errors.New("its only value is expedite")
			}
			*requeue(p) = api.Choice_YES
			return nil
		}).in("SBATCH_REQUEUE").forLaterParts(),
		opt(Sbatch, "--no-requeue", "never run again", always(api.Choice_NO, requeue)).in("SBATCH_NO_REQUEUE").forLaterParts(),
		opt(Sbatch, "--retries=N", "run again up to N times after a failure, on other nodes",
			store(natural, func(p *Part) *uint32 { return &p.Spec.Queueing.Retries })).forLaterParts(),
		opt(Sbatch, "--requeue-at-limit=N", "warn the job and requeue it at its time limit, up to N times",
			store(natural, func(p *Part) *uint32 { return &p.Spec.Queueing.LimitRequeues })).forLaterParts(),
		opt(Sbatch, "--notify=COMMAND", "run a shell command when the job has ended, with the news as its input",
			text(func(p *Part) *string { return &p.Spec.Program.Notify })),
		opt(all, "--spare-nodes=N", "hold N more nodes, to replace those that fail",
			store(natural, func(p *Part) *uint32 { return &p.Spec.Resources.SpareNodes })),
		opt(all, "--mem-update=MARGIN@DELAY", "after DELAY, lower the memory to what is in use and MARGIN percent", setMemoryUpdate),
		opt(all, "-k --no-kill[=off]", "go on when a node other than the first fails",
			store(onUnlessOff, func(p *Part) *bool { return &p.Spec.Queueing.NoKill })).in("*_NO_KILL").forLaterParts(),
		opt(all, "--signal=[B:]SIGNAL[@SECONDS]", "warn the steps, or with B: the script, before the limit", setWarning).in("*_SIGNAL").forLaterParts(),
		opt(all, "--mail-type=EVENTS", "send mail at BEGIN, END, FAIL, ALL and so on", addMailEvents),
		opt(all, "--mail-user=ADDRESS", "where to send it", text(func(p *Part) *string { return &p.Spec.Queueing.MailUser })).forLaterParts(),
		opt(all, "--comment=TEXT", "text to keep with the job", text(func(p *Part) *string { return &p.Spec.Queueing.Comment })).forLaterParts(),
		opt(all, "--extra=TEXT", "more text to keep", text(func(p *Part) *string { return &p.Spec.Queueing.Extra })).forLaterParts(),
		opt(all, "--wckey=KEY", "workload key", text(func(p *Part) *string { return &p.Spec.Queueing.Wckey })).in("*_WCKEY").forLaterParts(),
		opt(all, "-M --clusters=NAME --cluster", "this cluster's name, or all",
			text(func(p *Part) *string { return &p.Spec.Queueing.Cluster })).in("SLURM_CLUSTERS *_CLUSTERS").forLaterParts(),
	}
}

// programOptions say how the script or command is started.
//
//nolint:lll // a table
func programOptions() []*option {
	type mode = word[api.Choice]
	return []*option{
		opt(all, "-D --chdir=FOLDER", "working directory",
			text(func(p *Part) *string { return &p.Spec.Program.WorkDir })).in("SLURM_WORKING_DIR SLURM_REMOTE_CWD").forLaterParts(),
		opt(Sbatch|Srun, "-o --output=FILE", "standard output; %j is the job id, %x its name",
			stream(func(p *Part) *string { return &p.Spec.Program.Stdout })).in("SBATCH_OUTPUT SLURM_STDOUTMODE SRUN_OUTPUT").forLaterParts(),
		opt(Sbatch|Srun, "-e --error=FILE", "standard error, if apart from the output",
			stream(func(p *Part) *string { return &p.Spec.Program.Stderr })).in("SBATCH_ERROR SLURM_STDERRMODE SRUN_ERROR").forLaterParts(),
		opt(Sbatch|Srun, "-i --input=FILE", "standard input",
			stream(func(p *Part) *string { return &p.Spec.Program.Stdin })).in("SBATCH_INPUT SLURM_STDINMODE SRUN_INPUT").forLaterParts(),
		opt(Sbatch|Srun, "--open-mode=append|truncate", "what to do with output files that exist",
			store(oneOf(mode{"append", api.Choice_YES}, mode{"truncate", api.Choice_NO}, mode{"a", api.Choice_YES}, mode{"t", api.Choice_NO}),
				func(p *Part) *api.Choice { return &p.Spec.Program.Append })).in("*_OPEN_MODE").forLaterParts(),
		opt(Sbatch|Srun, "--export=ALL|NONE|NAME[=VALUE],...", "variables to pass on",
			store(parseExport, func(p *Part) *export { return &p.export })).in("SBATCH_EXPORT SLURM_EXPORT_ENV SRUN_EXPORT_ENV").forLaterParts(),
		opt(Sbatch, "--export-file=FILE|FD", "variables to pass on, separated by NUL bytes", text(func(p *Part) *string { return &p.exportFile })),
		opt(Sbatch, "--get-user-env[=MODE]", "start from the login environment", func(p *Part, value string) error {
			p.loginEnvironment = true
			if strings.Trim(value, "0123456789sSlL") != "" {
				return errors.New("it takes no value, or a timeout followed by S or L")
			}
			return nil
		}).in("SBATCH_GET_USER_ENV"),
		opt(Sbatch|Srun, "--propagate[=LIMITS]", "resource limits to pass on, such as STACK or NONE",
			store(parseLimits, func(p *Part) *[]int32 { return &p.Propagate })).forLaterParts(),
		opt(all, "--uid=USER", "", func(p *Part, value string) error {
			if !p.request.input.Submitter.IsUser(value) {
				return errors.New("a job runs as the user who submits it; use sudo -u to submit as another")
			}
			return nil
		}),
		opt(all, "--gid=GROUP", "", func(p *Part, value string) error {
			if !p.request.input.Submitter.IsGroup(value) {
				return errors.New("a job runs with the group that submits it; use sg or newgrp to change it")
			}
			return nil
		}),
	}
}

// stream makes the setter of a file name, for which sbatch takes "none" as /dev/null.
func stream(field func(*Part) *string) setter {
	return func(p *Part, value string) error {
		if p.request.tool == Sbatch && strings.EqualFold(value, "none") {
			value = "/dev/null"
		}
		*field(p) = value
		return nil
	}
}

// commandOptions concern the command itself, and do not reach the controller.
//
//nolint:lll // a table
func commandOptions() []*option {
	bell := func(p *Part) *bool { return &p.Bell }
	return []*option{
		opt(Sbatch, "--wrap=COMMAND", "run a shell command in place of a script", text(func(p *Part) *string { return &p.Wrap })),
		opt(Sbatch, "-W --wait", "wait for the job, and exit with its status", flag(func(p *Part) *bool { return &p.Wait })).in("SBATCH_WAIT"),
		opt(Sbatch, "--parsable", "print only the job id", flag(func(p *Part) *bool { return &p.Parsable })),
		opt(Sbatch, "--ignore-pbs", "skip #PBS and #BSUB lines", flag(func(p *Part) *bool { return &p.IgnorePBS })).in("SBATCH_IGNORE_PBS"),
		opt(Sbatch|Srun, "--test-only", "say when the job would start, and submit nothing", flag(func(p *Part) *bool { return &p.TestOnly })),
		opt(Srun|Salloc, "-I --immediate[=SECONDS]", "give up if the resources are not free by then", setImmediate).in("*_IMMEDIATE"),
		opt(Salloc, "--no-shell", "exit at once, and leave the allocation for `srun --jobid`", flag(func(p *Part) *bool { return &p.NoShell })),
		opt(Salloc, "-K --kill-command[=SIGNAL]", "signal the command if the allocation is revoked", func(p *Part, value string) (err error) {
			p.KillCommand = syscall.SIGTERM
			if value != "" {
				p.KillCommand, err = units.ParseSignal(value)
			}
			return err
		}).in("SALLOC_KILL_CMD"),
		opt(Salloc, "--bell", "ring the terminal's bell when the job starts", flag(bell)).in("SALLOC_BELL"),
		opt(Salloc, "--no-bell", "do not ring it", always(false, bell)).in("SALLOC_NO_BELL"),
		opt(Srun|Salloc, "--x11[=NODES]", "let the job open windows on your display", func(p *Part, value string) error {
			if !slices.Contains([]string{"", "all", "first", "last", "batch"}, value) {
				return errors.New("it takes all, first or last; each opens the display on every node")
			}
			p.X11 = true
			if display, _ := p.request.input.Environment.Get("DISPLAY"); display == "" {
				return misusef("No DISPLAY variable set, cannot setup x11 forwarding.").hintf("log in with ssh -X")
			}
			return nil
		}),
		opt(all, "-Q --quiet", "print no progress messages", flag(func(p *Part) *bool { return &p.Quiet })),
		opt(all, "-v --verbose", "list the options in force", flag(func(p *Part) *bool { return &p.Verbose })).in("*_DEBUG"),
		// A job starts only on nodes that are up, and its steps are always managed on its first node.
		opt(Sbatch|Salloc, "--wait-all-nodes=0|1", "", func(_ *Part, value string) error {
			_, err := oneOf(word[bool]{"0", false}, word[bool]{"1", true})(value)
			return err
		}).in("*_WAIT_ALL_NODES"),
		opt(all, "--stepmgr", "", alreadySo),
	}
}
