// Package sacctview holds what sacct shows of a job's run and its steps: the fields, and the JSON.
//
// To add a field, add a line to the table of its group in fields.go. ofJob, ofStep and ofBoth say which lines show it.
package sacctview

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/view"
)

type field = format.Field[Row]

// unmeasured lists Slurm's fields that are always empty here, with their widths.
var unmeasured = [...]struct {
	name  string
	width int
}{
	{"AveCPUFreq", 10}, {"AveVMSize", 10}, {"BlockID", 16},
	{"FailedNode", 10}, {"MaxVMSize", 10}, {"MaxVMSizeNode", 14}, {"MaxVMSizeTask", 14},
	{"McsLabel", 12}, {"ReqCPUFreq", 10}, {"ReqCPUFreqGov", 13}, {"ReqCPUFreqMax", 13}, {"ReqCPUFreqMin", 13},
	{"ReservationId", 8},
	{"WCKeyID", 10},
}

// Unmeasured names the layout's fields that Sluice does not record.
func Unmeasured(layout *format.Layout[Row]) (names []string) {
	for _, f := range unmeasured {
		if layout.Shows(f.name) {
			names = append(names, f.name)
		}
	}
	return names
}

// Fields returns every field. They are sorted by name without regard to case, because an abbreviation in --format
// means the first field that it begins, and scripts rely on which that is.
func Fields() format.Fields[Row] {
	all := slices.Concat(identityFields(), requestFields(), timeFields(), usageFields())
	for _, f := range unmeasured {
		all = append(all, ofBoth(f.name, f.width, func(Row) string { return "" }))
	}
	slices.SortFunc(all, func(a, b field) int {
		for i := range min(len(a.Name), len(b.Name)) {
			// Setting the bit of ' ' lowers an ASCII letter, and unlike strings.ToLower allocates nothing.
			if c := cmp.Compare(a.Name[i]|' ', b.Name[i]|' '); c != 0 {
				return c
			}
		}
		return len(a.Name) - len(b.Name)
	})
	return all
}

// ofBoth returns a field that both a job's line and its steps' lines show.
func ofBoth(name string, width int, text func(Row) string) field {
	return format.Sized(name, width, text)
}

// shownIf returns a field that is empty on the lines that fail a test.
func shownIf(shown func(Row) bool, name string, width int, text func(Row) string) field {
	return ofBoth(name, width, func(r Row) string {
		if !shown(r) {
			return ""
		}
		return text(r)
	})
}

func ofJob(name string, width int, text func(Row) string) field {
	return shownIf(func(r Row) bool { return r.Step == nil }, name, width, text)
}

func ofStep(name string, width int, text func(Row) string) field {
	return shownIf(func(r Row) bool { return r.Step != nil }, name, width, text)
}

