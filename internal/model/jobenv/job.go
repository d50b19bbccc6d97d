package jobenv

import (
	"cmp"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/step"
)

// DefaultPath is the PATH of a job or a hook that has no other.
const DefaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// Version is the variable by which a job of Sluice's can be told from one of Slurm's.
const Version = "SLUICE_VERSION"

// Cluster is how a job finds the cluster that it runs on.
type Cluster struct {
	Name string
	// Home is the state folder, and Bin a folder of links to our commands. Either may be empty.
	Home, Bin string
}

func (c Cluster) variables(inherited Env) (e Env) {
	e.setIfGiven(c.Name, "SLURM_CLUSTER_NAME")
	e.setIfGiven(c.Home, "SLUICE_HOME")
	e.set(api.Version, Version)
	path, _ := inherited.Get("PATH")
	if c.Bin != "" && !slices.Contains(strings.Split(path, ":"), c.Bin) {
		// First, or a Slurm that is also installed would answer.
		e.set(c.Bin+":"+cmp.Or(path, DefaultPath), "PATH")
	}
	return e
}

// The variables that describe an allocation, by prefix. A job that is submitted from inside another must not inherit them.
var allocationPrefixes = [...]string{
	"SLURM_ARRAY_", "SLURM_CPUS_", "SLURM_DIST", "SLURM_GPUS", "SLURM_HET_", "SLURM_JOB", "SLURM_MEM_PER_", "SLURM_NNODES",
	"SLURM_NODELIST", "SLURM_NPROCS", "SLURM_NTASKS", "SLURM_OVERCOMMIT",
	"SLURM_PACK_", "SLURM_RESTART_COUNT", "SLURM_TASKS_PER_NODE",
	"SLURM_OOM_KILL_STEP", "SLURM_THREADS_PER_CORE", "SLURM_TRES_", "SLUICE_SCRIPT_PATH", "SLUICE_RESUME_COUNT",
}

// The same for a step or a task.
var stepPrefixes = [...]string{
	"SLURMD_NODENAME", "SLURM_CPUS_ON_NODE", "SLURM_CPU_BIND_", "SLURM_MEM_BIND_TYPE", "SLURM_MEM_BIND_LIST",
	"SLURM_GPUS_ON_NODE", "SLURM_GTIDS", "SLURM_LOCALID",
	"SLURM_NODEID", "SLURM_PROCID", "SLURM_PTY_", "SLURM_STEP", "SLURM_TASK_PID", "SLURM_TOPOLOGY_", "SLURM_UMASK",
}

func hasPrefix(name string, prefixes []string) bool {
	begins := func(prefix string) bool { return strings.HasPrefix(name, prefix) }
	return begins("SLU") && slices.ContainsFunc(prefixes, begins) // the first test spares most variables the search
}

// withoutOuterJob drops the variables of the job from inside which this one was submitted. If it was submitted outside any,
// such variables are the user's own settings for srun, and stay.
func withoutOuterJob(env Env) Env {
	if _, inJob := env.Get("SLURM_JOB_ID"); !inJob {
		return env
	}
	return outsideStep(env).Without(func(name string) bool { return hasPrefix(name, allocationPrefixes[:]) })
}

func outsideStep(env Env) Env {
	_, bound := env.Get("SLURM_CPU_BIND_TYPE")
	return env.Without(func(name string) bool { return hasPrefix(name, stepPrefixes[:]) || bound && name == "SLURM_CPU_BIND" })
}

// ForShell returns the environment of salloc's command. jobs is the job, or the parts of a heterogeneous one.
func ForShell(env []string, jobs []*api.Job, c Cluster) []string {
	e := slices.Concat(c.variables(env), allocation(jobs[0], jobs, true))
	if choice := jobs[0].Program.GetOomKillStep(); choice != api.Choice_UNSTATED {
		e = append(e, OOMKillStep(choice == api.Choice_YES)...)
	}
	return withoutOuterJob(env).With(asTyped(e, env))
}

// allocation is what a script or, with ofShell, salloc's command is told: all that srun needs to start the job's tasks.
func allocation(j *api.Job, components []*api.Job, ofShell bool) (e Env) {
	describe := func(part *api.Job) Env {
		part = job.WithoutSpares(part)
		e := slices.Concat(identity(part), size(part), requestOfJob(part.Resources, ofShell))
		e.setIfGiven(job.GPUBinding(part.Resources), "SLURM_TRES_BIND")
		return e
	}
	if len(components) <= 1 {
		return describe(j)
	}
	// A script runs in the first part, and the command in none.
	if ofShell {
		e.set(number(j.Id), "SLURM_JOB_ID")
	} else {
		e = describe(j)
	}
	e.set(number(len(components)), "SLURM_HET_SIZE", "SLURM_PACK_SIZE")
	for i, part := range components {
		e = append(e, OfPart(describe(part), i)...)
	}
	return e
}

