package history

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/ncruces/go-sqlite3"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// A query first notes the keys that it selects in hits, which sorts them and
// spills to a temporary file. It then reads the rows a page at a time, so that
// a slow caller never keeps a transaction open.
const readerSetup = `PRAGMA temp_store=FILE;
CREATE TEMP TABLE hits (family INTEGER, task INTEGER, id INTEGER, run INTEGER, seq INTEGER,
	PRIMARY KEY (family, task, id, run)) WITHOUT ROWID`

const (
	// A page ends at whichever of these comes first.
	pageRows  = 512
	pageBytes = 4 << 20
	// A statement that notes runs, with the window as its first two parameters.
	noteHits = "INSERT OR IGNORE INTO hits SELECT family, task, id, run, seq FROM runs "
	inWindow = " WHERE ended >= ? AND submitted <= ?"
)

// Live is a view of the state, taken before history is read, so that a job which ends meanwhile is in one or both.
type Live struct {
	// Jobs that have ended are passed over, as history has them.
	Jobs []*api.Job
	// Steps are those that run.
	Steps []*api.Step
	Now   int64
}

// listing is one query on its way.
type listing struct {
	db   *database
	rows rowReader
	// queued holds the ended runs that could not be written yet.
	queued  map[key]Run
	query   *api.ListRunsRequest
	matcher *job.Matcher
	end     int64
	steps   map[uint32][]*api.Step
	yield   func(*api.JobRun) error
	// last waits to see whether a later run of the same job follows.
	last  *api.Job
	lists taskLists
	// amends says that some run has an amendment.
	amends bool
}

// Runs yields the runs that a query selects, ended and live, in order of job, task and run. They may share their messages,
// so yield must not change those. It answers also while history cannot be written.
func (s *Store) Runs(ctx context.Context, q *api.ListRunsRequest, live Live, yield func(*api.JobRun) error) error {
	filter := cmp.Or(proto.CloneOf(q.Filter), &api.JobFilter{})
	filter.States = nil // the listing tests those, over the window
	matcher, err := job.NewMatcher(filter)
	if err != nil {
		return err
	}
	unwritten, err := s.unwritten()
	if err != nil {
		return err
	}
	l := &listing{query: q, matcher: matcher, end: cmp.Or(q.End, math.MaxInt64), yield: yield}
	inMemory := l.gather(unwritten, live)
	return s.readFile(ctx, func(db *database) error {
		l.db, l.rows.db = db, db
		if err := db.transaction(l.noteHits); err != nil {
			return err
		}
		if err := l.amendAll(inMemory); err != nil {
			return err
		}
		if err := l.merge(inMemory); err != nil {
			return err
		}
		return db.run("DELETE FROM hits")
	})
}

// amendAll finds out whether the listing must heed amendments, and if so replaces each run by its amended record.
func (l *listing) amendAll(jobs []*api.Job) (err error) {
	l.amends, err = l.db.anyAmendments()
	for i := 0; l.amends && err == nil && i < len(jobs); i++ {
		jobs[i], err = l.db.amended(jobs[i])
	}
	return err
}

// gather notes what is not in the file, and returns the selected runs among that, in order. What has ended hides its live record.
func (l *listing) gather(unwritten []entry, live Live) (jobs []*api.Job) {
	l.queued, l.steps = map[key]Run{}, map[uint32][]*api.Step{}
	for _, e := range unwritten {
		if e.step != nil {
			l.steps[e.step.JobId] = append(l.steps[e.step.JobId], e.step)
		} else if e.Job != nil {
			l.queued[keyOf(e.Job)] = e.Run
		}
	}
	for _, step := range live.Steps {
		l.steps[step.JobId] = append(l.steps[step.JobId], step)
	}
	for _, run := range l.queued {
		if l.selects(run.Job) {
			jobs = append(jobs, run.Job)
		}
	}
	for _, j := range live.Jobs {
		if _, ended := l.queued[keyOf(j)]; !ended && !job.Ended(j) && l.selects(j) {
			jobs = append(jobs, j)
		}
	}
	slices.SortFunc(jobs, func(a, b *api.Job) int { return keyOf(a).compare(keyOf(b)) })
	return jobs
}

