package sacctmgr

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/cli/format"
	"github.com/sluice-hpc/sluice/internal/cli/ledger"
	"github.com/sluice-hpc/sluice/internal/cli/listing"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/core/account"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

type event = *api.NodeEvent

// eventQuery is the `where` part of `show event`.
type eventQuery struct {
	window api.ListOutagesRequest
	// dated says that a start was given, and byState that states were.
	dated, byState bool
	tests          []func(event) bool
}

func (q *eventQuery) among(wanted []string, text func(event) string) {
	q.tests = append(q.tests, func(e event) bool {
		return slices.ContainsFunc(wanted, func(w string) bool { return strings.EqualFold(w, text(e)) })
	})
}

func (q *eventQuery) read(c *cli.Call, word, cluster string, now time.Time) (err error) {
	keys := strings.Fields("Start End Nodes States Reason User Event CondFlags Clusters All_Clusters All_Time")
	typed, text, _ := strings.Cut(word, "=")
	key, _ := account.Lookup(keys, typed, strings.Clone)
	switch text = strings.Trim(text, `'"`); {
	case key == "Start":
		q.window.Start, err = ledger.ParseTime(c, text, now)
		q.dated = true
	case key == "All_Time":
		q.dated = true
	case key == "End":
		q.window.End, err = ledger.ParseTime(c, text, now)
	case key == "Nodes":
		var names []string
		names, err = hostlist.Expand(text)
		q.among(names, event.GetNode)
	case key == "States":
		q.among(cli.Words(text), func(e event) string { return strings.TrimSuffix(outageState(e), "*") })
		q.byState = true
	case key == "Reason":
		q.among(strings.Split(text, ","), func(e event) string { return e.Outage.Reason })
	case key == "User":
		q.among(cli.Words(text), func(e event) string { return e.Outage.User })
	case key == "CondFlags" && strings.EqualFold(text, "Open"):
		q.tests = append(q.tests, isOpen)
	case key == "Clusters":
		err = listing.CheckCluster(text, cluster)
	case key == "All_Clusters", key == "Event" && strings.EqualFold(text, "Node"):
	default:
		return fault.Hintf(fault.Kind("Unknown condition: "+word), "the events are those of nodes, and the conditions are %s", strings.Join(keys, ", "))
	}
	return err
}

func isOpen(e event) bool { return e.End == 0 }

func outageState(e event) string {
	return format.Either(e.Outage.Drain, "DRAIN", "DOWN") + format.Either(e.Outage.Silent, "*", "")
}

func (s *session) showEvents(ctx context.Context, shown *query) error {
	if s.JSON {
		return fault.Hintf("--json is not supported for events", "use -P")
	}
	now, q := time.Now(), &eventQuery{}
	for _, word := range shown.where {
		if err := q.read(s.Call, word, shown.cluster, now); err != nil {
			return err
		}
	}
	if !q.dated && q.byState {
		q.tests = append(q.tests, isOpen)
	} else if !q.dated {
		q.window.Start = ledger.Midnight(now).AddDate(0, 0, -1).Unix()
	}
	var events []event
	for page, err := range client.Stream(ctx, ledger.History().ListOutages, &q.window) {
		if err != nil {
			return err
		}
		events = append(events, page.Events...)
	}
	for _, test := range q.tests {
		events = slices.DeleteFunc(events, func(e event) bool { return !test(e) })
	}
	slices.SortStableFunc(events, func(a, b event) int { return cmp.Compare(a.Start, b.Start) })
	columns := cmp.Or(strings.Join(shown.formats, ","), "Cluster,NodeName,TimeStart,TimeEnd,State,Reason,User")
	return write(s, eventFields(shown, format.Times(s.Call, now), now.Unix()), columns, events)
}

func eventFields(q *query, times units.TimeFormat, now int64) format.Fields[event] {
	return format.Fields[event]{
		ledger.Column("Cluster", 10, func(event) string { return q.cluster }),
		ledger.Headed("ClusterNodes", "Cluster Nodes", 20, func(event) string { return "" }),
		ledger.Column("NodeName", -15, event.GetNode),
		ledger.Column("TimeStart", 19, func(e event) string { return times.Format(e.Start) }).Also("Start"),
		ledger.Column("TimeEnd", 19, func(e event) string { return times.Format(e.End) }).Also("End"),
		ledger.Column("Duration", 13, func(e event) string { return units.Clock(cmp.Or(e.End, now) - e.Start) }),
		ledger.Column("Event", 7, func(event) string { return "Node" }),
		ledger.Column("State", 6, outageState),
		ledger.Column("Reason", 30, func(e event) string { return e.Outage.Reason }),
		ledger.Column("User", 10, func(e event) string { return fmt.Sprintf("%s(%d)", e.Outage.User, e.Outage.Uid) }),
		ledger.Column("TRES", 20, func(e event) string {
			var tres job.Tres
			for _, amount := range e.Tres {
				tres.Add(amount.Name, int64(amount.Count))
			}
			return tres.Tracked(q.tres).Sorted().String()
		}),
	}
}