// OfPart names variables as those of one part of a heterogeneous job, under both of Slurm's suffixes.
func OfPart(variables Env, part int) (e Env) {
	for _, entry := range variables {
		name, value, _ := strings.Cut(entry, "=")
		e.set(value, name+"_HET_GROUP_"+number(part), name+"_PACK_GROUP_"+number(part))
	}
	return e
}

func identity(j *api.Job) Env {
	e := make(Env, 0, 32)
	e.set(number(j.Id), "SLURM_JOB_ID", "SLURM_JOBID")
	e.set(job.SLUID(j), "SLURM_JOB_SLUID")
	e.set(j.Name, "SLURM_JOB_NAME")
	e.set(j.Allocation.GetNodes(), "SLURM_JOB_NODELIST", "SLURM_NODELIST")
	e.set(j.Allocation.GetPartition(), "SLURM_JOB_PARTITION")
	e.setIfGiven(j.Queueing.GetAccount(), "SLURM_JOB_ACCOUNT")
	e.setIfGiven(j.Queueing.GetQos(), "SLURM_JOB_QOS")
	e.setIfGiven(job.ListedReservations(j), "SLURM_JOB_RESERVATION")
	e.setIfGiven(j.Program.GetSubmitDir(), "SLURM_SUBMIT_DIR")
	e.setIfGiven(j.Program.GetSubmitHost(), "SLURM_SUBMIT_HOST")
	e.setIfGiven(number(j.Run), "SLURM_RESTART_COUNT")
	e.set(number(j.StartTime), "SLURM_JOB_START_TIME")
	// Slurm gives a job with no limit a year.
	e.set(number(cmp.Or(job.Due(j), j.StartTime+365*24*3600)), "SLURM_JOB_END_TIME")
	var cpus []int
	for _, share := range j.Allocation.GetShares() {
		cpus = append(cpus, cmp.Or(int(share.UsableCpus), job.CPUs(share)))
	}
	e.set(repeats(cpus), "SLURM_JOB_CPUS_PER_NODE")
	e.set(number(len(cpus)), "SLURM_JOB_NUM_NODES")
	e.setIfGiven(number(j.Resources.GetSegment()), "SLURM_JOB_SEGMENT_SIZE")
	if a := j.Array; a != nil {
		e.set(number(a.JobId), "SLURM_ARRAY_JOB_ID")
		e.set(number(a.TaskId), "SLURM_ARRAY_TASK_ID")
		e.set(number(a.First), "SLURM_ARRAY_TASK_MIN")
		e.set(number(a.Last), "SLURM_ARRAY_TASK_MAX")
		e.set(number(max(1, a.Step)), "SLURM_ARRAY_TASK_STEP")
		e.set(number(a.Count), "SLURM_ARRAY_TASK_COUNT")
	}
	return e
}

func size(j *api.Job) (e Env) {
	counts, tasks := step.TasksPerNode(j), 0
	for _, n := range counts {
		tasks += n
	}
	e.set(number(len(counts)), "SLURM_NNODES")
	e.set(repeats(counts), "SLURM_TASKS_PER_NODE")
	if step.StatesTasks(j.Resources) {
		e.set(number(tasks), "SLURM_NTASKS", "SLURM_NPROCS")
	}
	return e
}

var memoryNames = [...]string{
	api.MemoryBasis_MEMORY_PER_NODE: "SLURM_MEM_PER_NODE", api.MemoryBasis_MEMORY_PER_CPU: "SLURM_MEM_PER_CPU",
	api.MemoryBasis_MEMORY_PER_GPU: "SLURM_MEM_PER_GPU",
}

var gpuNames = [...]string{
	api.GresBasis_GRES_PER_JOB: "SLURM_GPUS", api.GresBasis_GRES_PER_TASK: "SLURM_GPUS_PER_TASK",
	api.GresBasis_GRES_PER_SOCKET: "SLURM_GPUS_PER_SOCKET",
}

// requestOfJob is request without the site's defaults for each GPU. A step that inherited those would hold only so much.
// Unlike a batch script, salloc's command is not told of any default memory.
func requestOfJob(r *api.Resources, ofShell bool) Env {
	asked := &api.Resources{}
	if r.GetStated() == nil || asked.UnmarshalVT(r.Stated) != nil {
		return request(r)
	}
	byDefault := asked.MemoryBasis == api.MemoryBasis_MEMORY_UNSTATED && asked.MemoryMib == 0
	return request(r).Without(func(name string) bool {
		return name == "SLURM_CPUS_PER_GPU" && asked.CpusPerGpu == 0 ||
			byDefault && (name == "SLURM_MEM_PER_GPU" || ofShell && strings.HasPrefix(name, "SLURM_MEM_PER_"))
	})
}

