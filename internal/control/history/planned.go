package history

import (
	"cmp"
	"context"
	"iter"
	"maps"
	"slices"

	"github.com/ncruces/go-sqlite3"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// sreport's Planned is the idle time that jobs were waiting for, hour by hour: a queue on Monday does not excuse an idle Sunday.
// So the CPU-seconds that all runs waited for, and held, are totalled for each hour.
const demandTable = `CREATE TABLE demand (hour INTEGER PRIMARY KEY, waited INTEGER, allocated INTEGER)`

// hourly totals amounts that last for some time. It notes only the hours in which the amount changes, so that a million jobs
// which have waited for a week cost no more than if they had waited for a minute.
type hourly map[int64]change

// change is by how much an amount rose within an hour, and what that came to by the hour's end.
type change struct{ amount, seconds int64 }

func (h hourly) add(from, to, amount int64) {
	if from >= to {
		return
	}
	for _, edge := range [...][2]int64{{from, amount}, {to, -amount}} {
		hour := edge[0] - edge[0]%Hour
		h[hour] = change{h[hour].amount + edge[1], h[hour].seconds + edge[1]*(hour+Hour-edge[0])}
	}
}

// totals yields each hour that has any, in order.
func (h hourly) totals() iter.Seq2[int64, int64] {
	return func(yield func(hour, seconds int64) bool) {
		var level, hour int64
		for _, next := range slices.Sorted(maps.Keys(h)) {
			for ; level != 0 && hour < next; hour += Hour {
				if !yield(hour, level*Hour) {
					return
				}
			}
			if seconds := level*Hour + h[next].seconds; seconds != 0 && !yield(next, seconds) {
				return
			}
			level, hour = level+h[next].amount, next+Hour
		}
	}
}

// demand is in CPUs.
type demand struct{ waited, allocated hourly }

func newDemand() demand { return demand{hourly{}, hourly{}} }

// add counts a run up to its end or, if it is live, up to now.
func (d demand) add(j *api.Job, now int64) {
	waitedUntil := now
	if j.State != api.JobState_PENDING && j.Allocation != nil {
		for _, p := range job.Periods(j) {
			d.allocated.add(p.StartTime, p.StartTime+job.Elapsed(p, now), job.Held(p).Get(job.TresCPU))
		}
		waitedUntil = j.StartTime
	}
	if j.EligibleTime > 0 && j.EligibleTime < waitedUntil {
		d.waited.add(j.EligibleTime, waitedUntil, int64(job.MinCPUs(j.Resources))*int64(job.Count(j)))
	}
}

func (db *database) addDemand(d demand) error {
	const sql = "INSERT INTO demand VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET waited = waited + ?2, allocated = allocated + ?3"
	for hour, seconds := range d.waited.totals() {
		if err := db.run(sql, number(hour), number(seconds), number(0)); err != nil {
			return err
		}
	}
	for hour, seconds := range d.allocated.totals() {
		if err := db.run(sql, number(hour), number(0), number(seconds)); err != nil {
			return err
		}
	}
	return nil
}

// Planned returns the CPU-seconds that eligible jobs waited for from one whole hour up to a time, and how many of those were
// idle and in service in the same hour. live is as for Runs.
func (s *Store) Planned(ctx context.Context, from, to int64, live Live) (waited, planned int64, err error) {
	d, inService := newDemand(), hourly{}
	err = s.Events(ctx, from, to, func(e *api.NodeEvent) {
		for _, amount := range e.Tres {
			if amount.Name == job.TresCPU && e.Outage == nil {
				inService.add(max(from, e.Start), min(to, cmp.Or(e.End, to)), int64(amount.Count))
			}
		}
	})
	if err != nil {
		return 0, 0, err
	}
	waits, idle := map[int64]int64{}, maps.Collect(inService.totals())
	err = s.read(ctx, func(db *database) error {
		return db.transaction(func() error {
			if err := db.liveDemand(d, live); err != nil {
				return err
			}
			if has, err := db.hasAuditFormat(); !has {
				return err
			}
			const sql = "SELECT hour, waited, allocated FROM demand WHERE hour >= ? AND hour < ?"
			return db.each(sql, func(s *sqlite3.Stmt) error {
				waits[s.ColumnInt64(0)] += s.ColumnInt64(1)
				idle[s.ColumnInt64(0)] -= s.ColumnInt64(2)
				return nil
			}, number(from), number(to))
		})
	})
	for hour, seconds := range d.waited.totals() {
		waits[hour] += seconds
	}
	for hour, seconds := range d.allocated.totals() {
		idle[hour] -= seconds
	}
	for hour, seconds := range waits {
		if from <= hour && hour < to {
			waited, planned = waited+seconds, planned+max(0, min(seconds, idle[hour]))
		}
	}
	return waited, planned, err
}

func (db *database) liveDemand(d demand, live Live) (err error) {
	for _, j := range live.Jobs {
		ended := job.Ended(j)
		if job.Allocated(j) {
			if ended, err = db.has(j); err != nil {
				return err
			}
		}
		if !ended {
			d.add(j, live.Now)
		}
	}
	return nil
}
