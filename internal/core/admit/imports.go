package admit

import (
	"math"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/jobspec"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// importGap is how many ids are left to a Slurm that goes on running.
const importGap = 10_000_000

// NeedsGap reports whether new ids must move up, to stay clear of a Slurm that has come to an id. They stay while half of the
// gap is left, so that each import does not use up more.
func NeedsGap(s *state.State, id uint32) bool { return uint64(s.NextID()) < uint64(id)+importGap/2 }

// LeaveGap makes a request to move new ids well above one of Slurm's.
func LeaveGap(by Actor, id uint32) *Request {
	return inOneTurn(Call{Actor: by}, phaseAlone, func(t *turn) error {
		const round = importGap / 10
		next := (uint64(id)+importGap)/round*round + round
		if next > LastID {
			return fault.Hintf(fault.InvalidJob, "no ids would be left above Slurm's %d", id)
		}
		t.nextID = max(t.nextID, uint32(next))
		t.addImport(&storepb.Import{})
		return nil
	})
}

func (t *turn) addImport(imported *storepb.Import) {
	t.add(&storepb.Action{Kind: &storepb.Action_Import{Import: imported}})
}

// Import makes a request to log runs or outcomes that the leader has checked against history.
func Import(by Actor, imported *storepb.Import) *Request {
	return inOneTurn(Call{Actor: by}, phaseAlone, func(t *turn) error {
		imported.Outcomes = inOrder(imported.Outcomes)
		t.addImport(imported)
		return nil
	})
}

// ImportUsage makes a request to put Slurm's usage in the place of what the last import brought.
func ImportUsage(by Actor, usage []*api.DecayedUsage) *Request {
	return inOneTurn(Call{Actor: by}, phaseAlone, func(t *turn) error {
		book := t.state.Book()
		usage = slices.DeleteFunc(usage, func(u *api.DecayedUsage) bool { return !book.Knows(u) })
		for _, u := range usage {
			u.Time = t.now
			if slices.ContainsFunc(u.Seconds, func(w *api.Weight) bool { return !(w.Weight >= 0 && w.Weight < math.MaxInt64) }) {
				return fault.Hintf(fault.BadRequest, "the usage of %s%s is negative or too large", u.Account, u.Qos)
			}
		}
		records := &storepb.AccountRecords{Usage: book.Reimported(t.state.ImportedUsage(), usage, t.now)}
		if len(records.Usage) > 0 {
			t.add(&storepb.Action{Kind: &storepb.Action_Accounts{Accounts: records}})
			t.addImport(&storepb.Import{Usage: &storepb.ImportedUsage{Usage: usage}})
		}
		return nil
	})
}

// MayImportFor refuses an administrator who may not queue a job as its owner. To do that is to run a script as them.
func MayImportFor(by Actor, owner *api.Owner, cfg *api.Config) error {
	switch me := by.Owner; {
	case me.Uid == 0 && (owner.Uid == 0 || cfg.Mode != api.Mode_PERSONAL && !cfg.Pilots || cfg.MultiUser):
		return nil
	case me.Uid == 0:
		return fault.Hintf(fault.AccessDenied, "it is %s's, and this cluster is for root alone", owner.User)
	case !node.Shared(cfg) && me.Uid == cfg.OwnerUid && me.Uid == owner.Uid && me.Gid == owner.Gid:
		return nil
	}
	return fault.Hintf(fault.AccessDenied, "only root may bring a job of user %s and group %s", owner.User, owner.Group)
}

// ImportJob makes a request to queue a job that waited in Slurm, whose ids the leader has found to be free.
// The site's submit plugins are not asked, as Slurm's have had their say.
func ImportJob(by Actor, owner *api.Owner, req *api.ImportJobRequest) *Request {
	u := newSubmission(&api.SubmitRequest{Jobs: req.Jobs}, nil)
	return inOneTurn(Call{Actor: by}, phaseAlone, func(t *turn) error {
		if err := t.checkRoom(len(req.Jobs), 0); err != nil {
			return err
		}
		p, admissions := &part{}, t.admissions.Fork()
		for i, spec := range req.Jobs {
			j, notes, err := u.prepared[i].New(jobspec.Caller{Owner: owner, Vetted: true}, t.cluster())
			if err != nil {
				return err
			}
			t.note(notes)
			t.takeOver(j, req)
			if len(req.Jobs) > 1 {
				j.Component = &api.Component{Offset: uint32(i), Size: uint32(len(req.Jobs))}
			}
			p.conditions += state.ConditionLoad(j.Dependency)
			if err := t.checkConditions(j, p.conditions); err != nil {
				return err
			}
			if err := t.admit(j, nil, admissions); err != nil {
				return err
			}
			p.add(j, spec)
		}
		if len(p.jobs) > 1 {
			if _, err := admissions.AdmitParts(p.jobs); err != nil {
				return err
			}
		}
		if !req.DryRun {
			submit := p.decision()
			submit.FirstId = req.Id
			t.request.others.Note(by, p.jobs[0])
			t.add(&storepb.Action{Kind: &storepb.Action_Submit{Submit: submit}})
		}
		return nil
	})
}

// takeOver gives a new job the past that it had in Slurm.
func (t *turn) takeOver(j *api.Job, req *api.ImportJobRequest) {
	j.Imported, j.Run, j.Hold = true, req.Restarts, req.Hold
	j.SubmitTime, j.EligibleTime = min(req.SubmitTime, t.now), min(req.EligibleTime, t.now)
	if all := job.Tasks(req.Tasks); j.Array != nil && len(all) > 0 {
		a := j.Array
		a.First, a.Last = min(a.First, all[0].First), max(a.Last, all[len(all)-1].Last)
		a.Step, a.Count = all[0].Step, uint32(all.Count())
	}
	if t.state.Config().Mode == api.Mode_EMULATED {
		// This is a rehearsal. The job is still Slurm's to run, and its owner has not asked for mail about a copy.
		j.Hold, j.Queueing.MailEvents = api.Hold_HELD_BY_ADMIN, nil
	}
}
