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
	pageRows = 512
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
	*database
	query   *api.ListRunsRequest
	matcher *job.Matcher
	end     int64
	steps   map[uint32][]*api.Step
	yield   func(*api.JobRun) error
	// last waits to see whether a later run of the same job follows.
	last *api.Job
}

// Runs yields the runs that a query selects, ended and live, in order of job, task and run.
func (s *Store) Runs(ctx context.Context, q *api.ListRunsRequest, live Live, yield func(*api.JobRun) error) error {
	filter := cmp.Or(proto.CloneOf(q.Filter), &api.JobFilter{})
	filter.States = nil // the listing tests those, over the window
	matcher, err := job.NewMatcher(filter)
	if err != nil {
		return err
	}
	l := &listing{query: q, matcher: matcher, end: cmp.Or(q.End, math.MaxInt64), steps: map[uint32][]*api.Step{}, yield: yield}
	for _, step := range live.Steps {
		l.steps[step.JobId] = append(l.steps[step.JobId], step)
	}
	var jobs []*api.Job
	for _, j := range live.Jobs {
		if !job.Ended(j) && l.selects(j) {
			jobs = append(jobs, j)
		}
	}
	slices.SortFunc(jobs, func(a, b *api.Job) int { return keyOf(a).compare(keyOf(b)) })
	return s.read(ctx, func(db *database) error {
		l.database = db
		if err := db.transaction(l.noteHits); err != nil {
			return err
		}
		if err := l.merge(jobs); err != nil {
			return err
		}
		return db.run("DELETE FROM hits")
	})
}

// Family returns the last run of a job, or of each task if id names an array.
func (s *Store) Family(id uint32) (jobs []*api.Job, err error) {
	q := &api.ListRunsRequest{Filter: &api.JobFilter{Jobs: []*api.JobRef{{Id: id}}}}
	err = s.Runs(context.Background(), q, Live{}, func(run *api.JobRun) error {
		jobs = append(jobs, run.Job)
		return nil
	})
	return jobs, err
}

func (l *listing) noteHits() (err error) {
	note := func(sql string, values ...value) {
		if err == nil {
			err = l.run(noteHits+sql, append([]value{number(l.query.Start), number(l.end)}, values...)...)
		}
	}
	const ofFamily = "INDEXED BY runs_by_key" + inWindow + " AND family = ? AND task BETWEEN ? AND ?"
	refs, uids := l.query.Filter.GetJobs(), l.query.Filter.GetUids()
	for _, ref := range refs {
		if len(ref.Tasks) == 0 {
			note(ofFamily, number(ref.Id), number(0), number(math.MaxInt32))
			note("INDEXED BY runs_by_id"+inWindow+" AND id = ? AND id != family", number(ref.Id))
			continue
		}
		for _, r := range ref.Tasks {
			note(ofFamily, number(ref.Id), number(r.First), number(r.Last))
		}
		note(ofFamily, number(ref.Id), number(manyTasks), number(math.MaxInt32))
	}
	if len(refs) > 0 {
		return err
	}
	for _, uid := range uids {
		note("INDEXED BY runs_by_user"+inWindow+" AND uid = ?", number(uid))
	}
	if len(uids) == 0 {
		note("INDEXED BY runs_by_end" + inWindow)
	}
	return err
}

// merge offers the noted runs and the live ones in order. A run that is both has ended.
func (l *listing) merge(live []*api.Job) error {
	for after := (key{}); ; {
		page, err := l.page(after)
		if err != nil {
			return err
		}
		if len(page) == 0 {
			return l.offer(append(live, nil)...)
		}
		for _, j := range page {
			after = keyOf(j)
			n, both := slices.BinarySearchFunc(live, after, func(j *api.Job, k key) int { return keyOf(j).compare(k) })
			if err := l.offer(live[:n]...); err != nil {
				return err
			}
			if live = live[n:]; both {
				live = live[1:]
			}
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
	err = l.each(`SELECT record FROM hits h CROSS JOIN runs USING (seq) WHERE (h.family, h.task, h.id, h.run) > (?, ?, ?, ?)
		ORDER BY h.family, h.task, h.id, h.run LIMIT ?`, func(s *sqlite3.Stmt) error {
		jobs = append(jobs, &api.Job{})
		return jobs[len(jobs)-1].UnmarshalVT(s.ColumnRawBlob(0))
	}, append(after.values(), number(pageRows))...)
	return jobs, err
}

func (l *listing) selects(j *api.Job) bool {
	start, states := l.query.Start, l.query.Filter.GetStates()
	started, ended := int64(math.MaxInt64), int64(math.MaxInt64)
	if j.State != api.JobState_PENDING {
		if !job.Active(j) {
			ended = j.EndTime
		}
		if started = ended; j.Allocation != nil {
			started = j.StartTime
		}
	}
	wasIn := func(state api.JobState) bool {
		switch state {
		case api.JobState_PENDING:
			return started > max(start, j.SubmitTime)
		case api.JobState_RUNNING:
			return j.Allocation != nil && started <= l.end && ended > start
		case api.JobState_SUSPENDED, api.JobState_COMPLETING:
			return job.Shown(j) == state
		}
		return j.State == state && ended <= l.end
	}
	return ended >= start && j.SubmitTime <= l.end && (len(states) == 0 || slices.ContainsFunc(states, wasIn)) && l.matcher.Matches(j)
}

// offer takes the next runs; nil is the end.
func (l *listing) offer(jobs ...*api.Job) error {
	for _, j := range jobs {
		last := l.last
		if l.last = j; last == nil || !l.query.Duplicates && j != nil && j.Id == last.Id && j.Run > last.Run {
			continue
		}
		run := &api.JobRun{Job: l.matcher.Narrow(last)}
		if err := l.addSteps(run); err != nil {
			return err
		}
		if err := l.addScript(run, keyOf(last)); err != nil {
			return err
		}
		if err := l.yield(run); err != nil {
			return err
		}
	}
	return nil
}

func (l *listing) addSteps(run *api.JobRun) error {
	j := run.Job
	if !l.query.Steps || j.Allocation == nil {
		return nil
	}
	err := l.each("SELECT record FROM steps WHERE id = ? AND run = ?", func(s *sqlite3.Stmt) error {
		run.Steps = append(run.Steps, &api.Step{})
		return run.Steps[len(run.Steps)-1].UnmarshalVT(s.ColumnRawBlob(0))
	}, number(j.Id), number(j.Run))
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
	return err
}

func (l *listing) addScript(run *api.JobRun, k key) error {
	if !l.query.Scripts {
		return nil
	}
	return l.each("SELECT text FROM runs JOIN scripts ON hash = script WHERE (family, task, id, run) = (?, ?, ?, ?)", func(s *sqlite3.Stmt) error {
		run.Script = s.ColumnBlob(0, nil)
		return nil
	}, k.values()...)
}
