package repair

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/printable"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// A description quotes so much of a user's text, and names so many things of a kind.
const (
	maxText  = 60
	maxItems = 8
)

func (e *entry) summary() Summary {
	s := Summary{Index: e.Index, Size: e.Size}
	switch {
	case e.unreadable != nil:
		s.Parts = []Part{{User: "?", What: "unreadable: " + e.unreadable.Error()}}
	case e.request != nil:
		s.Time, s.Parts = e.request.Time, []Part{e.request.Part}
	default:
		s.Time, s.Parts = e.decided.Now, describeAll(e.decided.Decisions)
	}
	if len(s.Parts) == 0 {
		s.Parts = []Part{{What: "move the clock on"}}
	}
	return s
}

func describeAll(decisions []*storepb.Decision) (parts []Part) {
	for _, decision := range decisions {
		var phrases []string
		for _, action := range decision.Actions {
			phrases = append(phrases, describe(action))
		}
		if len(phrases) > 0 {
			parts = append(parts, Part{User: requester(decision.Requester), What: strings.Join(phrases, "; ")})
		}
	}
	return parts
}

func requester(r *storepb.Requester) string {
	if r == nil {
		return ""
	}
	return UserName(r.Uid, r.User)
}

// UserName is a user as a Part names one.
func UserName(uid uint32, name string) string { return cmp.Or(Shorten(name), fmt.Sprint(uid)) }

// Shorten makes a user's text fit for one line of a terminal.
func Shorten(text string) string {
	if len(text) > maxText {
		text = strings.ToValidUTF8(text[:maxText], "") + "..."
	}
	return printable.Text(text)
}

// Few names the first few items, and counts the rest.
func Few[T any](items []T, name func(T) string) string {
	var names []string
	for _, item := range items[:min(len(items), maxItems)] {
		names = append(names, name(item))
	}
	if more := len(items) - maxItems; more > 0 {
		names = append(names, fmt.Sprintf("and %d more", more))
	}
	return strings.Join(names, ", ")
}

// idRanges writes every id, as in "3,7-9".
func idRanges(ids []uint32) string {
	ids = slices.Compact(slices.Sorted(slices.Values(ids)))
	var ranges []string
	for len(ids) > 0 {
		count := 1
		for count < len(ids) && ids[count] == ids[count-1]+1 {
			count++
		}
		ranges, ids = append(ranges, idRange(ids[0], count)), ids[count:]
	}
	return strings.Join(ranges, ",")
}

func idRange(first uint32, count int) string {
	if count <= 1 {
		return fmt.Sprint(first)
	}
	return fmt.Sprintf("%d-%d", first, first+uint32(count)-1)
}

// phrases collects what a description has to say.
type phrases []string

// add adds a phrase about some things, unless there are none.
func (p *phrases) add(pattern, things string) {
	if things != "" {
		*p = append(*p, fmt.Sprintf(pattern, things))
	}
}

func (p phrases) or(otherwise string) string { return cmp.Or(strings.Join(p, "; "), otherwise) }

func describe(action *storepb.Action) string {
	switch a := action.Kind.(type) {
	case *storepb.Action_Submit:
		jobs := a.Submit.Jobs.GetJobs()
		return fmt.Sprintf("submit job %s (%s)", idRange(a.Submit.FirstId, len(jobs)), jobNames(jobs))
	case *storepb.Action_Stage:
		var jobs []*storepb.Job
		for _, part := range a.Stage.Parts {
			jobs = append(jobs, part.Jobs.GetJobs()...)
		}
		return fmt.Sprintf("store %d jobs of large submission %d (%s)", len(jobs), a.Stage.Id, jobNames(jobs))
	case *storepb.Action_StageChange:
		return describeStageChange(a.StageChange)
	case *storepb.Action_Edits:
		return describeEdits(a.Edits.Edits)
	case *storepb.Action_Retry:
		return "retry job " + Few(a.Retry.Jobs.GetJobs(), func(j *storepb.Job) string { return fmt.Sprint(j.Id) })
	case *storepb.Action_Plan:
		return describePlan(a.Plan)
	case *storepb.Action_Host:
		return "host " + Shorten(a.Host.Host) + ": " + describeNews(a.Host)
	case *storepb.Action_Forget:
		return fmt.Sprintf("drop %d ended jobs from the queue", len(a.Forget.Ids))
	case *storepb.Action_Nodes:
		var p phrases
		p.add("change node %s", Few(a.Nodes.Put, func(n *storepb.Node) string { return Shorten(n.Name) }))
		p.add("remove node %s", Few(a.Nodes.Remove, Shorten))
		return p.or("change no node")
	case *storepb.Action_Configure:
		return "load a configuration"
	case *storepb.Action_Partitions:
		return "change the partitions"
	case *storepb.Action_Reservations:
		var p phrases
		p.add("set reservation %s", Few(a.Reservations.Put, func(r *api.Reservation) string { return Shorten(r.Name) }))
		p.add("remove reservation %s", Few(a.Reservations.Remove, Shorten))
		return p.or("change no reservation")
	case *storepb.Action_Accounts:
		return describeAccounts(a.Accounts)
	case *storepb.Action_Site:
		var p phrases
		p.add("revoke host %s", Few(a.Site.Revoke, Shorten))
		p.add("admit host %s", Shorten(a.Site.Admit.GetName()))
		p.add("remove token %s", Few(a.Site.RemoveTokens, Shorten))
		p.add("add token %s", Shorten(a.Site.AddToken.GetId()))
		return p.or("change the site's authority or its configuration's files")
	case *storepb.Action_Restore:
		return "begin a new epoch, with every job held"
	case *storepb.Action_SetAside:
		if a.SetAside.HoldAll {
			return "for an entry set aside, hold every job"
		}
		return "for an entry set aside, hold job " + cmp.Or(idRanges(a.SetAside.Hold), "(none)")
	case *storepb.Action_RaiseLevel:
		return fmt.Sprintf("raise the feature level to %d", a.RaiseLevel)
	case *storepb.Action_AmendRuns:
		return "amend the history of job " + Few(a.AmendRuns.Runs, func(r *api.AmendedRun) string { return fmt.Sprint(r.JobId) })
	case *storepb.Action_HooksDone:
		return "note how far EpilogSlurmctld or JobCompType has come"
	case *storepb.Action_Import:
		var p phrases
		p.add("import the history of job %s", Few(a.Import.Runs, func(r *api.JobRun) string { return fmt.Sprint(r.Job.GetId()) }))
		p.add("judge the dependency of job %s again", idRanges(a.Import.Dependents))
		return p.or("import Slurm's usage, or its next job id")
	case *storepb.Action_Digest:
		return "compare the controllers' states"
	}
	return fmt.Sprintf("%T", action.Kind)
}

