package importer

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
)

// This file turns sacct's lines into records, from which our sacct prints the same lines.

// runFields are the fields of sacct that are read.
const runFields = `JobID JobIDRaw JobName User UID Group GID Account Partition QOS Reservation WCKey State ExitCode
	DerivedExitCode Reason Flags Priority Submit Eligible Start End Suspended TimelimitRaw NodeList AllocTRES ReqTRES Constraints
	Exclusive Comment AdminComment SystemComment Extra WorkDir SubmitLine StdIn StdOut StdErr
	NTasks Layout UserCPU SystemCPU MaxRSS MaxRSSNode MaxRSSTask TRESUsageInTot TRESUsageOutTot
	MaxDiskRead MaxDiskReadNode MaxDiskReadTask MaxDiskWrite MaxDiskWriteNode MaxDiskWriteTask`

func runIn(r row) (*api.JobRun, error) {
	j := &api.Job{
		Id: uint32(r.number("JobIDRaw")), Name: r.text("JobName"), Kind: api.JobKind_INTERACTIVE,
		Owner: &api.Owner{Uid: uint32(r.number("UID")), Gid: uint32(r.number("GID")), User: r.text("User"),
			Group: r.text("Group")},
		Queueing: &api.Queueing{
			Partitions: format.SplitList(r.text("Partition")), Account: r.text("Account"), Qos: r.text("QOS"),
			Reservation: r.text("Reservation"), Wckey: r.text("WCKey"), Comment: r.text("Comment"),
			AdminComment: r.text("AdminComment"), Extra: r.text("Extra"),
		},
		Program: &api.Program{
			WorkDir: r.text("WorkDir"), SubmitLine: r.text("SubmitLine"),
			Stdin: r.text("StdIn"), Stdout: r.text("StdOut"), Stderr: r.text("StdErr"),
		},
		Reason: strings.TrimPrefix(r.text("Reason"), "None"), Cause: r.text("SystemComment"),
		Priority:   uint32(r.number("Priority")),
		SubmitTime: r.number("Submit"), EligibleTime: r.number("Eligible"), EndTime: r.number("End"),
		SuspendedFor: micros(r.text("Suspended")) / 1e6, TimeLimit: 60 * r.number("TimelimitRaw"),
		Exit: exitIn(r.text("ExitCode")), DerivedExit: exitIn(r.text("DerivedExitCode")),
	}
	if r.text("TimelimitRaw") == "UNLIMITED" {
		j.TimeLimit = units.Unlimited
	}
	if command, _, _ := strings.Cut(j.Program.SubmitLine, " "); strings.HasSuffix(command, "sbatch") {
		j.Kind = api.JobKind_BATCH // for one that never ran; otherwise its batch step says so
	}
	j.Queueing.TimeLimit = j.TimeLimit
	j.State, j.CancelledBy = stateIn(r.text("State"))
	j.Resources, j.Queueing.BillingThousandths = requestIn(amountsIn(r.text("ReqTRES")))
	j.Resources.Constraint = r.text("Constraints")
	j.Resources.Sharing = exclusiveKinds[r.text("Exclusive")]
	err := placeInFamily(j, r.text("JobID"))
	if held := amountsIn(r.text("AllocTRES")); len(held) > 0 && r.number("Start") > 0 && err == nil {
		j.StartTime = r.number("Start")
		j.Allocation, err = allocationIn(r, held)
	}
	if err != nil {
		return nil, fault.Hintf(unreadable, "sacct's line for job %s: %v", r.text("JobID"), err)
	}
	return &api.JobRun{Job: j}, nil
}

var exclusiveKinds = map[string]api.Sharing{
	"NODE": api.Sharing_SHARING_EXCLUSIVE, "USER": api.Sharing_SHARING_EXCLUSIVE_USER, "TOPO": api.Sharing_SHARING_EXCLUSIVE_TOPO,
}

// placeInFamily reads an id such as 7_3, 7_[1-9%2] or 7+1.
func placeInFamily(j *api.Job, label string) error {
	if leader, offset, isPart := strings.Cut(label, "+"); isPart {
		j.Component = &api.Component{LeaderId: uint32(amountIn(leader)), Offset: uint32(amountIn(offset))}
	}
	array, text, isArray := strings.Cut(label, "_")
	if !isArray {
		return nil
	}
	tasks, maxRunning, err := job.ParseArray(strings.Trim(text, "[]"))
	if err != nil {
		return err
	}
	whole := &api.ArrayPart{
		JobId: uint32(amountIn(array)), MaxRunning: maxRunning,
		First: tasks[0].First, Last: tasks[len(tasks)-1].Last, Step: 1, Count: uint32(tasks.Count()),
	}
	if j.Array = job.WithTask(whole, tasks[0].First); text[0] == '[' {
		j.Array = job.WithTasks(whole, tasks)
	}
	return nil
}

