package admit

import (
	"fmt"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// A verb is something that a user does to jobs.
type verb struct {
	// denied is Slurm's word for touching another user's job, which differs by command.
	denied fault.Kind
	// private keeps an account's coordinators out.
	private bool
	// itemises reports the live tasks of a named array that refuse, even if others do not.
	itemises bool
	// reportsUnnamed reports a refusal though the jobs were chosen by a filter, and not by id.
	reportsUnnamed bool
	// begin, if set, is called at the start of each turn. The turn waits for the next batch if ready is false.
	begin func(*editTurn) (ready bool, err error)
	edit  editFunc
}

// editFunc refuses a change to a job, or says what it is. The job is cut down to the tasks that were named.
type editFunc func(t *editTurn, j *api.Job) (*storepb.JobEdit, error)

// editor is a request that applies a verb to the jobs of a filter.
type editor struct {
	verb    verb
	targets *Targets
	changed uint32
	tasks   []*refusedTasks
	unnamed *api.JobFault
	// ended is the latest heterogeneous job that an edit of one part has ended whole.
	ended uint32
}

// editTurn is a turn of an editor.
type editTurn struct {
	*turn
	edits  storepb.JobEdits
	packer state.Packer
}

func editJobs(call Call, targets *Targets, v verb) *Request {
	return newRequest(call, phaseUsers, (&editor{verb: v, targets: targets}).decide)
}

func (e *editor) decide(s *turn) (done bool, err error) {
	r, t := s.request, &editTurn{turn: s}
	if p := r.Result.Progress; p != nil && !r.logged {
		e.targets.skip(t.state, p)
		e.changed, r.logged = r.Result.Jobs.GetChanged(), true
	}
	if e.verb.begin != nil {
		if ready, err := e.verb.begin(t); !ready {
			return false, err
		}
	}
	for !e.targets.Done() && !t.exhausted() && t.mayEdit(e.targets.nextFamily()) {
		t.spend(1)
		e.targets.Visit(t.state, func(whole, named *api.Job) error { return e.editOne(t, whole, named) })
	}
	if len(t.edits.Edits) > 0 {
		t.edits.Parts = t.packer.Parts()
		t.add(&storepb.Action{Kind: &storepb.Action_Edits{Edits: &t.edits}})
		t.answered = true
		t.editsGoOn = t.editsGoOn || !e.targets.Done()
	}
	r.Result.Jobs, r.Result.Progress = &api.JobResults{Changed: e.changed}, nil
	if e.targets.Done() {
		r.Result.Jobs.Faults = e.faults()
	} else if r.logged || t.answered {
		r.Result.Progress = e.targets.progress()
	}
	return e.targets.Done(), nil
}

func (e *editor) editOne(t *editTurn, whole, named *api.Job) error {
	if !t.by().Sees(whole) && (e.verb.private || !t.coordinates(whole)) {
		return fault.Hintf(e.verb.denied, "job %s belongs to %s", job.Label(whole), whole.Owner.User)
	}
	if whole.Component != nil && whole.Component.LeaderId == e.ended {
		e.changed++ // it goes with an earlier part
		return nil
	}
	splits := job.Count(named) < job.Count(whole)
	if splits && !job.Ended(whole) {
		if err := t.checkConditionLoad(whole.Owner, state.ConditionLoad(whole.Dependency)); err != nil {
			return e.refuse(named, err)
		}
	}
	edit, err := e.verb.edit(t, named)
	switch {
	case err != nil:
		return e.refuse(named, err)
	case splits && job.Ended(whole):
		return fault.Hintf(fault.AlreadyDone, "the tasks %s ended together before they ran, and can only be requeued together",
			job.Label(whole))
	case splits:
		edit.PartId = t.takeIDs(1)
		t.conditions[whole.Owner.Uid] += state.ConditionLoad(whole.Dependency)
	}
	if named != whole {
		edit.Tasks = job.TasksOf(named.Array)
	}
	if end := edit.GetEnd(); end != nil && !state.EndsAlone(whole, end) {
		e.ended = whole.Component.LeaderId
	}
	edit.Id, edit.Run = whole.Id, whole.Run
	t.edits.Edits = append(t.edits.Edits, edit)
	t.edited[job.Family(whole)] = t.request
	t.request.others.Note(t.by(), whole)
	t.spend(len(whole.Allocation.GetShares()) / conditionsPerUnit)
	e.changed++
	if isPlainDrop(whole, edit) && e.changed%dropsPerUnit != 0 {
		t.spend(-1) // its visit was counted as a whole unit
	}
	return nil
}

// isPlainDrop reports whether an edit ends one job that only waits, which is the least work that any does.
func isPlainDrop(j *api.Job, edit *storepb.JobEdit) bool {
	return edit.GetEnd() != nil && j.State == api.JobState_PENDING && j.Array == nil && j.Dependency == nil && j.Component == nil
}

// coordinates reports whether the caller coordinates a job's account, and so may cancel, hold and requeue it.
func (t *turn) coordinates(j *api.Job) bool {
	return t.state.Book().Directory().Coordinates(t.by().Owner.GetUser(), j.Queueing.Account)
}

// refuse notes a job's refusal where the verb wants it reported. It returns what the job's references are to be told.
func (e *editor) refuse(j *api.Job, err error) error {
	byID := len(e.targets.filter.GetJobs()) > 0
	if byID && e.verb.itemises && j.Array != nil && !job.Ended(j) {
		e.refuseTasks(j, fault.From(err))
		return nil
	}
	// That a job has started or ended is no news to someone who changes all those of one name.
	if !byID && e.verb.reportsUnnamed && !fault.Is(err, fault.JobFinished) && !fault.Is(err, fault.NotPending) {
		e.unnamed = &api.JobFault{Job: job.Label(j), Fault: fault.From(err).Proto()}
	}
	return err
}

// refusedTasks are the tasks of one array that were refused for one reason.
type refusedTasks struct {
	array uint32
	err   *fault.Error
	tasks bitset.Set
}

func (e *editor) refuseTasks(j *api.Job, err *fault.Error) {
	// An array's records are visited together, so its groups are the last.
	var group *refusedTasks
	for _, g := range slices.Backward(e.tasks) {
		if g.array != j.Array.JobId {
			break
		}
		if g.err.Kind == err.Kind {
			group = g
		}
	}
	if group == nil {
		group = &refusedTasks{array: j.Array.JobId, err: err}
		e.tasks = append(e.tasks, group)
	}
	for task := range job.TasksOf(j.Array).All() {
		group.tasks.Add(int(task))
	}
}

func (e *editor) faults() []*api.JobFault {
	faults := e.targets.Faults()
	for _, g := range e.tasks {
		faults = append(faults, &api.JobFault{Job: fmt.Sprintf("%d_%s", g.array, g.tasks), Fault: g.err.Proto()})
	}
	if e.unnamed != nil {
		faults = append(faults, e.unnamed)
	}
	return faults
}