func jobNames(jobs []*storepb.Job) string {
	return Few(jobs, func(j *storepb.Job) string { return strconv.Quote(Shorten(j.Name)) })
}

func describeStageChange(change *storepb.StageChange) string {
	switch {
	case change.GetAccept() != 0:
		return fmt.Sprintf("accept large submission %d, from job %d on", change.Id, change.GetAccept())
	case change.GetQueuePart():
		return fmt.Sprintf("queue a part of large submission %d", change.Id)
	}
	return fmt.Sprintf("discard large submission %d", change.Id)
}

func describeEdits(edits []*storepb.JobEdit) string {
	var patterns []string
	ids := map[string][]uint32{}
	for _, edit := range edits {
		pattern := editPattern(edit)
		if ids[pattern] == nil {
			patterns = append(patterns, pattern)
		}
		ids[pattern] = append(ids[pattern], edit.Id)
	}
	var p phrases
	for _, pattern := range patterns {
		p.add(pattern, idRanges(ids[pattern]))
	}
	return p.or("change no job")
}

// editPattern has a %s for the jobs.
func editPattern(edit *storepb.JobEdit) string {
	_, suspendsOrResumes := edit.Transition.(*storepb.JobEdit_Suspend)
	switch end := edit.GetEnd(); {
	case end.GetAfter() != storepb.AfterRun_END:
		return "requeue job %s"
	case end != nil:
		return "end job %s as " + end.State.String()
	case edit.GetLose() != nil:
		return "take failed nodes from job %s"
	case edit.GetSuspend():
		return "suspend job %s"
	case suspendsOrResumes:
		return "resume job %s"
	case edit.Hold == nil || edit.Request != nil:
		return "update job %s"
	case *edit.Hold == api.Hold_NOT_HELD:
		return "release job %s"
	}
	return "hold job %s"
}

func describePlan(plan *storepb.Plan) string {
	var started, preempted []uint32
	for _, start := range plan.Starts {
		started = append(started, start.JobId)
	}
	for _, preemption := range plan.Preemptions {
		preempted = append(preempted, preemption.JobId)
	}
	var p phrases
	p.add("preempt job %s", idRanges(preempted))
	p.add("resume job %s", idRanges(plan.Resumptions))
	p.add("start job %s", idRanges(started))
	return p.or("note how long jobs have run")
}

func describeNews(news *storepb.HostNews) string {
	var p phrases
	if news.Record != nil {
		p = append(p, "it connected")
	}
	p.add("step %s began or ended", Few(news.Steps, func(s *api.Step) string { return fmt.Sprintf("%d.%d", s.JobId, s.Id) }))
	ended := func(f *storepb.RunFate) string { return fmt.Sprint(f.JobId, " ended as ", f.End.GetState()) }
	p.add("job %s", Few(news.Over, ended))
	p.add("it fell silent under job %s", Few(news.Unheard, func(f *storepb.RunFate) string { return fmt.Sprint(f.JobId) }))
	if news.Gone {
		p = append(p, "it is gone")
	}
	return p.or("it fell silent")
}

func describeAccounts(r *storepb.AccountRecords) string {
	var p phrases
	p.add("set account %s", Few(r.Accounts, func(a *api.Account) string { return Shorten(a.Name) }))
	p.add("set user %s", Few(r.Users, func(u *api.AccountUser) string { return Shorten(u.Name) }))
	p.add("set association %s", Few(r.Associations, func(a *api.Association) string { return Shorten(a.Account + "/" + a.User) }))
	p.add("set QOS %s", Few(r.Qos, func(q *api.QOS) string { return Shorten(q.Name) }))
	p.add("delete account %s", Few(r.DeletedAccounts, Shorten))
	p.add("delete user %s", Few(r.DeletedUsers, Shorten))
	p.add("delete association %s",
		Few(r.DeletedAssociations, func(k *storepb.AssociationKey) string { return Shorten(k.Account + "/" + k.User) }))
	p.add("delete QOS %s", Few(r.DeletedQos, Shorten))
	return p.or("change the accounts' usage")
}