// request repeats the options that were given.
func request(r *api.Resources) (e Env) {
	if r == nil {
		return nil
	}
	e.setIfGiven(number(r.CpusPerTask), "SLURM_CPUS_PER_TASK")
	e.setIfGiven(number(r.CpusPerGpu), "SLURM_CPUS_PER_GPU")
	e.setIfGiven(number(r.TasksPerNode), "SLURM_NTASKS_PER_NODE")
	e.setIfGiven(number(r.TasksPerSocket), "SLURM_NTASKS_PER_SOCKET")
	e.setIfGiven(number(r.TasksPerCore), "SLURM_NTASKS_PER_CORE")
	e.setIfGiven(number(r.TasksPerGpu), "SLURM_NTASKS_PER_GPU")
	e.setIfGiven(number(r.ThreadsPerCore), "SLURM_THREADS_PER_CORE")
	e.setIfGiven(distribution(r.Distribution), "SLURM_DISTRIBUTION")
	e.setIfGiven(number(r.Distribution.GetPlaneSize()), "SLURM_DIST_PLANESIZE")
	if r.Overcommit {
		e.set("1", "SLURM_OVERCOMMIT")
	}
	if name := word(memoryNames[:], r.MemoryBasis); name != "" {
		e.setIfGiven(number(r.MemoryMib), name)
	}
	var perTask []string
	if r.CpusPerTask > 0 {
		perTask = append(perTask, "cpu="+number(r.CpusPerTask))
	}
	for _, g := range r.Gres {
		if name := word(gpuNames[:], g.Basis); name != "" && g.Name == job.GPU {
			e.set(strings.TrimPrefix(g.Type+":", ":")+job.CountText(g), name)
		}
		if g.Basis == api.GresBasis_GRES_PER_TASK {
			perTask = append(perTask, "gres/"+strings.TrimSuffix(g.Name+":"+g.Type, ":")+"="+job.CountText(g))
		}
	}
	e.setIfGiven(strings.Join(perTask, ","), "SLURM_TRES_PER_TASK")
	return e
}

// word looks up an enum that may have come from a newer peer.
func word[E ~int32](words []string, value E) string {
	if value < 0 || int(value) >= len(words) {
		return ""
	}
	return words[value]
}

var methods = [...]string{"*", "block", "cyclic", "fcyclic", "plane", "arbitrary"}

func distribution(d *api.Distribution) string {
	if d == nil {
		return ""
	}
	nodes := cmp.Or(d.Nodes, api.DistributionMethod_DISTRIBUTE_BLOCK)
	text := word(methods[:], nodes) + ":" + word(methods[:], d.Sockets) + ":" + word(methods[:], d.Cores)
	return strings.TrimRight(text, ":*") + word([]string{api.Choice_YES: ",pack", api.Choice_NO: ",nopack"}, d.Pack)
}

// ForHook returns the whole environment of a Prolog, an Epilog or, if j is nil, a health check.
func ForHook(c Cluster, j *api.Job, node string, gpus Env, context string) []string {
	e := Env{"PATH=" + DefaultPath}
	e.set(node, "SLURMD_NODENAME")
	e.set(context, "SLURM_SCRIPT_CONTEXT")
	if j != nil {
		e = slices.Concat(e, identity(j), onNodes(j))
		e.set(j.Program.GetWorkDir(), "SLURM_JOB_WORK_DIR")
		e.set(number(j.Owner.GetUid()), "SLURM_UID")
		e.setIfGiven(j.Queueing.GetComment(), "SLURM_JOB_COMMENT")
		e.setIfGiven(j.Queueing.GetExtra(), "SLURM_JOB_EXTRA")
		e = append(e, gpus...)
	}
	return e.With(c.variables(e))
}

// onNodes is what a job's processes are told where it runs, and salloc's command is not.
func onNodes(j *api.Job) (e Env) {
	e.set(j.Owner.GetUser(), "SLURM_JOB_USER")
	e.set(number(j.Owner.GetUid()), "SLURM_JOB_UID")
	e.set(number(j.Owner.GetGid()), "SLURM_JOB_GID")
	e.setIfGiven(job.LicensesText(j.Resources.GetLicenses()), "SLURM_JOB_LICENSES")
	return e
}
