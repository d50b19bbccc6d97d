package keeper

import (
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/host/cgroup"
	"github.com/sluice-hpc/sluice/internal/host/launch"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// usage sums up what the node's tasks consumed.
func (ls *localStep) usage(used cgroup.Usage) *api.Usage {
	total := &api.Usage{MaxRssNode: ls.launch.Share.Node, MaxRssTask: uint32(ls.tasks[0].rank)}
	for i := range ls.tasks {
		if own := ls.tasks[i].used.Load(); own != nil {
			own = proto.CloneOf(own) // sstat may be reading it
			own.MaxRss = used.WithoutCache(own.MaxRss)
			own.MaxRssNode, own.MaxRssTask = ls.launch.Share.Node, uint32(ls.tasks[i].rank)
			own.MaxRead = &api.TaskAmount{Bytes: own.ReadBytes, Node: own.MaxRssNode, Task: own.MaxRssTask}
			own.MaxWritten = &api.TaskAmount{Bytes: own.WrittenBytes, Node: own.MaxRssNode, Task: own.MaxRssTask}
			job.AddUsage(total, own)
		}
	}
	// The cgroup counts processes that nobody waited for too. Without cgroups, the tasks' own figures may be the fuller.
	if used.User+used.System > time.Duration(total.UserMicros+total.SystemMicros)*time.Microsecond {
		total.UserMicros, total.SystemMicros = used.User.Microseconds(), used.System.Microseconds()
	}
	total.Gpu, total.Curve = ls.gpuMeter.Usage(), ls.recorder.soFar()
	total.PeakMemory = max(used.PeakMemory, total.MaxRss)
	// The kernel gives the size of a task's largest process, and a task may have had many at once.
	total.MaxRss = max(total.MaxRss, used.PeakMemory/int64(len(ls.tasks)))
	return total
}

// lastNotice is what the step's output ends with if it ran into a limit.
func (ls *localStep) lastNotice() string {
	used := ls.cgroup.Usage()
	var text string
	if used.OutOfProcesses != nil && !ls.toldOfProcesses.Swap(true) {
		text = launch.Notice(ls.describeProcessLimit(*used.OutOfProcesses), "")
	}
	if used.OOMKills > 0 {
		event := fmt.Sprintf("Detected %d oom_kill event%s in StepId=%s. Some of the step tasks have been OOM Killed.",
			used.OOMKills, plural(used.OOMKills), ls.label())
		text += launch.Notice(event, ls.describeShortage(used))
	}
	return text
}

// tellOfProcesses does not wait for the step's end, as a program that cannot fork may well try for ever.
func (ls *localStep) tellOfProcesses(limit cgroup.ProcessLimit) {
	if !limit.Killed && !ls.toldOfProcesses.Swap(true) {
		ls.inbox.push(&hostpb.StepInput{Input: &hostpb.StepInput_Notice{Notice: ls.describeProcessLimit(limit)}})
	}
}

func plural(n int) string {
	if n == 1 {
		return ""
	}
	return "s"
}

// stepSoFar is the step's record, with its curve and what its GPUs have done on this node.
func (ls *localStep) stepSoFar() *api.Step {
	record := proto.CloneOf(ls.launch.Step)
	if gpu, curve := ls.gpuMeter.Usage(), ls.recorder.soFar(); gpu != nil || curve != nil {
		record.Usage = &api.Usage{Gpu: gpu, Curve: curve}
	}
	return record
}
