package steps

import (
	"fmt"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/cli/format"
	"github.com/sluice-hpc/sluice/internal/cli/ledger"
	"github.com/sluice-hpc/sluice/internal/cli/listing"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

const defaultStatFormat = "JobID,AllocTRES,MaxVMSize,MaxVMSizeNode,MaxVMSizeTask,AveVMSize,MaxRSS,MaxRSSNode,MaxRSSTask,AveRSS," +
	"MaxPages,MaxPagesNode,MaxPagesTask,AvePages,MinCPU,MinCPUNode,MinCPUTask,AveCPU,NTasks,AveCPUFreq," +
	"ReqCPUFreqMin,ReqCPUFreqMax,ReqCPUFreqGov,ConsumedEnergy,MaxDiskRead,MaxDiskReadNode,MaxDiskReadTask,AveDiskRead," +
	"MaxDiskWrite,MaxDiskWriteNode,MaxDiskWriteTask,AveDiskWrite," +
	"TRESUsageInAve,TRESUsageInMax,TRESUsageInMaxNode,TRESUsageInMaxTask,TRESUsageInMin,TRESUsageInMinNode,TRESUsageInMinTask,TRESUsageInTot," +
	"TRESUsageOutAve,TRESUsageOutMax,TRESUsageOutMaxNode,TRESUsageOutMaxTask,TRESUsageOutMin,TRESUsageOutMinNode,TRESUsageOutMinTask,TRESUsageOutTot"

// statRow is a step, or its part on one node.
type statRow struct {
	step  *api.Step
	nodes []*hostpb.NodeStatus
	bytes bool
}

// metric is one thing that is measured of each task.
type metric struct {
	tres  string
	value func(*hostpb.TaskStatus) int64
	text  func(statRow, int64) string
}

// statistic words what a metric comes to over a row's tasks.
type statistic func(statRow, metric) string

func (r statRow) sum(m metric) (total, tasks int64) {
	for _, n := range r.nodes {
		for _, t := range n.Tasks {
			total, tasks = total+m.value(t), tasks+1
		}
	}
	return total, tasks
}

func total(r statRow, m metric) string {
	sum, _ := r.sum(m)
	return m.text(r, sum)
}

func average(r statRow, m metric) string {
	sum, tasks := r.sum(m)
	return m.text(r, sum/max(1, tasks))
}

// extreme returns the statistics of the highest task, or with a sign of -1 the lowest: its value, node and rank.
func extreme(sign int64) [3]statistic {
	find := func(r statRow, m metric) (node string, best *hostpb.TaskStatus) {
		for _, n := range r.nodes {
			for _, t := range n.Tasks {
				if best == nil || sign*m.value(t) > sign*m.value(best) {
					node, best = n.Node, t
				}
			}
		}
		return node, best
	}
	return [3]statistic{
		func(r statRow, m metric) string { _, t := find(r, m); return m.text(r, m.value(t)) },
		func(r statRow, m metric) string { node, _ := find(r, m); return node },
		func(r statRow, m metric) string { _, t := find(r, m); return format.Int(t.GetRank()) },
	}
}

func statFields() format.Fields[statRow] {
	count := func(_ statRow, n int64) string { return format.Int(n) }
	size := func(r statRow, n int64) string {
		return format.Either(r.bytes || n == 0, format.Int(n), format.Int(n>>10)+"K")
	}
	var (
		cpu     = metric{"cpu", (*hostpb.TaskStatus).GetCpuMicros, func(_ statRow, micros int64) string { return units.Clock(micros / 1e6) }}
		read    = metric{"fs/disk", (*hostpb.TaskStatus).GetReadBytes, count}
		written = metric{"fs/disk", (*hostpb.TaskStatus).GetWrittenBytes, count}
		rss     = metric{"mem", (*hostpb.TaskStatus).GetPeakRss, size}
		pages   = metric{"pages", (*hostpb.TaskStatus).GetMajorFaults, count}
		virtual = metric{"vmem", (*hostpb.TaskStatus).GetVirtualSize, size}
	)
	fields := format.Fields[statRow]{
		ledger.Column("JobID", -12, func(r statRow) string { return fmt.Sprintf("%d.%s", r.step.JobId, job.StepLabel(r.step.Id)) }),
		ledger.Column("NTasks", 8, func(r statRow) string { _, tasks := r.sum(cpu); return format.Int(tasks) }),
		ledger.Column("Nodelist", 20, statRow.nodeList),
		ledger.Column("AllocTRES", 10, func(r statRow) string { return job.HeldByStep(r.step).Sorted().String() }),
		ledger.Column("Pids", 20, statRow.pids),
	}
	// A statistic of several metrics is a list of name=value.
	add := func(name string, width int, of statistic, metrics ...metric) {
		fields = append(fields, ledger.Column(name, width, func(r statRow) string {
			return listing.Join(metrics, func(m metric) string {
				return format.Either(strings.HasPrefix(name, "TRES"), m.tres+"=", "") + of(r, m)
			})
		}))
	}
	addExtreme := func(name string, sign int64, widths [3]int, metrics ...metric) {
		for i, of := range extreme(sign) {
			add(name+[...]string{"", "Node", "Task"}[i], widths[i], of, metrics...)
		}
	}
	addExtreme("MaxVMSize", 1, [3]int{10, 14, 14}, virtual)
	addExtreme("MaxRSS", 1, [3]int{10, 10, 10}, rss)
	addExtreme("MaxPages", 1, [3]int{8, 12, 14}, pages)
	addExtreme("MinCPU", -1, [3]int{10, 10, 10}, cpu)
	addExtreme("MaxDiskRead", 1, [3]int{12, 15, 15}, read)
	addExtreme("MaxDiskWrite", 1, [3]int{12, 16, 16}, written)
	add("AveVMSize", 10, average, virtual)
	add("AveRSS", 10, average, rss)
	add("AvePages", 10, average, pages)
	add("AveCPU", 10, average, cpu)
	add("AveDiskRead", 12, average, read)
	add("AveDiskWrite", 12, average, written)
	for i, metrics := range [...][]metric{{cpu, read, rss, pages, virtual}, {written}} {
		name := [...]string{"TRESUsageIn", "TRESUsageOut"}[i]
		add(name+"Ave", 14+i, average, metrics...)
		add(name+"Tot", 14+i, total, metrics...)
		addExtreme(name+"Max", 1, [3]int{14 + i, 18 + i, 18 + i}, metrics...)
		addExtreme(name+"Min", -1, [3]int{14 + i, 18 + i, 18 + i}, metrics...)
	}
	// Frequency and energy are not measured.
	for _, name := range [...]string{"AveCPUFreq", "ConsumedEnergy", "ConsumedEnergyRaw", "ReqCPUFreq", "ReqCPUFreqMin", "ReqCPUFreqMax", "ReqCPUFreqGov"} {
		fields = append(fields, ledger.Column(name, len(name), func(statRow) string { return format.Either(strings.HasPrefix(name, "Req"), "Unknown", "0") }))
	}
	return fields
}

func (r statRow) nodeList() string {
	names := make([]string, len(r.nodes))
	for i, n := range r.nodes {
		names[i] = n.Node
	}
	return hostlist.Fold(names)
}

func (r statRow) pids() string {
	return listing.Join(r.nodes, func(n *hostpb.NodeStatus) string {
		return listing.Join(n.Processes, func(p *hostpb.ProcessStatus) string { return format.Int(p.Pid) })
	})
}
