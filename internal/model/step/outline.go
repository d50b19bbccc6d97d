package step

import (
	"cmp"
	"fmt"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// Outline sums up a job's shares for a host that runs tasks, and places none. It needs the other hosts' shares only for the
// job's variables, and to send every host all of them would cost the square of their number.
func Outline(j *api.Job) *hostpb.Outline {
	shares, outline := j.Allocation.GetShares(), &hostpb.Outline{}
	names, tasks := make([]string, len(shares)), TasksPerNode(job.WithoutSpares(j))
	var last *hostpb.AlikeShares
	for i, share := range shares {
		names[i] = share.Node
		cpus, placed := cmp.Or(share.UsableCpus, uint32(job.CPUs(share))), share.Tasks
		if !share.Spare {
			placed, tasks = uint32(tasks[0]), tasks[1:]
		}
		if last == nil || last.UsableCpus != cpus || last.Tasks != placed ||
			last.Spare != share.Spare || last.Lost != share.Lost {
			last = &hostpb.AlikeShares{UsableCpus: cpus, Tasks: placed, Spare: share.Spare, Lost: share.Lost}
			outline.Shares = append(outline.Shares, last)
		}
		last.Count++
	}
	if nodes := hostlist.Fold(names); nodes != j.Allocation.GetNodes() {
		outline.Nodes = nodes
	}
	return outline
}

// FillIn gives the jobs of an order a share for each node of their outlines, which it takes out of the order.
func FillIn(run *hostpb.Run) error {
	if len(run.Outlines) == 0 {
		return nil
	}
	jobs := append([]*api.Job{run.Job}, run.Components...)
	if len(jobs) != len(run.Outlines) {
		return fmt.Errorf("job %d has %d outlines for %d records", run.Job.GetId(), len(run.Outlines), len(jobs))
	}
	for i, j := range jobs {
		if err := fillIn(j.GetAllocation(), run.Outlines[i]); err != nil {
			return fmt.Errorf("the outline of job %d: %w", j.GetId(), err)
		}
	}
	run.Outlines = nil
	return nil
}

func fillIn(a *api.Allocation, outline *hostpb.Outline) error {
	if a == nil || len(outline.Shares) == 0 {
		return nil
	}
	names, err := hostlist.Expand(cmp.Or(outline.Nodes, a.Nodes))
	if err != nil {
		return err
	}
	sent, all := a.Shares, make([]*api.Share, 0, len(names))
	for _, alike := range outline.Shares {
		if len(all)+int(alike.Count) > len(names) {
			return fmt.Errorf("it has more shares than its %d nodes", len(names))
		}
		for _, name := range names[len(all):][:alike.Count] {
			share := &api.Share{Node: name, UsableCpus: alike.UsableCpus, Spare: alike.Spare, Lost: alike.Lost}
			if len(sent) > 0 && sent[0].Node == name {
				share, sent = sent[0], sent[1:]
			}
			share.Tasks, all = alike.Tasks, append(all, share)
		}
	}
	if len(sent) > 0 {
		return fmt.Errorf("it lacks %s", sent[0].Node)
	}
	a.Shares = all
	return nil
}

// outlined reports whether a share comes from an outline, which has placed the tasks already.
func outlined(share *api.Share) bool { return share.Layout == nil }
