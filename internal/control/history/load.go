package history

import (
	"context"

	"github.com/ncruces/go-sqlite3"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// MaxLoadSpan is how many seconds back Load can look.
const MaxLoadSpan = day

// load is by how many CPUs and GPUs the holdings of all jobs changed, at each second.
// Every run gives back what it took, so the changes after a moment tell what was held then.
type load map[int64]held

type held struct{ cpus, gpus int64 }

// add counts a run as spread does.
func (l load) add(j *api.Job, now int64) {
	elapsed := job.Elapsed(j, now)
	if elapsed == 0 {
		return
	}
	tres := job.Held(j)
	cpus, gpus := tres.Get(job.TresCPU), tres.Get(job.TresGPU)
	from, to := j.StartTime, j.StartTime+elapsed
	l[from] = held{l[from].cpus + cpus, l[from].gpus + gpus}
	l[to] = held{l[to].cpus - cpus, l[to].gpus - gpus}
}

func (db *database) addLoad(l load) error {
	var latest int64
	for at, change := range l {
		latest = max(latest, at)
		if err := db.run("INSERT INTO load VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET cpus = cpus + ?2, gpus = gpus + ?3",
			number(at), number(change.cpus), number(change.gpus)); err != nil {
			return err
		}
	}
	if len(l) == 0 {
		return nil
	}
	return db.run("DELETE FROM load WHERE at < ?", number(latest-MaxLoadSpan))
}

// Load totals what all jobs held in each of some equal periods, the last of which ends at live.Now.
func (s *Store) Load(ctx context.Context, q *api.GetLoadRequest, live Live) (*api.GetLoadResponse, error) {
	periods, width := int64(q.Periods), int64(q.PeriodSeconds)
	from := live.Now - periods*width
	r := &api.GetLoadResponse{Start: from, IdleUntil: live.Now, CpuSeconds: make([]int64, periods+1), GpuSeconds: make([]int64, periods+1)}
	within := make([]held, periods+1)
	note := func(at int64, change held) {
		if at = min(at, live.Now); at > from {
			i, part := (at-from)/width, (at-from)%width
			within[i] = held{within[i].cpus + change.cpus, within[i].gpus + change.gpus}
			r.CpuSeconds[i], r.GpuSeconds[i] = r.CpuSeconds[i]-part*change.cpus, r.GpuSeconds[i]-part*change.gpus
			r.IdleUntil = min(r.IdleUntil, at)
		}
	}
	running := load{}
	err := s.read(ctx, func(db *database) error {
		return db.transaction(func() error {
			for _, j := range live.Jobs {
				if ended, err := db.has(j); err != nil {
					return err
				} else if !ended {
					running.add(j, live.Now)
				}
			}
			return db.each("SELECT at, cpus, gpus FROM load WHERE at > ?", func(s *sqlite3.Stmt) error {
				note(s.ColumnInt64(0), held{s.ColumnInt64(1), s.ColumnInt64(2)})
				return nil
			}, number(from))
		})
	})
	for at, change := range running {
		note(at, change)
	}
	var level held
	for i := periods; i >= 0; i-- {
		r.CpuSeconds[i], r.GpuSeconds[i] = r.CpuSeconds[i]+width*level.cpus, r.GpuSeconds[i]+width*level.gpus
		level = held{level.cpus - within[i].cpus, level.gpus - within[i].gpus}
	}
	if level != (held{}) {
		r.IdleUntil = from
	}
	r.CpuSeconds, r.GpuSeconds = r.CpuSeconds[:periods], r.GpuSeconds[:periods]
	return r, err
}
