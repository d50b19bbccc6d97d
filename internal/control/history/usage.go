package history

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/ncruces/go-sqlite3"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// Usage is totalled by these periods, so that a year is 365 rows for each user.
const (
	Hour = 3600
	day  = 24 * Hour
)

type consumer struct{ tres, account, user string }

type bucket struct {
	period, start int64
	consumer
}

// spread adds an ended run's resource-seconds to the hours and days that it ran in.
func spread(j *api.Job, usage map[bucket]int64) {
	for _, p := range job.Periods(j) {
		spreadPeriod(p, usage)
	}
}

func spreadPeriod(j *api.Job, usage map[bucket]int64) {
	from, to := j.StartTime, j.StartTime+job.Elapsed(j, j.EndTime)
	if from == to {
		return
	}
	for _, a := range job.Held(j) {
		c := consumer{a.Name, j.Queueing.GetAccount(), j.Owner.GetUser()}
		for _, period := range [...]int64{Hour, day} {
			for start := from - from%period; start < to; start += period {
				usage[bucket{period, start, c}] += a.Seconds(min(to, start+period) - max(from, start))
			}
		}
	}
}

func (db *database) addUsage(usage map[bucket]int64) error {
	for b, seconds := range usage {
		if err := db.run("INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET seconds = seconds + ?6",
			number(b.period), text(b.tres), number(b.start), text(b.account), text(b.user), number(seconds)); err != nil {
			return err
		}
	}
	return nil
}

// Usage totals resource-seconds by account and user over whole hours. live is as for Runs.
func (s *Store) Usage(ctx context.Context, q *api.GetUsageRequest, live Live) (totals []*api.UsageTotal, err error) {
	from, to, sums := q.Start-q.Start%Hour, q.End-q.End%Hour, map[consumer]int64{}
	tres := slices.Compact(slices.Sorted(slices.Values(q.Tres)))
	err = s.read(ctx, func(db *database) error {
		return db.transaction(func() error {
			for _, name := range tres {
				if err := db.sumEnded(sums, name, from, to); err != nil {
					return err
				}
			}
			return db.sumLive(sums, tres, from, to, live)
		})
	})
	for _, c := range slices.SortedFunc(maps.Keys(sums), func(a, b consumer) int {
		return cmp.Or(cmp.Compare(a.account, b.account), cmp.Compare(a.user, b.user), cmp.Compare(a.tres, b.tres))
	}) {
		totals = append(totals, &api.UsageTotal{Account: c.account, User: c.user, Tres: c.tres, Seconds: sums[c]})
	}
	return totals, err
}

// sumEnded reads the daily totals for whole days, and the hourly ones for the two ends.
func (db *database) sumEnded(sums map[consumer]int64, tres string, from, to int64) error {
	firstDay := min(to, (from+day-1)/day*day)
	lastDay := max(firstDay, to/day*day)
	const sql = "SELECT account, user, seconds FROM usage WHERE period = ? AND tres = ? AND start >= ? AND start < ?"
	type periods struct{ period, from, to int64 }
	for _, span := range []periods{{Hour, from, firstDay}, {day, firstDay, lastDay}, {Hour, lastDay, to}} {
		if err := db.each(sql, func(s *sqlite3.Stmt) error {
			sums[consumer{tres, s.ColumnText(0), s.ColumnText(1)}] += s.ColumnInt64(2)
			return nil
		}, number(span.period), text(tres), number(span.from), number(span.to)); err != nil {
			return err
		}
	}
	return nil
}

func (db *database) sumLive(sums map[consumer]int64, tres []string, from, to int64, live Live) error {
	for _, j := range live.Jobs {
		if j.Allocation == nil || j.StartTime >= to {
			continue
		}
		ended, err := db.has(j)
		if err != nil {
			return err
		}
		for _, p := range job.Periods(j) {
			seconds := min(to, p.StartTime+job.Elapsed(p, live.Now)) - max(from, p.StartTime)
			for _, a := range job.Held(p) {
				if !ended && seconds > 0 && slices.Contains(tres, a.Name) {
					sums[consumer{a.Name, j.Queueing.GetAccount(), j.Owner.GetUser()}] += a.Seconds(seconds)
				}
			}
		}
	}
	return nil
}

// has reports whether a run that was live has ended since.
func (db *database) has(j *api.Job) (bool, error) {
	n, err := db.integer("SELECT count(*) FROM runs WHERE (family, task, id, run) = (?, ?, ?, ?)", keyOf(j).values()...)
	return n > 0, err
}