func identityFields() []field {
	return []field{
		ofBoth("JobID", -12, Row.Label),
		ofBoth("SLUID", 14, func(r Row) string { return job.SLUID(r.Job) }),
		// As in Slurm, it is the SLUID as a number.
		ofBoth("DBIndex", -10, func(r Row) string { return fmt.Sprint(uint64(job.Stamp(r.Job))<<32 | uint64(r.Job.Id)) }),
		ofBoth("OriginalSLUID", 14, func(r Row) string { return job.SLUID(r.Job) }),
		ofBoth("JobIDRaw", -12, func(r Row) string { return format.Int(r.Job.Id) + r.suffix() }),
		ofBoth("JobName", 10, Row.name).Also("Name"),
		ofBoth("Cluster", 10, func(r Row) string { return r.Cluster }),
		ofBoth("Account", 10, func(r Row) string { return r.Job.Queueing.GetAccount() }),
		ofBoth("AssocID", 7, func(r Row) string { return format.Int(r.AssociationId) }),
		ofJob("User", 9, func(r Row) string { return r.Job.Owner.GetUser() }),
		ofJob("UID", 6, func(r Row) string { return format.Int(r.Job.Owner.GetUid()) }),
		ofJob("Group", 9, func(r Row) string { return r.Job.Owner.GetGroup() }),
		ofJob("GID", 6, func(r Row) string { return format.Int(r.Job.Owner.GetGid()) }),
		ofBoth("State", 10, Row.stateText),
		ofBoth("ExitCode", 8, func(r Row) string { return job.ExitText(r.exit()) }),
		ofJob("DerivedExitCode", 15, func(r Row) string { return job.ExitText(r.Job.DerivedExit) }),
		ofJob("Reason", 22, Row.Reason),
		ofJob("SystemComment", 15, func(r Row) string { return r.Job.Cause }),
		ofJob("Flags", 19, Row.Flag),
		ofJob("Restarts", 8, func(r Row) string { return format.Int(r.Job.Run) }),
		ofJob("Priority", 10, func(r Row) string { return format.Int(r.Job.Priority) }),
		ofJob("Partition", 10, func(r Row) string { return strings.Join(job.Partitions(r.Job), ",") }),
		ofBoth("NodeList", 15, Row.nodes),
		ofBoth("AllocCPUS", 10, func(r Row) string { return format.Int(r.cpus()) }),
		ofBoth("NCPUS", 10, func(r Row) string { return format.Int(r.cpus()) }),
		ofBoth("AllocNodes", 10, func(r Row) string { return format.Int(r.Allocated().Get(job.TresNode)) }),
		ofBoth("NNodes", 8, func(r Row) string {
			return format.Int(cmp.Or(r.Allocated().Get(job.TresNode), r.requested().Get(job.TresNode)))
		}),
		ofBoth("AllocTRES", 10, func(r Row) string { return r.tresText(r.Allocated()) }),
		ofStep("NTasks", 8, func(r Row) string { return format.Int(r.Step.Tasks) }),
		ofStep("Layout", 9, Row.layout),
	}
}

func requestFields() []field {
	queueing := func(name string, width int, get func(*api.Queueing) string) field {
		return ofJob(name, width, func(r Row) string { return get(r.Job.Queueing) })
	}
	return []field{
		queueing("QOS", 10, (*api.Queueing).GetQos),
		ofJob("QOSREQ", 10, func(r Row) string { return job.RequestedQOS(r.Job) }),
		ofJob("QOSRAW", 6, func(r Row) string { return format.Int(r.QosId) }),
		ofJob("Reservation", 20, func(r Row) string { return job.Reservation(r.Job) }),
		queueing("ReqReservation", 20, (*api.Queueing).GetReservation),
		queueing("Comment", 14, (*api.Queueing).GetComment),
		queueing("AdminComment", 15, (*api.Queueing).GetAdminComment),
		queueing("Extra", 14, (*api.Queueing).GetExtra),
		queueing("WCKey", 10, (*api.Queueing).GetWckey),
		ofJob("Constraints", 19, func(r Row) string { return r.Job.Resources.GetConstraint() }),
		ofJob("Exclusive", 14, func(r Row) string { return job.Exclusive(r.Job) }),
		ofJob("OverSubscribe", 14, func(r Row) string { return job.OverSubscribe(r.Job) }),
		ofJob("SegmentSize", 11, func(r Row) string { return format.IntOr(r.Job.Resources.GetSegment(), "") }),
		ofJob("Licenses", 10, func(r Row) string { return job.LicensesText(r.Job.Resources.GetLicenses()) }),
		ofBoth("ReqCPUS", 8, func(r Row) string { return format.Int(r.requested().Get(job.TresCPU)) }),
		ofBoth("ReqNodes", 8, func(r Row) string { return format.Int(r.requested().Get(job.TresNode)) }),
		ofJob("ReqMem", 10, func(r Row) string { return r.size(r.requested().Get(job.TresMemory), mebibytes) }),
		ofJob("ReqTRES", 10, func(r Row) string { return r.tresText(r.requested()) }),
		ofBoth("SubmitLine", 20, Row.submitLine),
		ofJob("Container", 19, func(r Row) string { return job.ContainerName(r.Job.Program) }),
		ofJob("WorkDir", 20, func(r Row) string { return r.Job.Program.GetWorkDir() }),
		ofJob("StdIn", 20, func(r Row) string {
			return r.file(cmp.Or(r.Job.Program.GetStdin(), format.Either(r.Job.Kind == api.JobKind_BATCH, view.DevNull, "")))
		}),
		ofJob("StdOut", 20, Row.stdout),
		ofJob("StdErr", 20, func(r Row) string { return r.file(r.Job.Program.GetStderr()) }),
	}
}

