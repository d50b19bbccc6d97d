package options

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/jobspec"
	"github.com/sluice-hpc/sluice/internal/model/step"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// Launch holds the options that srun itself acts on.
type Launch struct {
	Terminal, DisableStatus, QuitOnInterrupt, Traffic, Async bool
	Prolog, Epilog                                           string
}

//nolint:lll // a table
func stepOptions() []*option {
	return []*option{
		opt(Srun, "--jobid=ID", "run in that job's allocation", setJobID).in("SLURM_JOBID SLURM_JOB_ID"),
		opt(Srun, "--het-group=LIST --pack-group", "parts of a heterogeneous job to run in", alreadySo),
		opt(Srun, "--exact", "hold only the CPUs that the tasks need", flag(func(p *Part) *bool { return &p.Step.Exact })).in("SLURM_EXACT"),
		opt(Srun, "--whole", "hold all the job's CPUs on the step's nodes", flag(func(p *Part) *bool { return &p.Step.Whole })).in("SLURM_WHOLE"),
		opt(Srun, "--overlap", "share resources with other steps", flag(func(p *Part) *bool { return &p.Step.Overlap })).in("SLURM_OVERLAP"),
		opt(Srun, "-r --relative=N", "start at the job's Nth node", store(natural, func(p *Part) *uint32 { return &p.Step.Relative })),
		opt(Srun, "--cpu-bind=TYPE --cpu_bind", "cores, threads, sockets, none, map_cpu:LIST or mask_cpu:LIST",
			store(cpuBinding, func(p *Part) *string { return &p.Step.CpuBind })).in("SLURM_CPU_BIND"),
		opt(all, "--mem-bind=TYPE --mem_bind", "local, rank, none, map_mem:LIST or mask_mem:LIST; also prefer", setMemBind).in("*_MEM_BIND"),
		opt(all, "--oom-kill-step[=0|1]", "end a whole step when a process of it runs out of memory",
			store(zeroOrOne, func(p *Part) *api.Choice { return &p.Spec.Program.OomKillStep })).in("SLURM_OOMKILLSTEP SLURM_OOM_KILL_STEP").forLaterParts(),
		opt(Srun, "--async", "queue the step in its job and return at once; see swait", flag(func(p *Part) *bool { return &p.Async })),
		opt(Srun, "--parsable", "with --async, print only the step's id", flag(func(p *Part) *bool { return &p.Parsable })),
		opt(all, "--gpu-bind=TYPE", "closest, single:N, per_task:N, none, map_gpu:LIST or mask_gpu:LIST",
			store(gpuBinding, func(p *Part) *string { return &p.Spec.Resources.GpuBind })).in("*_GPU_BIND"),
		opt(all, "--tres-bind=gres/gpu:TYPE", "", func(p *Part, value string) (err error) {
			binding, found := strings.CutPrefix(value, "gres/gpu:")
			if !found {
				return errors.New("only gres/gpu can be bound")
			}
			p.Spec.Resources.GpuBind, err = gpuBinding(binding)
			return err
		}).in("*_TRES_BIND"),
		opt(Srun, "-l --label", "begin each line with its task's number", flag(func(p *Part) *bool { return &p.Step.Label })).in("SLURM_LABELIO").forLaterParts(),
		opt(Srun, "-u --unbuffered", "pass on output as soon as it is written",
			flag(func(p *Part) *bool { return &p.Step.Unbuffered })).in("SLURM_UNBUFFEREDIO").forLaterParts(),
		opt(Srun, "--pty[=FD]", "give task 0 a terminal", func(p *Part, value string) error {
			p.Terminal = true
			if value != "" && value != "0" {
				return errors.New("the terminal must be on standard input")
			}
			return nil
		}),
		opt(Srun, "--multi-prog", "the command is a file that names a program for each task", flag(func(p *Part) *bool { return &p.multiProgram })),
		opt(Srun, "--mpi=TYPE", "not needed: PMIx and PMI are always offered, unless this is none", setMPI).in("SLURM_MPI_TYPE").forLaterParts(),
		opt(Srun, "--bcast[=PATH]", "copy the program to the nodes first", alreadySo).in("SLURM_BCAST"),
		opt(Srun, "--traffic", "count the messages between MPI ranks; see `sluice traffic`", flag(func(p *Part) *bool { return &p.Traffic })),
		opt(Srun, "-K --kill-on-bad-exit[=0|1]", "end the step when a task fails",
			store(toggle, func(p *Part) *api.Choice { return &p.Step.KillOnBadExit })).in("SLURM_KILL_BAD_EXIT").forLaterParts(),
		opt(Srun, "--auto-resume[=0|1]", "when a node fails, replace it and start the step again",
			store(onUnlessOff, func(p *Part) *bool { return &p.Step.AutoResume })).forLaterParts(),
		opt(Srun, "-W --wait=SECONDS", "end the step this long after its first task ends", func(p *Part, value string) error {
			n, err := natural(value)
			p.Step.Wait = int64(n)
			if n == 0 {
				p.Step.Wait = units.Unlimited
			}
			return err
		}).in("SLURM_WAIT").forLaterParts(),
		opt(Srun, "-E --preserve-env", "keep SLURM_NNODES and SLURM_NTASKS as they are", flag(func(p *Part) *bool { return &p.Step.PreserveEnv })),
		opt(Srun, "--external-launcher", "start a launcher's daemons, holding no resources",
			always(hostpb.StepKind_STEP_LAUNCHER, func(p *Part) *hostpb.StepKind { return &p.Step.Kind })).in("SLURM_EXTERNAL_LAUNCHER"),
		opt(Srun, "--interactive", "", always(hostpb.StepKind_STEP_INTERACTIVE, func(p *Part) *hostpb.StepKind { return &p.Step.Kind })),
		opt(Srun, "--task-prolog=PROGRAM", "run before each task", text(func(p *Part) *string { return &p.Step.TaskProlog })).in("SLURM_TASK_PROLOG").forLaterParts(),
		opt(Srun, "--task-epilog=PROGRAM", "run after each task", text(func(p *Part) *string { return &p.Step.TaskEpilog })).in("SLURM_TASK_EPILOG").forLaterParts(),
		opt(Srun, "--prolog=PROGRAM", "run here before the step", text(func(p *Part) *string { return &p.Prolog })).in("SLURM_PROLOG"),
		opt(Srun, "--epilog=PROGRAM", "run here after the step", text(func(p *Part) *string { return &p.Epilog })).in("SLURM_EPILOG"),
		opt(Srun, "-X --disable-status", "pass Ctrl-C straight to the tasks", flag(func(p *Part) *bool { return &p.DisableStatus })).in("SLURM_DISABLE_STATUS"),
		opt(Srun, "--quit-on-interrupt", "end the step at the first Ctrl-C", flag(func(p *Part) *bool { return &p.QuitOnInterrupt })),
	}
}

