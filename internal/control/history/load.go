package history

import (
	"context"

	"github.com/ncruces/go-sqlite3"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// MaxLoadSpan is how many seconds back Load can look.
const MaxLoadSpan = day

// load is the change in allocated CPUs and GPUs at each second. Every run gives back what it took, so the changes after a
// moment tell what was allocated then, and older ones can be deleted.
type load map[int64]amount

// amount has GPUs in thousandths. The table has them as numbers that need not be whole.
type amount struct{ cpus, gpus int64 }

func (a amount) plus(b amount) amount { return amount{a.cpus + b.cpus, a.gpus + b.gpus} }
func (a amount) times(n int64) amount { return amount{a.cpus * n, a.gpus * n} }

// add counts a run as spread does.
func (l load) add(j *api.Job, now int64) {
	for _, p := range job.Periods(j) {
		l.addPeriod(p, now)
	}
}

func (l load) addPeriod(j *api.Job, now int64) {
	elapsed := job.Elapsed(j, now)
	if elapsed == 0 {
		return
	}
	tres := job.Held(j)
	allocated := amount{tres.Get(job.TresCPU), tres.Find(job.TresGPU).Seconds(1000)}
	from, to := j.StartTime, j.StartTime+elapsed
	l[from] = l[from].plus(allocated)
	l[to] = l[to].plus(allocated.times(-1))
}

func (db *database) addLoad(l load) error {
	var latest int64
	for at, change := range l {
		latest = max(latest, at)
		if err := db.run("INSERT INTO load VALUES (?, ?, ? / 1000.0) "+
			"ON CONFLICT DO UPDATE SET cpus = cpus + ?2, gpus = gpus + excluded.gpus",
			number(at), number(change.cpus), number(change.gpus)); err != nil {
			return err
		}
	}
	if len(l) == 0 {
		return nil
	}
	return db.run("DELETE FROM load WHERE at < ?", number(latest-MaxLoadSpan))
}

// loadSince returns the changes after a time that ended runs made, and all that live ones did up to live.Now.
func (db *database) loadSince(from int64, live Live) (load, error) {
	changes := load{}
	err := db.transaction(func() error {
		for _, j := range live.Jobs {
			ended, err := db.has(j)
			if err != nil {
				return err
			}
			if !ended {
				changes.add(j, live.Now)
			}
		}
		return db.each("SELECT at, cpus, round(gpus * 1000) FROM load WHERE at > ?", func(s *sqlite3.Stmt) error {
			at := s.ColumnInt64(0)
			changes[at] = changes[at].plus(amount{s.ColumnInt64(1), s.ColumnInt64(2)})
			return nil
		}, number(from))
	})
	return changes, err
}

// Load totals what was allocated to all jobs in each of some equal periods, the last of which ends at live.Now.
func (s *Store) Load(ctx context.Context, q *api.GetLoadRequest, live Live) (*api.GetLoadResponse, error) {
	periods, width := int64(q.Periods), int64(q.PeriodSeconds)
	from := live.Now - periods*width
	var changes load
	if err := s.read(ctx, func(db *database) (err error) {
		changes, err = db.loadSince(from, live)
		return err
	}); err != nil {
		return nil, err
	}
	r := &api.GetLoadResponse{Start: from, IdleUntil: live.Now}
	// For each period, net sums its changes, and early weighs each by the seconds of the period before it.
	// One more period takes the changes at live.Now.
	net, early := make([]amount, periods+1), make([]amount, periods+1)
	for at, change := range changes {
		at = min(at, live.Now)
		if at > from {
			period, offset := (at-from)/width, (at-from)%width
			net[period] = net[period].plus(change)
			early[period] = early[period].plus(change.times(offset))
			r.IdleUntil = min(r.IdleUntil, at)
		}
	}
	// Walk back from the end, where every run has given back what it took. level is what was allocated as a period ended.
	r.CpuSeconds, r.GpuSeconds = make([]int64, periods), make([]int64, periods)
	level := net[periods].times(-1)
	for period := periods - 1; period >= 0; period-- {
		seconds := level.times(width).plus(early[period].times(-1))
		r.CpuSeconds[period], r.GpuSeconds[period] = seconds.cpus, (seconds.gpus+500)/1000
		level = level.plus(net[period].times(-1))
	}
	if level != (amount{}) {
		r.IdleUntil = from
	}
	return r, nil
}
