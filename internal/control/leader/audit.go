package leader

import (
	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/core/admit"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// Record puts in the audit trail a call that changes no state.
func (l *Leader) Record(by admit.Actor, others admit.Owners) error {
	if by.Audit == nil || len(by.Audit(&storepb.Result{}, others)) == 0 {
		return nil
	}
	_, err := l.ask(admit.Record(by, others))
	return err
}

// logTransactions writes a line for each transaction of an entry that has been committed.
func (l *Leader) logTransactions(entry *storepb.Entry) {
	for _, decision := range entry.Decisions {
		for _, t := range decision.Transactions {
			l.log.Info("audit", "action", t.Action, "actor", t.Actor, "uid", t.Uid, "host", t.Host, "by_token", t.ByToken,
				"where", t.Where, "info", t.Info)
		}
	}
}

// AmendRuns changes what history says of the runs that a request has been found to name.
func (l *Leader) AmendRuns(by admit.Actor, req *api.AmendRunsRequest, runs []*api.AmendedRun, others admit.Owners) error {
	if err := l.checkRoom(len(runs)*req.Amendment.SizeVT(), len(runs)); err != nil {
		return err
	}
	amend := &storepb.AmendRuns{Runs: runs, Amendment: req.Amendment}
	_, err := l.ask(admit.AmendRuns(admit.NewCall(by, "amend", req), amend, others))
	return err
}
