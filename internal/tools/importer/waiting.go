package importer

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/model/jobspec"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
)

// A waiting job must run in one of the two clusters, and the import may be killed between any two steps. So:
//
//  1. This cluster is asked whether it would take the job. If not, the job is left as it is.
//  2. The job is marked in Slurm, at the end of its AdminComment. The mark keeps the hold and the age that the job has, as the
//     next step erases those.
//  3. It is held, as only an administrator can undo.
//  4. Slurm's queue is read again. What has started in the meantime is given back, and stays there.
//  5. The job is queued here. If that is refused, and this cluster confirms that it lacks the job, it is given back.
//  6. The mark is changed to say that the job has moved, so that no other import takes it.
//
// A later import finds a marked job, and goes on from the first step. The held copy is never cancelled, as that would start
// whatever waits for its end in Slurm.

// A mark is what an import has noted on a job in Slurm.
type mark struct {
	hold               api.Hold
	eligible, accruing int64
	moved              bool
}

const movedMark = "[moved to Sluice]"

// The patterns are compiled when they are first needed, or every command would wait for that.
var markPattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`\[moving to Sluice: (\w+) (\d+) (\d+)\]$|` + regexp.QuoteMeta(movedMark) + `$`)
})

func (m mark) String() string {
	return format.Either(m.moved, movedMark, fmt.Sprintf("[moving to Sluice: %v %d %d]", m.hold, m.eligible, m.accruing))
}

// mark returns the job's mark, or if it has none the one that it would get.
func (q *queued) mark() (_ mark, marked bool) {
	if found := markPattern().FindStringSubmatch(q.AdminComment); found != nil {
		return mark{api.Hold(api.Hold_value[found[1]]), amountIn(found[2]), amountIn(found[3]), found[0] == movedMark}, true
	}
	m := mark{eligible: q.Eligible.Number, accruing: q.Accruing.Number}
	if q.Held {
		m.hold = format.Either(q.Reason == "JobHeldUser", api.Hold_HELD_BY_USER, api.Hold_HELD_BY_ADMIN)
	}
	return m, false
}

func (q *queued) marked() bool { _, marked := q.mark(); return marked }

func (q *queued) moved() bool { m, _ := q.mark(); return m.moved }

func (q *queued) unmarkedComment() string { return markPattern().ReplaceAllString(q.AdminComment, "") }

// A move is one import's work on the waiting jobs.
type move struct {
	*importer
	store *jobStore
	// awaited has the jobs that some other depends on.
	awaited        map[uint32]bool
	brought, known int
}

func (im *importer) waiting(ctx context.Context) error {
	im.Progress("Reading the queue")
	families, err := im.Slurm.queue(ctx)
	if err != nil {
		return err
	}
	m := &move{importer: im, store: &jobStore{dir: im.theirs["StateSaveLocation"]}, awaited: awaitedIn(families)}
	// An emulated cluster is a rehearsal. Slurm keeps its jobs, and the copies here are held.
	rehearsal := im.ours.Mode == api.Mode_EMULATED
	chosen, running := map[uint32]bool{}, 0
	for i, f := range families {
		im.Progress(fmt.Sprintf("Checking waiting jobs: %d of %d", i, len(families)))
		running += len(f.records) - len(f.waiting())
		if chosen[f.id], err = m.choose(ctx, f, !im.DryRun && !rehearsal); err != nil {
			return err
		}
	}
	if !im.DryRun && !rehearsal {
		if families, err = im.Slurm.queue(ctx); err != nil {
			return err
		}
	}
	for i, f := range families {
		im.Progress(fmt.Sprintf("Bringing waiting jobs: %d of %d", i, len(families)))
		switch {
		case !chosen[f.id]:
		case im.DryRun:
			m.brought++
		case rehearsal:
			err = m.settle(ctx, f, m.queueHere(ctx, f, false))
		default:
			err = m.bring(ctx, f)
		}
		if err != nil {
			return err
		}
	}
	im.Brought(format.Counted(m.brought, "waiting job") + format.Either(rehearsal, ", held here and untouched in Slurm", "") +
		format.Either(m.known > 0, fmt.Sprintf("; %d had come before", m.known), ""))
	if running > 0 {
		im.Note(fmt.Sprintf("Slurm is still running %s; import again afterwards, for history and for what depends on it",
			format.Counted(running, "job")))
	}
	return nil
}

func awaitedIn(families []family) map[uint32]bool {
	awaited := map[uint32]bool{}
	for _, f := range families {
		for _, q := range f.records {
			dependency, _ := jobspec.Dependency(q.dependency()) // a job with a bad one is refused
			for _, c := range dependency.GetConditions() {
				awaited[c.JobId] = true
			}
		}
	}
	return awaited
}

// choose does the first three steps, or without seize only the first. It reports whether the family is to be brought.
func (m *move) choose(ctx context.Context, f family, seize bool) (bool, error) {
	waiting := f.waiting()
	if len(waiting) == 0 {
		return false, nil
	}
	known, err := m.has(ctx, f)
	switch {
	case err != nil:
		return false, err
	case known:
		m.known++
		return false, m.confirm(ctx, f, seize)
	case slices.ContainsFunc(waiting, (*queued).moved):
		m.Left(f.name(), "it has moved to a Sluice cluster before; to bring it again, remove "+movedMark+" from its AdminComment")
		return false, nil
	}
	err = m.queueHere(ctx, f, true)
	// A dry run has not brought what these refusals miss.
	if m.DryRun && (fault.Is(err, fault.InvalidAccount) || fault.Is(err, fault.InvalidQOS) ||
		fault.Is(err, fault.InvalidReservation)) {
		err = nil
	}
	if err == nil && seize {
		err = m.seize(ctx, waiting)
	}
	if refused(ctx, err) && seize {
		return false, errors.Join(m.leave(f, err), m.giveBack(ctx, waiting))
	} else if refused(ctx, err) {
		return false, m.leave(f, err)
	}
	return err == nil, err
}

