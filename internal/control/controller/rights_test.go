package controller_test

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"connectrpc.com/connect"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/api/apiconnect"
	"github.com/sluice-hpc/sluice/internal/control/controller"
	"github.com/sluice-hpc/sluice/internal/control/journal"
	"github.com/sluice-hpc/sluice/internal/control/replica"
	"github.com/sluice-hpc/sluice/internal/control/sitetest"
	"github.com/sluice-hpc/sluice/internal/core/account/manage"
	"github.com/sluice-hpc/sluice/internal/net/auth"
)

// The system's second user, whom the tests call alice, has this name.
const aliceName = "daemon"

func TestRightsFollowTheAccountsAndTheCallersHost(t *testing.T) {
	t.Parallel()
	site := sitetest.New(t, twoNodes)
	n1 := site.AddCompute("n1")
	edits := []*api.AccountEdit{manage.Add(api.Entity_USER, aliceName, "Account=root", "AdminLevel=Operator")}
	if _, err := site.As(root).Accounts.ChangeAccounts(t.Context(), &api.AccountChange{Edits: edits}); err != nil {
		t.Fatal(err)
	}
	denied := func(_ any, err error) bool { return connect.CodeOf(err) == connect.CodePermissionDenied }
	reserve := func(c *sitetest.Client) (any, error) {
		return c.Sluice.ChangeReservation(t.Context(), &api.ChangeRequest{Verb: api.ChangeVerb_DELETE, Name: "none"})
	}
	submit := func(c *sitetest.Client) (any, error) {
		return c.Sluice.Submit(t.Context(), &api.SubmitRequest{Jobs: []*api.JobSpec{held()}})
	}
	if denied(reserve(site.As(alice))) || !denied(reserve(site.As(bob))) {
		t.Error("reservations are for the operator alone")
	}
	if !denied(submit(n1.As(alice))) {
		t.Error("a compute host vouched for a user with no job there")
	}
	n1.Keeper.AwaitRun(site.As(alice).Submit(sitetest.Job()))
	if denied(submit(n1.As(alice))) || !denied(reserve(n1.As(alice))) || !denied(submit(n1.As(bob))) {
		t.Error("a compute host must vouch for the owner of its job, as an ordinary user, and for nobody else")
	}
}

func TestAPersonalClustersOwnerIsItsAdministrator(t *testing.T) {
	t.Parallel()
	dir, log := t.TempDir(), slog.New(slog.DiscardHandler)
	stored := replica.Options{Dir: dir, Journal: journal.Options{Dir: filepath.Join(dir, "log"), Log: log}}
	c, err := controller.Open(controller.Options{Replica: stored})
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	cfg := &api.Config{Mode: api.Mode_PERSONAL, OwnerUid: bob, OwnerName: "bin"}
	if err := c.Candidate.Configure(t.Context(), cfg); err != nil {
		t.Fatal(err)
	}
	for uid := range uint32(3) {
		ctx := auth.WithCaller(t.Context(), auth.Caller{UID: uid, Roles: auth.AllRoles})
		request := httptest.NewRequestWithContext(ctx, http.MethodPost, apiconnect.SluiceUpdateNodesProcedure,
			strings.NewReader("{}"))
		request.Header.Set("Content-Type", "application/json")
		response := httptest.NewRecorder()
		c.Server.Handler().ServeHTTP(response, request)
		if (response.Code == http.StatusForbidden) == (uid == bob) {
			t.Errorf("uid %d got %d %s", uid, response.Code, response.Body)
		}
	}
}