func setJobID(p *Part, value string) error {
	ref, err := job.ParseRef(value)
	if err != nil || ref.Step != nil {
		return fatalf("Bad job/step specified: %s: JobID can not be zero", value).hintf("name a job, such as 1234 or 1234_7")
	}
	p.JobID, p.JobRef = ref.Id, ref
	return nil
}

func zeroOrOne(value string) (api.Choice, error) {
	type w = word[api.Choice]
	return oneOf(w{"", api.Choice_YES}, w{"1", api.Choice_YES}, w{"0", api.Choice_NO})(value)
}

func setMemBind(p *Part, value string) error {
	if value == "help" {
		return Answer("Memory bind options: quiet, verbose, prefer; and none, rank, local, map_mem:LIST or mask_mem:LIST")
	}
	if _, err := step.ParseMemBind(value); err != nil {
		return misusef("%v", err)
	}
	p.Step.MemBind = value
	return nil
}

func cpuBinding(value string) (string, error) {
	if _, err := step.ParseCPUBind(value); err != nil {
		m := fatalf("Failed to parse --cpu-bind= values.")
		m.Refusal = m.Refusal.After(err.Error())
		return "", m
	}
	return value, nil
}

func gpuBinding(value string) (string, error) {
	if _, err := step.ParseGPUBind(value); err != nil {
		return "", misusef("Invalid --gpu-bind argument: %s", value).hintf("%v", err)
	}
	return value, nil
}

