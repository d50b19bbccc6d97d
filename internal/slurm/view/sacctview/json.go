package sacctview

import (
	"iter"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/base/users"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/slurmjson"
	"github.com/sluice-hpc/sluice/internal/slurm/view"
)

type object = slurmjson.Object

// JSON describes the jobs of rows, each with those of its steps that the matcher selects.
func JSON(rows iter.Seq[Row], matcher *job.Matcher) slurmjson.Document {
	return slurmjson.ListOf("jobs", func(yield func(object) bool) {
		for r := range rows {
			if !yield(r.jobJSON(matcher)) {
				return
			}
		}
	})
}

func (r Row) jobJSON(matcher *job.Matcher) object {
	j, q := r.Job, r.Job.Queueing
	steps := []object{}
	for _, step := range r.Steps {
		if matcher.MatchesStep(j, step.Id) {
			steps = append(steps, Row{r.Settings, r.JobRun, step}.stepJSON())
		}
	}
	times := r.timeJSON()
	times["submission"] = j.SubmitTime
	times["eligible"] = j.EligibleTime
	times["start"] = r.start()
	times["end"] = r.end()
	times["limit"] = slurmjson.Minutes(j.TimeLimit)
	times["planned"] = slurmjson.Set(r.planned())
	array := object{
		"job_id":  j.Array.GetJobId(),
		"task_id": slurmjson.Number{},
		"task":    "",
		"limits":  object{"max": object{"running": object{"tasks": j.Array.GetMaxRunning()}}},
	}
	if len(j.Array.GetWaiting()) > 0 {
		array["task"] = job.WaitingTasks(j.Array)
	} else if j.Array != nil {
		array["task_id"] = slurmjson.Set(j.Array.TaskId)
	}
	het := object{"job_id": j.Component.GetLeaderId(), "job_offset": slurmjson.Number{}}
	if j.Component != nil {
		het["job_offset"] = slurmjson.Set(j.Component.Offset)
	}
	var killer string
	if j.CancelledBy != nil {
		user, _ := users.ByID(*j.CancelledBy)
		killer = user.Name
	}
	flags := slurmjson.Flags()
	if j.Allocation != nil {
		flags = slurmjson.Flags(format.Either(j.Allocation.Backfilled, "STARTED_ON_BACKFILL", "STARTED_ON_SCHEDULE"),
			"START_RECEIVED")
	}
	partition := strings.Join(job.Partitions(j), ",")
	return slurmjson.Fill(object{
		"kill_request_user": killer,
		"flags":             flags,
		"mcs":               object{"label": ""},
		"sluid":             job.SLUID(j),
		"original_sluid":    job.SLUID(j),
		"qosreq":            job.RequestedQOS(r.Job),
		"job_id":            j.Id,
		"name":              j.Name,
		"cluster":           r.Cluster,
		"user":              j.Owner.GetUser(),
		"group":             j.Owner.GetGroup(),
		"account":           q.GetAccount(),
		"qos":               q.GetQos(),
		"partition":         partition,
		"priority":          slurmjson.Set(j.Priority),
		"association": view.AssociationJSON(r.Cluster,
			&api.Association{Id: r.AssociationId, Account: q.GetAccount(), User: j.Owner.GetUser()}),
		"nodes":             r.nodes(),
		"allocation_nodes":  r.Allocated().Get(job.TresNode),
		"array":             array,
		"het":               het,
		"time":              times,
		"steps":             steps,
		"state":             object{"current": []string{job.StateName(j.State)}, "reason": r.Reason()},
		"exit_code":         r.exitJSON(r.exit()),
		"derived_exit_code": r.exitJSON(j.DerivedExit),
		"restart_cnt":       j.Run,
		"hold":              j.Hold != api.Hold_NOT_HELD,
		"comment":           object{"administrator": q.GetAdminComment(), "job": q.GetComment(), "system": j.Cause},
		"constraints":       j.Resources.GetConstraint(),
		"licenses":          job.LicensesText(j.Resources.GetLicenses()),
		"required": object{
			"CPUs":            r.requested().Get(job.TresCPU),
			"memory_per_cpu":  view.MemoryJSON(j.Resources, api.MemoryBasis_MEMORY_PER_CPU),
			"memory_per_node": view.MemoryJSON(j.Resources, api.MemoryBasis_MEMORY_PER_NODE),
		},
		"reservation":       object{"name": job.Reservation(r.Job), "requested": q.GetReservation()},
		"wckey":             wckeyJSON(q.GetWckey()),
		"tres":              object{"allocated": r.tresJSON(r.Allocated()), "requested": r.tresJSON(r.requested())},
		"submit_line":       r.submitLine(),
		"working_directory": j.Program.GetWorkDir(),
		"stdin":             j.Program.GetStdin(),
		"stdout":            r.stdout(),
		"stderr":            j.Program.GetStderr(),
		"stdin_expanded":    r.expanded(j.Program.GetStdin()),
		"stdout_expanded":   r.expanded(r.stdout()),
		"stderr_expanded":   r.expanded(j.Program.GetStderr()),
	}, "", "block container extra failed_node script used_gres")
}