// Family returns how the last run of a job ended, or of each task if id names an array.
// As there may be a million, the records hold neither the request nor the allocation.
func (s *Store) Family(id uint32) (jobs []*api.Job, err error) {
	q := &api.ListRunsRequest{Filter: &api.JobFilter{Jobs: []*api.JobRef{{Id: id}}}}
	err = s.Runs(context.Background(), q, Live{}, func(run *api.JobRun) error {
		j := job.Copy(run.Job)
		j.Resources, j.Queueing, j.Program, j.Dependency, j.Allocation = nil, nil, nil, nil, nil
		jobs = append(jobs, j)
		return nil
	})
	return jobs, err
}

func (l *listing) noteHits() (err error) {
	note := func(sql string, values ...value) {
		if err == nil {
			err = l.db.run(noteHits+sql, append([]value{number(l.query.Start), number(l.end)}, values...)...)
		}
	}
	refs, uids := l.query.Filter.GetJobs(), l.query.Filter.GetUids()
	switch {
	case len(refs) > 0:
		for _, s := range spansOf(refs) {
			note("INDEXED BY runs_by_key"+inWindow+" AND family = ? AND task BETWEEN ? AND ?",
				number(s.id), number(s.first), number(s.last))
			if s.first == 0 && s.last == lastTask {
				note("INDEXED BY runs_by_id"+inWindow+" AND id = ? AND id != family", number(s.id))
			}
		}
	case len(uids) > 0:
		for _, uid := range slices.Compact(slices.Sorted(slices.Values(uids))) {
			note("INDEXED BY runs_by_user"+inWindow+" AND uid = ?", number(uid))
		}
	default:
		note("INDEXED BY runs_by_end" + inWindow)
	}
	return err
}

// span is a range of the keys of a job's tasks.
type span struct{ id, first, last uint32 }

const lastTask = math.MaxInt32

// spansOf returns ranges that hold all the named tasks and do not overlap, so that a filter which names a large array many
// times reads it once.
func spansOf(refs []*api.JobRef) (merged []span) {
	var spans []span
	for _, ref := range refs {
		if len(ref.Tasks) == 0 {
			spans = append(spans, span{ref.Id, 0, lastTask})
			continue
		}
		for _, r := range ref.Tasks {
			spans = append(spans, span{ref.Id, r.First, r.Last})
		}
		spans = append(spans, span{ref.Id, manyTasks, lastTask})
	}
	slices.SortFunc(spans, func(a, b span) int { return cmp.Or(cmp.Compare(a.id, b.id), cmp.Compare(a.first, b.first)) })
	for _, s := range spans {
		if n := len(merged); n > 0 && merged[n-1].id == s.id && s.first <= merged[n-1].last {
			merged[n-1].last = max(merged[n-1].last, s.last)
		} else {
			merged = append(merged, s)
		}
	}
	return merged
}

// merge offers the noted runs and those in memory, in order. For a run that is in both, the file's record counts.
func (l *listing) merge(inMemory []*api.Job) error {
	for after := (key{}); ; {
		page, err := l.page(after)
		if err != nil {
			return err
		}
		if len(page) == 0 {
			return l.offer(append(inMemory, nil)...)
		}
		for _, j := range page {
			after = keyOf(j)
			n, both := slices.BinarySearchFunc(inMemory, after, func(j *api.Job, k key) int { return keyOf(j).compare(k) })
			if err := l.offer(inMemory[:n]...); err != nil {
				return err
			}
			if both {
				n++
			}
			inMemory = inMemory[n:]
			if !l.selects(j) {
				continue
			}
			if err := l.offer(j); err != nil {
				return err
			}
		}
	}
}

func (l *listing) page(after key) (jobs []*api.Job, err error) {
	const sql = `SELECT record FROM hits h CROSS JOIN runs USING (seq) WHERE (h.family, h.task, h.id, h.run) > (?, ?, ?, ?)
		ORDER BY h.family, h.task, h.id, h.run LIMIT ?`
	full := l.rows.read + pageBytes
	err = l.db.each(sql, func(s *sqlite3.Stmt) error {
		if l.rows.read > full {
			return errEnough
		}
		j, err := l.rows.job(s.ColumnRawBlob(0))
		if err == nil && l.amends {
			j, err = l.db.amended(j)
		}
		jobs = append(jobs, j)
		return err
	}, append(after.values(), number(pageRows))...)
	return jobs, err
}