func setMPI(p *Part, value string) error {
	p.Step.NoMpi, p.Step.Pmi2 = value == "none", value == "pmi2"
	switch {
	case value == "list":
		return Answer("MPI plugin types are...\n\tnone\n\tpmi2\n\tpmix\nspecific pmix plugin versions available: pmix_v4,pmix_v5")
	case p.Step.NoMpi, p.Step.Pmi2, value == "pmix", strings.HasPrefix(value, "pmix_v"):
		return nil
	}
	return failf("Invalid MPI type '%s', --mpi=list for acceptable types", value)
}

// spreadGroups gives srun one part for each group that --het-group names. In a
// heterogeneous job, a part that names none takes the next.
func (r *Request) spreadGroups() error {
	size, _ := strconv.Atoi(r.variables["SLURM_HET_SIZE"])
	var typed [][]setting
	var operands [][]string
	for i, settings := range r.typed {
		groups := bitset.Of(0)
		if size > 0 && i > 0 {
			groups = bitset.Of(r.groups[len(r.groups)-1] + 1)
		}
		if source, value := (&Part{given: settings}).Given("het-group"); source != Unset {
			var err error
			groups, err = bitset.Parse(strings.Trim(value, "[]"))
			if err != nil || groups.Empty() || groups.Max() >= jobspec.MaxComponents {
				return failf("Invalid --het-group value: %s", value)
			}
		}
		if inJob := r.variables["SLURM_JOB_ID"] != "" && !r.inAnotherJob(); inJob && groups.Max() >= max(size, 1) {
			return failf("Requested het-group offset exceeds highest hetjob index (%d > %d)", groups.Max(), max(size, 1)-1)
		}
		for group := range groups.All() {
			typed, operands, r.groups = append(typed, settings), append(operands, r.operands[i]), append(r.groups, group)
		}
	}
	r.typed, r.operands = typed, operands
	// A part with no command has the next one's.
	for i := len(operands) - 2; i >= 0; i-- {
		if len(operands[i]) == 0 {
			operands[i] = operands[i+1]
		}
	}
	return nil
}

// inAnotherJob reports whether --jobid leads out of the job that srun runs in.
func (r *Request) inAnotherJob() bool {
	source, id := (&Part{given: slices.Concat(r.typed...)}).Given("jobid")
	current := r.variables["SLURM_JOB_ID"]
	return source != Unset && current != "" && id != current
}

// lookup reads an input variable as it applies to one part of the job that the command runs in.
func (r *Request) lookup(name string, group int) (string, bool) {
	value, found := r.variables[name]
	if r.tool != Srun || !OfAllocation(name+"=") || name == "SLURM_JOB_ID" || name == "SLURM_JOBID" {
		return value, found
	}
	if own, ok := r.variables[name+"_HET_GROUP_"+strconv.Itoa(group)]; ok {
		return own, true
	}
	if !found {
		return "", false
	}
	_, ofFirst := r.variables[name+"_HET_GROUP_0"]
	// A step's own binding, as its tasks are told it, means nothing to another step.
	_, ofStep := r.variables[name+"_TYPE"]
	return value, !ofFirst && !ofStep && !r.inAnotherJob()
}