func (r Row) stepJSON() object {
	s, u := r.Step, r.Step.Usage
	times := r.timeJSON()
	times["start"] = slurmjson.Set(r.start())
	times["end"] = slurmjson.Set(r.end())
	times["limit"] = slurmjson.Minutes(s.TimeLimit)
	nodes, _ := hostlist.Expand(s.Nodes) // the keeper folded it
	// Slurm counts CPU time here in milliseconds, and memory in bytes.
	in := func(share func(int64) int64) []view.Tres {
		return view.TresJSON(r.Tracked, job.Tres{
			{Name: job.TresCPU, Count: share(u.GetUserMicros()+u.GetSystemMicros()) / 1000},
			{Name: job.TresMemory, Count: share(max(u.GetPeakMemory(), u.GetMaxRss()))},
			{Name: "fs/disk", Count: share(u.GetReadBytes())}, {Name: "pages", Count: share(u.GetMajorFaults())},
		})
	}
	disk := func(bytes int64) []view.Tres {
		return view.TresJSON(r.Tracked, job.Tres{{Name: "fs/disk", Count: bytes}})
	}
	return object{
		"step":        object{"id": format.Int(r.Job.Id) + r.suffix(), "name": s.Name},
		"state":       []string{job.StateName(r.state())},
		"exit_code":   r.exitJSON(s.Exit),
		"time":        times,
		"submit_line": s.SubmitLine,
		"nodes":       object{"count": s.NodeCount, "range": s.Nodes, "list": slurmjson.List(nodes)},
		"tasks":       object{"count": s.Tasks},
		"task":        object{"distribution": r.layout()},
		"tres": object{
			"allocated": r.tresJSON(r.Allocated()),
			"requested": object{
				"max":     view.TresJSON(r.Tracked, job.Tres{{Name: job.TresMemory, Count: u.GetMaxRss()}}),
				"average": in(r.perTask),
				"total":   in(func(n int64) int64 { return n }),
			},
			"consumed": object{"average": disk(r.perTask(u.GetWrittenBytes())), "total": disk(u.GetWrittenBytes())},
		},
	}
}

func (r Row) timeJSON() object {
	split := func(micros int64) object { return object{"seconds": micros / 1e6, "microseconds": micros % 1e6} }
	user, system := r.cpuMicros()
	return object{
		"elapsed":   r.elapsed(),
		"suspended": r.suspended(),
		"user":      split(user),
		"system":    split(system),
		"total":     split(user + system),
	}
}

func (r Row) exitJSON(e *api.Exit) slurmjson.ExitCode {
	return slurmjson.Exited(e.GetCode(), e.GetSignal())
}

func (r Row) tresJSON(t job.Tres) []view.Tres {
	return view.TresJSON(r.Tracked, t.Tracked(r.Tracked))
}

func wckeyJSON(key string) object {
	if name, isDefault := strings.CutPrefix(key, job.DefaultWCKeyMark); isDefault {
		return object{"wckey": name, "flags": []string{"ASSIGNED_DEFAULT"}}
	}
	return object{"wckey": key, "flags": []string{}}
}
