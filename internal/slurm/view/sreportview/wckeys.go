package sreportview

import (
	"cmp"
	"maps"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// wckeyLines lists each user's usage under each wckey and, with sums, that of each wckey before its users'.
// History totals usage by account alone, so it is added up from the runs, which also heeds a wckey that was amended.
func (r *Report) wckeyLines(sums bool) ([]*line, error) {
	type holder struct{ wckey, user string }
	lines := map[holder]*line{}
	err := r.eachRun(func(j *api.Job, ran int64) {
		holders := []holder{{j.Queueing.GetWckey(), j.Owner.GetUser()}}
		if sums {
			holders = append(holders, holder{wckey: j.Queueing.GetWckey()})
		}
		for _, h := range holders {
			if lines[h] == nil {
				lines[h] = &line{wckey: h.wckey, user: h.user}
			}
			for _, a := range job.Held(j) {
				lines[h].seconds.Add(a.Name, a.Seconds(ran))
			}
		}
	})
	return slices.SortedFunc(maps.Values(lines), func(a, b *line) int {
		return cmp.Or(cmp.Compare(a.wckey, b.wckey), cmp.Compare(a.user, b.user))
	}), err
}

func (r *Report) byUserAndWCKey() error {
	lines, err := r.wckeyLines(false)
	if err != nil {
		return err
	}
	return r.writeLines("Cluster/User/WCKey Utilization", "Cluster,Login,Proper,WCKey", r.ranked(lines))
}

func (r *Report) byWCKey() error {
	lines, err := r.wckeyLines(true)
	if err != nil {
		return err
	}
	return r.writeLines("Cluster/WCKey/User Utilization", "Cluster,WCKey,Login,Proper", lines)
}