// dropInheritedCounts makes the tasks that a step inherits from its job give way to its own command line.
func (p *Part) dropInheritedCounts(r *api.Resources) {
	if p.sharesJob() {
		// The parts cannot all have all the job's nodes.
		r.UseMinNodes = true
		if p.From("nodes") == Environment {
			r.MinNodes, r.MaxNodes = 0, 0
		}
	}
	inheritsTasks, perNode := p.From("ntasks") == Environment, p.From("ntasks-per-node")
	if inheritsTasks && p.From("ntasks-per-gpu") == CommandLine {
		r.Tasks = 0
	}
	switch most := uint64(r.TasksPerNode) * uint64(r.MaxNodes); {
	case inheritsTasks && perNode == CommandLine && p.From("nodes") == CommandLine:
		r.Tasks = 0
	case r.Distribution.GetPack() == api.Choice_YES && most > 0 && r.Tasks > 0 && p.From("nodes") == Environment:
		p.packTasks(r)
	case most == 0 || uint64(r.Tasks) <= most:
	case inheritsTasks && (perNode == Environment || p.From("nodes") == CommandLine):
		r.Tasks = 0
	default:
		p.request.warnings = append(p.request.warnings, fmt.Sprintf(
			"warning: can't honor --ntasks-per-node set to %d which doesn't match the requested tasks %d "+
				"with the maximum number of requested nodes %d. Ignoring --ntasks-per-node.",
			r.TasksPerNode, r.Tasks, r.MaxNodes))
		r.TasksPerNode = 0
		if inheritsTasks {
			p.request.Notef("the step has the job's %d tasks; give --ntasks or --nodes too for fewer", r.Tasks)
		}
	}
}

// sharesJob reports whether another part of the same srun runs in the same job.
func (p *Part) sharesJob() bool {
	return slices.ContainsFunc(p.request.Parts, func(other *Part) bool { return other != p && other.group == p.group })
}

// packTasks lets a step whose tasks are to be packed have fewer nodes than its job.
func (p *Part) packTasks(r *api.Resources) {
	if r.Tasks <= r.TasksPerNode {
		r.MinNodes, r.MaxNodes = 1, 1
		return
	}
	p.request.warnings = append(p.request.warnings, fmt.Sprintf("warning: can't honor --ntasks-per-node set to %d "+
		"which doesn't match the requested tasks %d and -mpack, which forces min number of nodes to 1", r.TasksPerNode, r.Tasks))
	r.TasksPerNode = 0
}

// jobOnly lists the options that describe an allocation, and mean nothing to a step within one.
var jobOnly = []string{
	"account", "begin", "comment", "constraint", "contiguous", "deadline", "dependency", "hold", "licenses", "mail-type",
	"mail-user", "nice", "partition", "prefer", "priority", "qos", "reservation", "signal", "switches", "time-min", "tmp",
	"wckey", "x11", "spare-nodes", "mem-update",
}

// finishTasks reads the file of --multi-prog, which counts the tasks if no option does.
func (p *Part) finishTasks() error {
	if !p.multiProgram || len(p.Operands) == 0 {
		return nil
	}
	table, err := p.request.input.Submitter.ReadText(p.Operands[0])
	if err != nil {
		return failf("Could not open multi_prog config file %s", p.Operands[0]).hintf("%v", err)
	}
	p.Step.MultiProg = string(table)
	if len(table) == 0 {
		return failf("Configuration file %s is empty", p.Operands[0])
	}
	if r := p.Spec.Resources; !step.StatesTasks(r) {
		r.Tasks = step.ListedTasks(p.Step.MultiProg)
	}
	return nil
}

// finishStep completes the step that srun starts.
func (p *Part) finishStep() (err error) {
	if p.request.tool != Srun {
		return nil
	}
	if len(p.Operands) == 0 && !p.TestOnly {
		return fatalf("No command given to execute.")
	}
	if err := cmp.Or(p.checkPlace(), p.checkRelative(), p.checkAsync()); err != nil {
		return err
	}
	spec := p.Step
	spec.Argv, spec.Resources, spec.Program, spec.Async = p.Operands, p.Resolved, p.Spec.Program, p.Async
	if p.JobID != 0 {
		spec.JobId, spec.TimeLimit = p.JobID+uint32(p.group), max(p.Spec.Queueing.TimeLimit, 0)
		spec.InheritsNodes = p.From("nodes") == Environment
		spec.Exact = spec.Exact || p.Spec.Resources.Sharing == api.Sharing_SHARING_EXCLUSIVE
	}
	p.warnOfLargerTasks()
	if spec.Whole && p.From("cpus-per-task") != Unset {
		p.request.warnings = append(p.request.warnings, "Ignoring --whole since -c/--cpus-per-task used")
		spec.Whole = false
	}
	if p.JobID == 0 || p.From("job-name") == CommandLine {
		spec.Name = p.Spec.Name
	}
	spec.Environment, err = p.Environment()
	return err
}