// leave reports a family that stays in Slurm, unless the cause would hold for every other too.
func (m *move) leave(f family, why error) error {
	if fault.Is(why, noStateFolder) {
		return why
	}
	m.Left(f.name(), cause(why))
	return nil
}

func (f family) name() string { return "waiting job " + format.Int(f.id) }

// has asks this cluster whether a family has been brought.
func (m *move) has(ctx context.Context, f family) (bool, error) {
	answer, err := m.imports.ImportJob(ctx, &api.ImportJobRequest{Id: f.id, DryRun: m.DryRun})
	return answer.GetKnown(), err
}

func (m *move) queueHere(ctx context.Context, f family, dryRun bool) error {
	request, err := m.requestFor(ctx, f)
	if err != nil {
		return err
	}
	request.DryRun = dryRun
	answer, err := m.imports.ImportJob(ctx, request)
	if !dryRun {
		for _, note := range answer.GetNotes() {
			m.Note(f.name() + ": " + note)
		}
	}
	return err
}

func (m *move) setComment(ctx context.Context, q *queued, ending string) error {
	comment := q.unmarkedComment() + ending
	_, err := m.Slurm.output(ctx, "scontrol", "update", "JobId="+q.ref(), "AdminComment="+comment)
	if err == nil {
		q.AdminComment = comment
	}
	return err
}

func (m *move) seize(ctx context.Context, records []*queued) error {
	// All are marked first, as to hold one part of a heterogeneous job holds the others.
	for _, q := range records {
		if now, marked := q.mark(); !marked {
			if err := m.setComment(ctx, q, now.String()); err != nil {
				return err
			}
		}
	}
	_, err := m.Slurm.output(ctx, "scontrol", "hold", format.Join(records, (*queued).ref))
	return err
}

// giveBack undoes seize.
func (m *move) giveBack(ctx context.Context, records []*queued) error {
	for _, q := range records {
		was, marked := q.mark()
		if !marked || was.moved {
			continue
		}
		if was.hold != api.Hold_HELD_BY_ADMIN {
			verb := format.Either(was.hold == api.Hold_HELD_BY_USER, "uhold", "release")
			// A job that has ended by now needs nothing.
			if _, err := m.Slurm.output(ctx, "scontrol", verb, q.ref()); err != nil && !strings.Contains(cause(err), "finished") {
				return err
			}
		}
		if err := m.setComment(ctx, q, ""); err != nil && !strings.Contains(cause(err), "finished") {
			return err
		}
	}
	return nil
}

// bring does the last three steps, for a family as it stands after the hold.
func (m *move) bring(ctx context.Context, f family) error {
	waiting := f.waiting()
	started := slices.DeleteFunc(slices.Clone(f.records), (*queued).waits)
	if err := m.giveBack(ctx, started); err != nil || len(waiting) == 0 {
		return err
	}
	err := errors.New("it changed while it was being held; import again")
	if !slices.ContainsFunc(waiting, func(q *queued) bool { return !q.Held || q.Reason == "JobHeldUser" || !q.marked() }) {
		err = m.queueHere(ctx, f, false)
	}
	if refused(ctx, err) {
		// An earlier attempt may have gone through, with its answer lost.
		if known, unsure := m.has(ctx, f); unsure != nil {
			return unsure
		} else if !known {
			return errors.Join(m.leave(f, err), m.giveBack(ctx, waiting))
		}
		err = nil
	}
	if err = m.settle(ctx, f, err); err != nil {
		return err
	}
	return m.confirm(ctx, f, true)
}

// settle counts a family that was queued here, or reports the refusal.
func (m *move) settle(ctx context.Context, f family, err error) error {
	if refused(ctx, err) {
		return m.leave(f, err)
	} else if err == nil {
		m.brought++
	}
	return err
}

// confirm does the last step for a family that is here, unless Slurm is not to be changed.
func (m *move) confirm(ctx context.Context, f family, change bool) error {
	for _, q := range f.waiting() {
		switch {
		case !q.marked():
			continue // a task that ran in Slurm and was requeued, or a rehearsal
		case !q.Held:
			m.Left("job "+q.ref()+" in Slurm", "it has moved here, and somebody has released it there; cancel one of the two")
		case change && !q.moved():
			if err := m.setComment(ctx, q, movedMark); err != nil {
				return err
			}
		}
		delete(m.unrecorded, q.ID) // it will end here
	}
	return nil
}

var dependencyStatus = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\(\w+\)|_\*`) })

// dependency returns the job's as sbatch takes it. Slurm adds how each condition stands, and a star to a whole array.
func (q *queued) dependency() string { return dependencyStatus().ReplaceAllString(q.Dependency, "") }

func uts(t int64) string { return "uts" + strconv.FormatInt(t, 10) }
