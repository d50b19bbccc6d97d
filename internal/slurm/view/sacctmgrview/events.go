package sacctmgrview

import (
	"cmp"
	"fmt"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
)

type event = *api.NodeEvent

// OutageState is the State column of an event: DOWN or DRAIN, with * if the node did not respond.
func OutageState(e event) string {
	return format.Either(e.Outage.Drain, "DRAIN", "DOWN") + format.Either(e.Outage.Silent, "*", "")
}

// EventFields returns the columns of `show event`.
func EventFields(q *Query, times units.TimeFormat, now int64) format.Fields[event] {
	return format.Fields[event]{
		format.Sized("Cluster", 10, func(event) string { return q.Cluster }),
		format.Headed("ClusterNodes", "Cluster Nodes", 20, func(event) string { return "" }),
		format.Sized("NodeName", -15, event.GetNode),
		format.Sized("TimeStart", 19, func(e event) string { return times.Format(e.Start) }).Also("Start"),
		format.Sized("TimeEnd", 19, func(e event) string { return times.Format(e.End) }).Also("End"),
		format.Sized("Duration", 13, func(e event) string { return units.Clock(cmp.Or(e.End, now) - e.Start) }),
		format.Sized("Event", 7, func(event) string { return "Node" }),
		format.Sized("State", 6, OutageState),
		format.Sized("Reason", 30, func(e event) string { return e.Outage.Reason }),
		format.Sized("User", 10, func(e event) string { return fmt.Sprintf("%s(%d)", e.Outage.User, e.Outage.Uid) }),
		format.Sized("TRES", 20, func(e event) string {
			var tres job.Tres
			for _, amount := range e.Tres {
				tres.Add(amount.Name, int64(amount.Count))
			}
			return tres.Tracked(q.Tres).Sorted().String()
		}),
	}
}