// stateIn reads a state such as "CANCELLED by 1000". A job that another cluster of a federation took counts as cancelled.
func stateIn(text string) (_ api.JobState, cancelledBy *uint32) {
	name, uid, named := strings.Cut(text, " by ")
	if named {
		cancelledBy = new(uint32(amountIn(uid)))
	}
	if state, known := job.ParseState(name); known {
		return state, cancelledBy
	}
	return api.JobState_CANCELLED, nil
}

func exitIn(text string) *api.Exit {
	code, signal, _ := strings.Cut(text, ":")
	return &api.Exit{Code: uint32(amountIn(code)), Signal: uint32(amountIn(signal))}
}

// amountIn reads a number, which may end in a letter for a power of 1024. It is 0 for anything else.
func amountIn(text string) int64 {
	number := strings.TrimRight(text, "KMGTP")
	n, _ := strconv.ParseFloat(number, 64)
	if letter := text[len(number):]; letter != "" {
		n *= math.Pow(1024, float64(1+strings.Index("KMGTP", letter)))
	}
	if !(n >= 0 && n < 1<<62) { // as Slurm's "no value" is not
		return 0
	}
	return int64(n)
}

// amountsIn reads a list such as cpu=2,mem=4G. Memory is in bytes.
func amountsIn(list string) (amounts job.Tres) {
	for item := range strings.SplitSeq(list, ",") {
		if name, amount, found := strings.Cut(item, "="); found {
			amounts.Add(name, amountIn(amount))
		}
	}
	return amounts
}

// micros reads a duration of the form [DD-][HH:]MM:SS[.mmm].
func micros(text string) int64 {
	days, clock, hasDays := strings.Cut(text, "-")
	if !hasDays {
		days, clock = "", text
	}
	var seconds float64
	for part := range strings.SplitSeq(clock, ":") {
		n, _ := strconv.ParseFloat(part, 64)
		seconds = 60*seconds + n
	}
	return amountIn(days)*24*3600*1e6 + int64(math.Round(seconds*1e6))
}

// requestIn returns a request that comes to some amounts, and its billing.
func requestIn(amounts job.Tres) (r *api.Resources, billingThousandths *int64) {
	nodes, cpus, memory := max(1, amounts.Get(job.TresNode)), max(1, amounts.Get(job.TresCPU)), amounts.Get(job.TresMemory)>>20
	r = &api.Resources{MinNodes: uint32(nodes), Tasks: uint32(cpus)}
	switch {
	case memory == 0:
	case memory%nodes != 0 && memory%cpus == 0:
		r.MemoryBasis, r.MemoryMib = api.MemoryBasis_MEMORY_PER_CPU, memory/cpus
	default:
		r.MemoryBasis, r.MemoryMib = api.MemoryBasis_MEMORY_PER_NODE, max(1, memory/nodes)
	}
	for _, g := range gresIn(amounts) {
		r.Gres = append(r.Gres, &api.GresRequest{Name: g.Name, Type: g.Type, Count: g.Count, Basis: api.GresBasis_GRES_PER_JOB})
	}
	for _, a := range amounts {
		if name, isLicense := strings.CutPrefix(a.Name, "license/"); isLicense {
			r.Licenses = append(r.Licenses, &api.Count{Name: name, Count: uint64(a.Count)})
		}
	}
	return r, new(1000 * amounts.Get(job.TresBilling))
}

// gresIn picks out the generic resources. Slurm counts one of a known type twice: under its name, and under its type.
func gresIn(amounts job.Tres) (list []*api.GresShare) {
	typed := map[string]uint64{}
	for _, a := range amounts {
		if full, isGres := strings.CutPrefix(a.Name, "gres/"); isGres {
			name, kind, _ := strings.Cut(full, ":")
			list = append(list, &api.GresShare{Name: name, Type: kind, Count: uint64(a.Count)})
			typed[name] += format.Either(kind == "", 0, uint64(a.Count))
		}
	}
	return slices.DeleteFunc(list, func(g *api.GresShare) bool {
		if g.Type == "" {
			g.Count -= min(g.Count, typed[g.Name])
		}
		return g.Count == 0
	})
}

