package sacctmgr

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/base/users"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/client/fetch"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/view/sacctmgrview"
)

func columnsOr(q *sacctmgrview.Query, usual string) string {
	return cmp.Or(strings.Join(q.Formats, ","), usual)
}

func noJSON(what string) error {
	return fault.Hintf(fault.Kind("--json is not supported for "+what), "use -P")
}

func (s *session) showWCKeys(q *sacctmgrview.Query) error {
	var names, owners wanted
	if err := readKeys("condition", q.Where, names.key("Names WCKeys"), owners.key("Users"), clusterKey(q.Cluster)); err != nil {
		return err
	}
	rows := slices.DeleteFunc(q.WCKeys(), func(w *api.UserWCKey) bool {
		return !names.matches(w.Wckey) || !owners.matches(w.User)
	})
	if s.JSON {
		return s.WriteDocument(q.Cluster, q.WCKeysJSON(rows))
	}
	return write(s, q.WCKeyFields(), columnsOr(q, "WCKey,Cluster,User"), rows)
}

func (s *session) showProblems(q *sacctmgrview.Query) error {
	if s.JSON {
		return noJSON("problems")
	}
	var accounts, names wanted
	if err := readKeys("condition", q.Where, accounts.key("Accounts"), names.key("Users"), clusterKey(q.Cluster)); err != nil {
		return err
	}
	rows := q.Problems(func(name string) bool { _, known := users.ByName(name); return known })
	rows = slices.DeleteFunc(rows, func(p sacctmgrview.Problem) bool {
		return !accounts.matches(p.Account) || !names.matches(p.User)
	})
	return write(s, sacctmgrview.ProblemFields(), columnsOr(q, "Cluster,Account,User,Problem"), rows)
}

// showReservations lists those that exist. History keeps none that has been deleted or has ended.
func (s *session) showReservations(ctx context.Context, q *sacctmgrview.Query) error {
	if s.JSON {
		return noJSON("reservations")
	}
	var names, nodes wanted
	start, end := int64(0), int64(math.MaxInt64)
	byNode := key{"Nodes", func(list string) (err error) { nodes, err = hostlist.Expand(list); return err }}
	err := readKeys("condition", q.Where,
		names.key("Names"), byNode, s.timeKey("Start", &start), s.timeKey("End", &end), clusterKey(q.Cluster))
	if err != nil {
		return err
	}
	now := time.Now()
	if start != 0 && start < now.Unix() {
		s.Notef("Sluice keeps no reservation that is over; `sacctmgr show transactions` says which were made")
	}
	cluster, err := fetch.Cluster(ctx, client.New())
	if err != nil {
		return err
	}
	rows := slices.DeleteFunc(cluster.Reservations, func(r *api.Reservation) bool {
		own, _ := hostlist.Expand(r.Nodes) // the controller wrote it
		return !names.matches(r.Name) || !nodes.matches(own...) || r.End < start || r.Start > end
	})
	fields := sacctmgrview.ReservationFields(q, cluster, s.TimeFormat(now))
	return write(s, fields, columnsOr(q, "Cluster,Name%15,TRES%30,TimeStart,TimeEnd,UnusedWall"), rows)
}

func (s *session) showTransactions(ctx context.Context, q *sacctmgrview.Query) error {
	var ids, actions, actors, affected, accounts, hosts wanted
	window := &api.ListTransactionsRequest{}
	err := readKeys("condition", q.Where, ids.key("IDs Txn"), accounts.key("Accounts"), actions.key("Actions"),
		actors.key("Actors"), affected.key("Users"), hosts.key("From"),
		s.timeKey("Start", &window.Start), s.timeKey("End", &window.End), clusterKey(q.Cluster))
	if err != nil {
		return err
	}
	var rows []*api.Transaction
	for page, err := range client.Stream(ctx, fetch.History(client.New()).ListTransactions, window) {
		if err != nil {
			return err
		}
		for _, t := range page.Transactions {
			if ids.matches(format.Int(t.Index)) && actions.matches(t.Action) && actors.matches(t.Actor) &&
				hosts.matches(t.Host) && affected.matches(t.Users...) && accounts.matches(t.Accounts...) {
				rows = append(rows, t)
			}
		}
	}
	if s.JSON {
		return s.WriteDocument(q.Cluster, sacctmgrview.TransactionsJSON(rows))
	}
	usual := "TimeStamp,Action,Actor,Where,Info" + format.Either(q.WithAssociations, ",User,Account,Cluster", "")
	return write(s, sacctmgrview.TransactionFields(q, s.TimeFormat(time.Now())), columnsOr(q, usual), rows)
}
