package sacctmgr

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/client/fetch"
	"github.com/sluice-hpc/sluice/internal/core/account/manage"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/view/sacctmgrview"
)

type event = *api.NodeEvent

// eventQuery is the `where` part of `show event`.
type eventQuery struct {
	window api.ListOutagesRequest
	// dated records that Start= or All_Time was given, and byState that States= was. They decide the default period.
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
	key, _ := manage.Lookup(keys, typed, strings.Clone)
	text = strings.Trim(text, `'"`)
	switch {
	case key == "Start":
		q.window.Start, err = cli.ParseTime(c, text, now)
		q.dated = true
	case key == "All_Time":
		q.dated = true
	case key == "End":
		q.window.End, err = cli.ParseTime(c, text, now)
	case key == "Nodes":
		var names []string
		names, err = hostlist.Expand(text)
		q.among(names, event.GetNode)
	case key == "States":
		q.among(format.SplitList(text), func(e event) string { return strings.TrimSuffix(sacctmgrview.OutageState(e), "*") })
		q.byState = true
	case key == "Reason":
		q.among(strings.Split(text, ","), func(e event) string { return e.Outage.Reason })
	case key == "User":
		q.among(format.SplitList(text), func(e event) string { return e.Outage.User })
	case key == "CondFlags" && strings.EqualFold(text, "Open"):
		q.tests = append(q.tests, isOpen)
	case key == "Clusters":
		err = cli.CheckCluster(text, cluster)
	case key == "All_Clusters", key == "Event" && strings.EqualFold(text, "Node"):
	default:
		return fault.Hintf(fault.Kind("Unknown condition: "+word), "the events are those of nodes, and the conditions are %s",
			strings.Join(keys, ", "))
	}
	return err
}

func isOpen(e event) bool { return e.End == 0 }

func (s *session) showEvents(ctx context.Context, shown *sacctmgrview.Query) error {
	if s.JSON {
		return fault.Hintf("--json is not supported for events", "use -P")
	}
	now, q := time.Now(), &eventQuery{}
	for _, word := range shown.Where {
		if err := q.read(s.Call, word, shown.Cluster, now); err != nil {
			return err
		}
	}
	if !q.dated && q.byState {
		q.tests = append(q.tests, isOpen)
	} else if !q.dated {
		q.window.Start = cli.Midnight(now).AddDate(0, 0, -1).Unix()
	}
	var events []event
	for page, err := range client.Stream(ctx, fetch.History(client.New()).ListOutages, &q.window) {
		if err != nil {
			return err
		}
		events = append(events, page.Events...)
	}
	for _, test := range q.tests {
		events = slices.DeleteFunc(events, func(e event) bool { return !test(e) })
	}
	slices.SortStableFunc(events, func(a, b event) int { return cmp.Compare(a.Start, b.Start) })
	columns := cmp.Or(strings.Join(shown.Formats, ","), "Cluster,NodeName,TimeStart,TimeEnd,State,Reason,User")
	return write(s, sacctmgrview.EventFields(shown, s.TimeFormat(now), now.Unix()), columns, events)
}