func timeFields() []field {
	plannedCPU := func(r Row) int64 { return r.planned() * r.requested().Get(job.TresCPU) }
	return []field{
		ofBoth("Submit", 19, func(r Row) string { return r.Times.Format(r.stepOr(r.Job.SubmitTime)) }),
		ofBoth("Eligible", 19, func(r Row) string { return r.Times.Format(r.stepOr(r.Job.EligibleTime)) }),
		ofBoth("Start", 19, Row.startText),
		ofBoth("End", 19, func(r Row) string { return r.Times.Format(r.end()) }),
		ofBoth("Elapsed", 10, func(r Row) string { return units.Clock(r.elapsed()) }),
		ofBoth("ElapsedRaw", 10, func(r Row) string { return format.Int(r.elapsed()) }),
		ofBoth("CPUTime", 10, func(r Row) string { return units.Clock(r.elapsed() * r.cpus()) }),
		ofBoth("CPUTimeRAW", 10, func(r Row) string { return format.Int(r.elapsed() * r.cpus()) }),
		ofBoth("Suspended", 10, func(r Row) string { return units.Clock(r.suspended()) }),
		ofJob("Planned", 10, func(r Row) string { return units.Clock(r.planned()) }).Also("Reserved"),
		ofJob("PlannedCPU", 10, func(r Row) string { return units.Clock(plannedCPU(r)) }).Also("ResvCPU"),
		ofJob("PlannedCPURAW", 13, func(r Row) string { return format.Int(plannedCPU(r)) }).Also("ResvCPURAW"),
		ofJob("Timelimit", 10, func(r Row) string { return r.timeLimit(units.Clock) }),
		ofJob("TimelimitRaw", 10, func(r Row) string {
			return r.timeLimit(func(s int64) string { return format.Int((s + 59) / 60) })
		}),
		ofBoth("UserCPU", 10, func(r Row) string { user, _ := r.cpuMicros(); return cpuText(user) }),
		ofBoth("SystemCPU", 10, func(r Row) string { _, system := r.cpuMicros(); return cpuText(system) }),
		ofBoth("TotalCPU", 10, func(r Row) string { user, system := r.cpuMicros(); return cpuText(user + system) }),
	}
}

func measured(r Row) bool { return r.Step.GetUsage() != nil }

