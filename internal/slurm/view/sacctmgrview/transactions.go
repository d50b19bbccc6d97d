package sacctmgrview

import (
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/slurmjson"
)

type transaction = *api.Transaction

// TransactionFields returns the columns of `show transactions`. From is not one of Slurm's.
func TransactionFields(q *Query, times units.TimeFormat) format.Fields[transaction] {
	return format.Fields[transaction]{
		format.Headed("TimeStamp", "Time", 19, func(t transaction) string { return times.Format(t.Time) }),
		format.Sized("Action", 20, transaction.GetAction),
		format.Sized("Actor", 10, transaction.GetActor),
		format.Sized("Where", 20, transaction.GetWhere),
		format.Sized("Info", 20, transaction.GetInfo),
		format.Sized("ID", 6, func(t transaction) string { return format.Int(t.Index) }),
		format.Sized("From", 20, func(t transaction) string { return t.Host + format.Either(t.ByToken, "(token)", "") }),
		format.Sized("User", 10, func(t transaction) string { return strings.Join(t.Users, ",") }).Also("Users"),
		format.Sized("Account", 10, func(t transaction) string { return strings.Join(t.Accounts, ",") }).Also("Accounts"),
		format.Sized("Cluster", 10, func(transaction) string { return q.Cluster }),
	}
}

// TransactionsJSON describes transactions. Slurm has no such document.
func TransactionsJSON(list []transaction) slurmjson.Document {
	return slurmjson.ListOf("transactions", format.Each(list, func(t transaction) object {
		return object{
			"id": t.Index, "time": t.Time, "actor": t.Actor, "uid": t.Uid, "host": t.Host, "by_token": t.ByToken,
			"action": t.Action, "where": t.Where, "info": t.Info,
			"users": slurmjson.List(t.Users), "accounts": slurmjson.List(t.Accounts),
		}
	}))
}
