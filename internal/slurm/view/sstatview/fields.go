// Package sstatview holds the fields that sstat shows of a running step: totals, means and extremes over its tasks.
package sstatview

import (
	"fmt"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/view"
)

// DefaultFormat is the columns that sstat shows without --format.
const DefaultFormat = "JobID,AllocTRES,MaxVMSize,MaxVMSizeNode,MaxVMSizeTask,AveVMSize,MaxRSS,MaxRSSNode,MaxRSSTask,AveRSS," +
	"MaxPages,MaxPagesNode,MaxPagesTask,AvePages,MinCPU,MinCPUNode,MinCPUTask,AveCPU,NTasks,AveCPUFreq,ReqCPUFreqMin," +
	"ReqCPUFreqMax,ReqCPUFreqGov,ConsumedEnergy,MaxDiskRead,MaxDiskReadNode,MaxDiskReadTask,AveDiskRead,MaxDiskWrite," +
	"MaxDiskWriteNode,MaxDiskWriteTask,AveDiskWrite,TRESUsageInAve,TRESUsageInMax,TRESUsageInMaxNode,TRESUsageInMaxTask," +
	"TRESUsageInMin,TRESUsageInMinNode,TRESUsageInMinTask,TRESUsageInTot,TRESUsageOutAve,TRESUsageOutMax," +
	"TRESUsageOutMaxNode,TRESUsageOutMaxTask,TRESUsageOutMin,TRESUsageOutMinNode,TRESUsageOutMinTask,TRESUsageOutTot"

// Row is a step, or its part on one node.
type Row struct {
	Step  *api.Step
	Nodes []*hostpb.NodeStatus
	// Bytes shows sizes in bytes, not in KiB.
	Bytes bool
}

func (r Row) gpuUsage() (total *api.GpuUsage) {
	for _, n := range r.Nodes {
		total = job.AddGPUUsage(total, n.Step.GetUsage().GetGpu())
	}
	return total
}

// metric is one thing that is measured of each task.
type metric struct {
	tres  string
	value func(*hostpb.TaskStatus) int64
	text  func(Row, int64) string
}

// statistic sums a metric up over a row's tasks, and writes the result.
type statistic func(Row, metric) string

func (r Row) sum(m metric) (total, tasks int64) {
	for _, n := range r.Nodes {
		for _, t := range n.Tasks {
			total, tasks = total+m.value(t), tasks+1
		}
	}
	return total, tasks
}

func total(r Row, m metric) string {
	sum, _ := r.sum(m)
	return m.text(r, sum)
}

func average(r Row, m metric) string {
	sum, tasks := r.sum(m)
	return m.text(r, sum/max(1, tasks))
}

// extreme returns three statistics of the task with the highest value, or with a sign of -1 the lowest:
// the value, the task's node and its rank.
func extreme(sign int64) [3]statistic {
	find := func(r Row, m metric) (node string, best *hostpb.TaskStatus) {
		for _, n := range r.Nodes {
			for _, t := range n.Tasks {
				if best == nil || sign*m.value(t) > sign*m.value(best) {
					node, best = n.Node, t
				}
			}
		}
		return node, best
	}
	return [3]statistic{
		func(r Row, m metric) string { _, t := find(r, m); return m.text(r, m.value(t)) },
		func(r Row, m metric) string { node, _ := find(r, m); return node },
		func(r Row, m metric) string { _, t := find(r, m); return format.Int(t.GetRank()) },
	}
}

// Fields returns every field.
func Fields() format.Fields[Row] {
	count := func(_ Row, n int64) string { return format.Int(n) }
	size := func(r Row, n int64) string {
		return format.Either(r.Bytes || n == 0, format.Int(n), format.Int(n>>10)+"K")
	}
	var (
		cpu = metric{"cpu", (*hostpb.TaskStatus).GetCpuMicros, func(_ Row, micros int64) string {
			return units.Clock(micros / 1e6)
		}}
		read    = metric{"fs/disk", (*hostpb.TaskStatus).GetReadBytes, count}
		written = metric{"fs/disk", (*hostpb.TaskStatus).GetWrittenBytes, count}
		rss     = metric{"mem", (*hostpb.TaskStatus).GetPeakRss, size}
		pages   = metric{"pages", (*hostpb.TaskStatus).GetMajorFaults, count}
		virtual = metric{"vmem", (*hostpb.TaskStatus).GetVirtualSize, size}
	)
	fields := format.Fields[Row]{
		format.Sized("JobID", -12, func(r Row) string { return fmt.Sprintf("%d.%s", r.Step.JobId, job.StepLabel(r.Step.Id)) }),
		format.Sized("NTasks", 8, func(r Row) string { _, tasks := r.sum(cpu); return format.Int(tasks) }),
		format.Sized("Nodelist", 20, Row.nodeList),
		format.Sized("AllocTRES", 10, func(r Row) string { return job.HeldByStep(r.Step).Sorted().String() }),
		format.Sized("Pids", 20, Row.pids),
	}
	// A statistic of several metrics is a list of name=value.
	add := func(name string, width int, of statistic, metrics ...metric) {
		fields = append(fields, format.Sized(name, width, func(r Row) string {
			gpus := ""
			if strings.HasPrefix(name, "TRESUsageIn") && len(name) == len("TRESUsageInAve") { // not its node or task
				gpus = view.GPUUsage(r.gpuUsage(), func(bytes int64) string { return size(r, bytes) })
			}
			return format.Join(metrics, func(m metric) string {
				return format.Either(strings.HasPrefix(name, "TRES"), m.tres+"=", "") + of(r, m)
			}) + gpus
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
	fields = append(fields,
		format.Sized("ConsumedEnergy", 14, func(r Row) string { return view.Energy(r.gpuUsage()) }),
		format.Sized("ConsumedEnergyRaw", 17, func(r Row) string { return format.Int(job.Joules(r.gpuUsage())) }))
	// Frequency is not measured.
	for _, name := range [...]string{
		"AveCPUFreq", "ReqCPUFreq", "ReqCPUFreqMin", "ReqCPUFreqMax", "ReqCPUFreqGov",
	} {
		fields = append(fields, format.Sized(name, len(name), func(Row) string {
			return format.Either(strings.HasPrefix(name, "Req"), "Unknown", "0")
		}))
	}
	return fields
}

func (r Row) nodeList() string {
	names := make([]string, len(r.Nodes))
	for i, n := range r.Nodes {
		names[i] = n.Node
	}
	return hostlist.Fold(names)
}

func (r Row) pids() string {
	return format.Join(r.Nodes, func(n *hostpb.NodeStatus) string {
		return format.Join(n.Processes, func(p *hostpb.ProcessStatus) string { return format.Int(p.Pid) })
	})
}