// selects applies the filter. As in sacct, a state matches if the run was in it at any time in the window.
func (l *listing) selects(j *api.Job) bool {
	start, states := l.query.Start, l.query.Filter.GetStates()
	started, ended := int64(math.MaxInt64), int64(math.MaxInt64)
	if j.State != api.JobState_PENDING {
		if !job.Active(j) {
			ended = j.EndTime
		}
		started = ended
		if j.Allocation != nil {
			started = j.StartTime
		}
	}
	resized := len(j.Allocation.GetResizes()) > 0
	wasIn := func(state api.JobState) bool {
		switch state {
		case api.JobState_PENDING:
			return started > max(start, j.SubmitTime)
		case api.JobState_RUNNING:
			return j.Allocation != nil && started <= l.end && ended > start
		case api.JobState_SUSPENDED, api.JobState_COMPLETING:
			return job.Shown(j) == state
		case api.JobState_RESIZING:
			return resized
		}
		return j.State == state && ended <= l.end
	}
	overlaps := ended >= start && j.SubmitTime <= l.end
	return overlaps && (len(states) == 0 || slices.ContainsFunc(states, wasIn)) &&
		(l.matcher.Matches(j) || resized && slices.ContainsFunc(job.Periods(j), l.matcher.Matches)) // as by a node that it lost
}

// offer takes the next runs; nil is the end.
func (l *listing) offer(jobs ...*api.Job) error {
	for _, j := range jobs {
		last := l.last
		l.last = j
		if last == nil {
			continue
		}
		if superseded := j != nil && j.Id == last.Id && j.Run > last.Run; superseded && !l.query.Duplicates {
			continue
		}
		if queued, ok := l.queued[keyOf(last)]; ok {
			last = queued.whole()
		}
		var err error
		if l.query.Duplicates {
			err = l.show(last)
		} else if err = l.lists.pass(last, l.show); err == nil && j == nil {
			err = l.lists.pass(nil, l.show)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (l *listing) show(j *api.Job) error {
	if len(j.Array.GetWaiting()) > 0 && !l.matcher.Matches(j) { // the tasks that were asked for have run since
		return nil
	}
	run := &api.JobRun{Job: l.matcher.Narrow(j)}
	if err := l.addSteps(run); err != nil {
		return err
	}
	if err := l.addScript(run, keyOf(j)); err != nil {
		return err
	}
	return l.yield(run)
}

func (l *listing) addSteps(run *api.JobRun) error {
	j := run.Job
	if !l.query.Steps || j.Allocation == nil {
		return nil
	}
	err := l.db.each("SELECT record FROM steps WHERE id = ? AND run = ?", func(s *sqlite3.Stmt) error {
		step, err := l.rows.step(s.ColumnRawBlob(0))
		run.Steps = append(run.Steps, step)
		return err
	}, number(j.Id), number(j.Run))
	if err != nil {
		return err
	}
	for _, step := range l.steps[j.Id] {
		if step.Run == j.Run {
			run.Steps = append(run.Steps, step)
		}
	}
	// The named steps come as batch, interactive, extern; an ended step hides its live record.
	slices.SortStableFunc(run.Steps, func(a, b *api.Step) int {
		if a.Id < 0 && b.Id < 0 {
			return cmp.Compare(b.Id, a.Id)
		}
		return cmp.Compare(a.Id, b.Id)
	})
	run.Steps = slices.CompactFunc(run.Steps, func(a, b *api.Step) bool { return a.Id == b.Id })
	return nil
}

func (l *listing) addScript(run *api.JobRun, k key) error {
	if !l.query.Scripts {
		return nil
	}
	run.Script = l.queued[k].Script
	const sql = "SELECT text FROM runs JOIN scripts ON hash = script WHERE (family, task, id, run) = (?, ?, ?, ?)"
	return l.db.each(sql, func(s *sqlite3.Stmt) error {
		run.Script = s.ColumnBlob(0, nil)
		return nil
	}, k.values()...)
}
