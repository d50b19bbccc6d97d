package scontrol

import (
	"context"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/client/fetch"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/keyvalue"
	"github.com/sluice-hpc/sluice/internal/slurm/view/scontrolview"
)

func readAssocFilter(args []string) (f scontrolview.AssocFilter, _ error) {
	for _, arg := range args {
		switch key, value, _ := strings.Cut(arg, "="); {
		case keyvalue.Spells(key, "u|sers"):
			f.Users = format.SplitList(value)
		case keyvalue.Spells(key, "a|ccounts"):
			f.Accounts = format.SplitList(strings.ToLower(value))
		case keyvalue.Spells(key, "q|os"):
			f.QOS = format.SplitList(strings.ToLower(value))
		case keyvalue.Spells(key, "f|lags"):
			f.Sections = format.SplitList(strings.ToLower(value))
		default:
			return f, fault.Hintf(fault.Kind("Invalid input: "+arg),
				"the filters are users=, accounts=, qos= and flags=users,assoc,qos")
		}
	}
	return f, nil
}

// showAssociations is `show assoc_mgr`: the limits of associations and QOS, beside how much of each is in use.
// Use is counted from the queue, and so covers only the jobs that the caller may see.
func (s *session) showAssociations(ctx context.Context, args []string) error {
	f, err := readAssocFilter(args)
	if err != nil {
		return err
	}
	answer, err := fetch.Accounts(s.cluster).GetAccounts(ctx, &api.GetAccountsRequest{Shares: true})
	if err != nil {
		return err
	}
	q, err := fetch.Jobs(ctx, s.cluster, &api.ListJobsRequest{Hidden: true, Brief: true})
	if err != nil {
		return err
	}
	s.say("Current Association Manager state")
	f.Write(s.Out, answer, q.Jobs, s.oneLine)
	return nil
}
