package admit

import (
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// An Auditor describes a call for the audit trail, given what it has come to so far. It returns nothing if that needs no record.
// The record goes into the log with the call's first change, so that a change of leader loses both or neither, and a call that is
// repeated under its key is recorded once.
type Auditor func(result *storepb.Result, others Owners) []*api.Transaction

// Owners lists the first few users and accounts whose jobs somebody else has acted on.
type Owners struct{ Users, Accounts []string }

const maxOwners = 100

// Note adds a job's owner, unless that is the actor.
func (o *Owners) Note(by Actor, j *api.Job) {
	if by.Owner.GetUid() == j.Owner.GetUid() {
		return
	}
	add := func(list *[]string, name string) {
		if len(*list) < maxOwners && !slices.Contains(*list, name) {
			*list = append(*list, name)
		}
	}
	add(&o.Users, j.Owner.GetUser())
	if account := j.Queueing.GetAccount(); account != "" {
		add(&o.Accounts, account)
	}
}

// audit gives a turn the request's record, if it is the first that needs one.
func (t *turn) audit() []*api.Transaction {
	r := t.request
	if r.call.Audit == nil || r.audited || len(t.actions) == 0 && !r.recordOnly {
		return nil
	}
	transactions := r.call.Audit(r.Result, r.others)
	r.audited = len(transactions) > 0
	return transactions
}

// Record makes a request to log only the record of something that changes no state, such as a signal or a new token.
func Record(by Actor, others Owners) *Request {
	r := inOneTurn(Call{Actor: by}, phaseUsers, func(*turn) error { return nil })
	r.others, r.recordOnly = others, true
	return r
}

// AmendRuns makes a request to change what history says of some runs, which the actor has been found to have the right to.
func AmendRuns(call Call, amend *storepb.AmendRuns, others Owners) *Request {
	r := inOneTurn(call, phaseAlone, func(t *turn) error {
		t.add(&storepb.Action{Kind: &storepb.Action_AmendRuns{AmendRuns: amend}})
		return nil
	})
	r.others = others
	return r
}