// allocationIn deals what a run held evenly over its nodes, as Slurm's history has only the totals.
func allocationIn(r row, held job.Tres) (*api.Allocation, error) {
	nodes, err := hostlist.Expand(r.text("NodeList"))
	a := &api.Allocation{
		Partition: r.text("Partition"), Nodes: r.text("NodeList"), Billing: uint64(held.Get(job.TresBilling)),
		Backfilled: strings.Contains(r.text("Flags"), "SchedBackfill"), Sharing: exclusiveKinds[r.text("Exclusive")],
	}
	gres := gresIn(held)
	for i, name := range nodes {
		part := func(total int64) int64 { return (total + int64(len(nodes)-1-i)) / int64(len(nodes)) }
		cpus := part(held.Get(job.TresCPU))
		if cpus > math.MaxUint16 { // a damaged record has 4294967294, and a share has a bit for each
			cpus = 0
		}
		share := &api.Share{
			Node: name, Cpus: bitset.Range(0, int(cpus)), UsableCpus: uint32(cpus),
			MemoryMib: part(held.Get(job.TresMemory) >> 20),
		}
		for _, g := range gres {
			if count := part(int64(g.Count)); count > 0 {
				share.Gres = append(share.Gres, &api.GresShare{Name: g.Name, Type: g.Type, Count: uint64(count)})
			}
		}
		a.Shares = append(a.Shares, share)
	}
	return a, err
}

var layouts = map[string]api.DistributionMethod{
	"Cyclic": api.DistributionMethod_DISTRIBUTE_CYCLIC, "Plane": api.DistributionMethod_DISTRIBUTE_PLANE,
	"Arbitrary": api.DistributionMethod_DISTRIBUTE_ARBITRARY,
}

// addStep adds the step whose id ends in label, such as "batch", "0" or, for a part of a heterogeneous step, "0+1".
func addStep(run *api.JobRun, label string, r row) {
	label, _, _ = strings.Cut(label, "+")
	id, _ := job.ParseStep(label)
	held := amountsIn(r.text("AllocTRES"))
	step := &api.Step{
		Id: id, Name: r.text("JobName"), Nodes: r.text("NodeList"), Tasks: uint32(r.number("NTasks")),
		NodeCount: uint32(held.Get(job.TresNode)), Cpus: uint32(held.Get(job.TresCPU)), MemoryMib: held.Get(job.TresMemory) >> 20,
		Gres: gresIn(held), StartTime: r.number("Start"), EndTime: cmp.Or(r.number("End"), run.Job.EndTime),
		Exit: exitIn(r.text("ExitCode")), SubmitLine: r.text("SubmitLine"), Usage: usageOfStep(r),
	}
	if step.State, step.CancelledBy = stateIn(r.text("State")); step.State == api.JobState_RUNNING {
		step.State = run.Job.State // its end never reached the database
	}
	if method, known := layouts[r.text("Layout")]; known {
		step.Distribution = &api.Distribution{Nodes: method}
	}
	if id == job.BatchStep {
		run.Job.Kind = api.JobKind_BATCH
	}
	// Here the parts of a heterogeneous step in one job are one step.
	if last := len(run.Steps) - 1; last >= 0 && run.Steps[last].Id == id {
		mergeSteps(run.Steps[last], step)
	} else {
		run.Steps = append(run.Steps, step)
	}
}

func mergeSteps(step, part *api.Step) {
	nodes, _ := hostlist.Expand(step.Nodes + "," + part.Nodes) // their job's list has been read
	hostlist.Sort(nodes)
	nodes = slices.Compact(nodes)
	step.Nodes, step.NodeCount = hostlist.Fold(nodes), uint32(len(nodes))
	step.Tasks, step.Cpus, step.MemoryMib = step.Tasks+part.Tasks, step.Cpus+part.Cpus, step.MemoryMib+part.MemoryMib
	step.Gres, step.Exit, step.EndTime = append(step.Gres, part.Gres...), job.Worse(step.Exit, part.Exit),
		max(step.EndTime, part.EndTime)
	job.AddUsage(step.Usage, part.Usage)
}

func usageOfStep(r row) *api.Usage {
	in, out := amountsIn(r.text("TRESUsageInTot")), amountsIn(r.text("TRESUsageOutTot"))
	largest := func(field string) *api.TaskAmount {
		if r.text(field) == "" {
			return nil
		}
		return &api.TaskAmount{Bytes: amountIn(r.text(field)), Node: r.text(field + "Node"),
			Task: uint32(r.number(field + "Task"))}
	}
	return &api.Usage{
		UserMicros: micros(r.text("UserCPU")), SystemMicros: micros(r.text("SystemCPU")),
		MaxRss: amountIn(r.text("MaxRSS")), MaxRssNode: r.text("MaxRSSNode"), MaxRssTask: uint32(r.number("MaxRSSTask")),
		PeakMemory: in.Get(job.TresMemory), ReadBytes: in.Get("fs/disk"), WrittenBytes: out.Get("fs/disk"),
		MajorFaults: in.Get("pages"),
		MaxRead:     largest("MaxDiskRead"), MaxWritten: largest("MaxDiskWrite"),
	}
}