// usageFields returns the fields for what a step used. Slurm samples every task. Sluice reads a step's totals, and knows
// only the largest of its tasks' memory, reads and writes, so the other maxima and minima are shown only for a step of one task.
func usageFields() (list []field) {
	usage := func(name string, width int, text func(Row, *api.Usage) string) {
		list = append(list, shownIf(measured, name, width, func(r Row) string { return text(r, r.Step.Usage) }))
	}
	extreme := func(name string, width, nodeWidth, taskWidth int, text func(Row, *api.Usage) string) {
		alone := func(r Row) bool { return measured(r) && r.Step.Tasks <= 1 }
		list = append(list, shownIf(alone, name, width, func(r Row) string { return text(r, r.Step.Usage) }),
			shownIf(alone, name+"Node", nodeWidth, func(r Row) string { return replaceValues(text(r, r.Step.Usage), r.nodes()) }),
			shownIf(alone, name+"Task", taskWidth, func(r Row) string { return replaceValues(text(r, r.Step.Usage), "0") }))
	}
	largest := func(name string, placeWidth int, recorded func(*api.Usage) *api.TaskAmount, total func(*api.Usage) int64) {
		of := func(r Row) *api.TaskAmount {
			if most := recorded(r.Step.GetUsage()); most != nil || !measured(r) || r.Step.Tasks > 1 {
				return most
			}
			return &api.TaskAmount{Bytes: total(r.Step.Usage), Node: r.nodes()} // release 0.1.0 kept only the total
		}
		known := func(r Row) bool { return of(r) != nil }
		list = append(list, shownIf(known, name, 12, func(r Row) string { return r.disk(of(r).Bytes) }),
			shownIf(known, name+"Node", placeWidth, func(r Row) string { return of(r).Node }),
			shownIf(known, name+"Task", placeWidth, func(r Row) string { return format.Int(of(r).Task) }))
	}
	cpu := func(r Row, u *api.Usage) string { return units.Clock(r.perTask(u.UserMicros+u.SystemMicros) / 1e6) }
	read := func(r Row, u *api.Usage) string { return r.disk(r.perTask(u.ReadBytes)) }
	written := func(r Row, u *api.Usage) string { return r.disk(r.perTask(u.WrittenBytes)) }
	pages := func(r Row, u *api.Usage) string { return format.Int(r.perTask(u.MajorFaults)) }
	in := func(r Row, u *api.Usage) string { return r.usageIn(u, r.perTask) }
	out := func(r Row, u *api.Usage) string { return "fs/disk=" + format.Int(r.perTask(u.WrittenBytes)) }

	// The only energy that is measured is that of GPUs.
	drew := func(r Row) bool { return r.gpuUsage().GetMillijoules() > 0 }
	list = append(list,
		shownIf(drew, "ConsumedEnergy", 14, func(r Row) string { return view.Energy(r.gpuUsage()) }),
		shownIf(drew, "ConsumedEnergyRaw", 17, func(r Row) string { return format.Int(job.Joules(r.gpuUsage())) }))
	usage("MaxRSS", 10, func(r Row, u *api.Usage) string { return r.memory(u.MaxRss) })
	usage("MaxRSSNode", 10, func(_ Row, u *api.Usage) string { return u.MaxRssNode })
	usage("MaxRSSTask", 10, func(_ Row, u *api.Usage) string { return format.Int(u.MaxRssTask) })
	usage("AveRSS", 10, func(r Row, u *api.Usage) string {
		return r.memory(min(u.MaxRss, r.perTask(max(u.PeakMemory, u.MaxRss))))
	})
	usage("AveCPU", 10, cpu)
	usage("AveDiskRead", 14, read)
	usage("AveDiskWrite", 14, written)
	usage("AvePages", 10, pages)
	usage("TRESUsageInAve", 14, in)
	usage("TRESUsageInTot", 14, func(r Row, u *api.Usage) string {
		return r.usageIn(u, func(total int64) int64 { return total })
	})
	usage("TRESUsageOutAve", 15, out)
	usage("TRESUsageOutTot", 15, func(_ Row, u *api.Usage) string { return "fs/disk=" + format.Int(u.WrittenBytes) })
	extreme("MinCPU", 10, 10, 10, cpu)
	largest("MaxDiskRead", 15, (*api.Usage).GetMaxRead, (*api.Usage).GetReadBytes)
	largest("MaxDiskWrite", 16, (*api.Usage).GetMaxWritten, (*api.Usage).GetWrittenBytes)
	extreme("MaxPages", 8, 12, 14, pages)
	extreme("TRESUsageInMax", 14, 18, 18, in)
	extreme("TRESUsageInMin", 14, 18, 18, in)
	extreme("TRESUsageOutMax", 15, 19, 19, out)
	extreme("TRESUsageOutMin", 15, 19, 19, out)
	return list
}

// usageIn writes TRESUsageIn*. share turns the step's total into what is shown, such as the mean of a task.
func (r Row) usageIn(u *api.Usage, share func(total int64) int64) string {
	return fmt.Sprintf("cpu=%s,fs/disk=%d,mem=%s,pages=%d", units.Clock(share(u.UserMicros+u.SystemMicros)/1e6),
		share(u.ReadBytes), r.memory(share(max(u.PeakMemory, u.MaxRss))), share(u.MajorFaults)) + view.GPUUsage(u.Gpu, r.memory)
}

// replaceValues turns "cpu=1,mem=2" into "cpu=VALUE,mem=VALUE", and a lone "1" into "VALUE".
func replaceValues(list, value string) string {
	return format.Join(strings.Split(list, ","), func(item string) string {
		return item[:strings.IndexByte(item, '=')+1] + value
	})
}
