package controller_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"connectrpc.com/connect"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/control/sitetest"
	"github.com/sluice-hpc/sluice/internal/net/auth"
)

// trail returns the transactions other than hosts' joining, and those apart.
func trail(t *testing.T, site *sitetest.Site) (lines, joined []string) {
	t.Helper()
	site.Await("a leader lists the audit trail", func() bool {
		stream, err := site.As(root).History.ListTransactions(t.Context(), &api.ListTransactionsRequest{})
		if err != nil {
			return false
		}
		defer stream.Close()
		for lines, joined = nil, nil; stream.Receive(); {
			for _, x := range stream.Msg().Transactions {
				if x.Action == "Add Hosts" {
					joined = append(joined, x.Where)
				} else {
					lines = append(lines, strings.Join([]string{x.Actor, x.Host, x.Action, x.Where, x.Info}, "|"))
				}
			}
		}
		return connect.CodeOf(stream.Err()) != connect.CodeUnavailable
	})
	return lines, joined
}

func TestTheAuditTrailSurvivesItsLeaderAndARestore(t *testing.T) {
	t.Parallel()
	site := threeControllers(t)
	site.AddHost("gone", auth.Login)
	ctx, admin, user := t.Context(), site.AddHost("ops", auth.Admin).As(root), site.As(alice)
	ok := func(_ any, err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	want, _ := trail(t, site) // the tokens with which those hosts joined
	theirs, own := user.Submit(held()), admin.Submit(held())
	ok(admin.Sluice.UpdateNodes(ctx, &api.UpdateNodesRequest{Nodes: "n1", Action: api.NodeAction_NODE_DRAIN, Reason: "fan"}))
	ok(admin.Sluice.Cancel(ctx, &api.CancelRequest{Filter: named(own)}))
	ok(user.Sluice.ControlJobs(ctx, &api.ControlJobsRequest{Filter: named(theirs), Action: api.JobAction_HOLD}))
	ok(admin.Sluice.Cancel(ctx, &api.CancelRequest{Filter: named(theirs)}))
	site.Leader().Stop()
	ok(admin.Site.GetToken(ctx, &api.GetTokenRequest{Roles: uint32(auth.Compute), Life: 60, Hosts: "n2"}))
	ok(admin.Site.Revoke(ctx, &api.RevokeRequest{Host: "gone"}))
	if _, err := admin.Site.Revoke(ctx, &api.RevokeRequest{Host: "never"}); err == nil {
		t.Error("a host that never joined was revoked")
	}

	want = append(want,
		"root|ops|Modify Nodes|n1|action=NODE_DRAIN reason=fan",
		fmt.Sprintf("root|ops|Cancel Jobs|%d|", theirs),
		"root|ops|Add Host Token|n2|roles=compute life=60",
		"root|ops|Remove Hosts|gone|",
	)
	check := func(when string) {
		if got, joined := trail(t, site); !slices.Equal(got, want) || !slices.Contains(joined, "gone") {
			t.Errorf("%s, the trail is %q, with %q joining; want %q", when, got, joined, want)
		}
	}
	check("under a new leader")
	site.Restore(site.As(root).Backup())
	check("after a restore")
}