// warnOfLargerTasks says when a step's tasks have more CPUs than its job was sized for.
func (p *Part) warnOfLargerTasks() {
	text, _ := p.request.lookup("SLURM_CPUS_PER_TASK", p.group)
	ofJob, err := positive(text)
	if own := p.Spec.Resources.CpusPerTask; p.JobID != 0 && err == nil && own > ofJob {
		p.request.warnings = append(p.request.warnings,
			fmt.Sprintf("Job step's --cpus-per-task value exceeds that of job (%d > %d). Job step may never run.", own, ofJob))
	}
}

// checkPlace checks the options that make sense only inside a job, or only outside one.
func (p *Part) checkPlace() error {
	r := p.Spec.Resources
	switch relative := p.From("relative") != Unset; {
	case relative && (r.Nodes != "" || r.ExcludedNodes != ""):
		return failf("-r,--relative not allowed with -w,--nodelist or -x,--exclude.")
	case p.Step.AutoResume && len(p.request.typed) > 1:
		return failf("--auto-resume cannot start a heterogeneous step again")
	case p.JobID == 0 && relative:
		return fatalf("--relative option invalid for job allocation request")
	case p.JobID == 0 && p.From("het-group") != Unset:
		return fatalf("--het-group expected to be used within an HetJob allocation")
	}
	for _, s := range p.given {
		if p.JobID != 0 && !p.TestOnly && s.source == CommandLine && slices.Contains(jobOnly, s.option.Long) {
			p.request.Notef("--%s has no effect on a step inside job %d", s.option.Long, p.JobID)
		}
	}
	return nil
}

// checkRelative refuses a --relative that leaves fewer of the job's nodes than were asked for.
func (p *Part) checkRelative() error {
	size, _ := p.request.lookup("SLURM_JOB_NUM_NODES", p.group)
	allocated, err := positive(size)
	first, nodes := p.Step.Relative, p.Resolved.MinNodes
	if err != nil || first == 0 || nodes == 0 || uint64(first)+uint64(nodes) <= uint64(allocated) {
		return nil //nolint:nilerr // with no size to compare, the keeper decides
	}
	source := "--nodes"
	if p.From("nodes") == Environment {
		source = "SLURM_JOB_NUM_NODES"
	}
	return failf("--relative and %s option incompatible with count of allocated nodes (%d+%d>%d)",
		source, first, nodes, allocated)
}

// checkAsync refuses what needs an srun that stays.
func (p *Part) checkAsync() error {
	switch stdin := p.Spec.Program.Stdin; {
	case !p.Async && p.Parsable:
		return failf("--parsable requires --async.")
	case !p.Async:
	case p.JobID == 0:
		return failf("--async is only valid for steps submitted within an existing job allocation.")
	case p.Terminal:
		return failf("--async and --pty are mutually exclusive.")
	case p.Immediate > 0:
		return failf("--immediate and --async are mutually exclusive.")
	case len(p.request.Parts) > 1:
		return failf("--async cannot start a heterogeneous step").hintf("give each part an srun of its own")
	case p.Epilog != "":
		return failf("--async and --epilog are mutually exclusive.").hintf("use --task-epilog")
	case stdin != "" && !step.NamesFile(stdin):
		return failf("--async cannot pass on srun's own input").hintf("name a file with --input")
	}
	return nil
}
