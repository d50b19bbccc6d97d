package mesh_test

import (
	"log/slog"
	"testing"

	"connectrpc.com/connect"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/home"
	"github.com/sluice-hpc/sluice/internal/control/sitetest"
	"github.com/sluice-hpc/sluice/internal/net/auth"
	"github.com/sluice-hpc/sluice/internal/net/mesh"
	"github.com/sluice-hpc/sluice/internal/net/rpc"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

const oneNode = "NodeName=n1 CPUs=1\nPartitionName=main Nodes=ALL Default=YES"

func token(t *testing.T, site *sitetest.Site, request *api.GetTokenRequest) string {
	t.Helper()
	request.Life = 3600
	response, err := site.As(0).Site.GetToken(t.Context(), request)
	if err != nil {
		t.Fatal(err)
	}
	return response.Token
}

// join asks the controller at an address to admit a new host.
func join(t *testing.T, address, name, token string) (*hostpb.Credentials, error) {
	t.Helper()
	key, err := mesh.Key(home.Home{Dir: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	// The host never starts, so it gives the controller's address as its own.
	request := &hostpb.JoinRequest{Token: token, Member: &api.Member{Name: name, Address: address, Key: key}}
	return mesh.Join(t.Context(), []string{address}, request, slog.New(slog.DiscardHandler))
}

func TestJoiningTakesATokenOfThatClusterForThatHost(t *testing.T) {
	t.Parallel()
	site, other := sitetest.New(t, oneNode), sitetest.New(t, oneNode)
	address := site.Leader().Address()
	forN1 := token(t, site, &api.GetTokenRequest{Roles: uint32(auth.Compute), Hosts: "n1"})
	foreign := token(t, other, &api.GetTokenRequest{Roles: uint32(auth.Compute)})
	if _, err := join(t, address, "n1", foreign); !fault.Is(err, auth.Mismatch) {
		t.Errorf("with another cluster's token: %v", err)
	}
	if _, err := join(t, address, "n2", forN1); !fault.Is(err, auth.BadToken) {
		t.Errorf("with another host's token: %v", err)
	}
	if credentials, err := join(t, address, "n1", forN1); err != nil || len(credentials.Certificate) == 0 {
		t.Errorf("with its own token: %v", err)
	}
}

func TestAFollowerSendsANewHostOnToTheLeader(t *testing.T) {
	t.Parallel()
	site := sitetest.New(t, oneNode)
	follower := site.AddController("c2")
	if site.Leader() == follower {
		follower = site.Controllers[0]
	}
	credentials, err := join(t, follower.Address(), "n1", token(t, site, &api.GetTokenRequest{Roles: uint32(auth.Compute)}))
	if err != nil || len(credentials.Certificate) == 0 || len(credentials.Roster.Controllers) != 2 {
		t.Errorf("got %v, %v", credentials, err)
	}
}

func TestARevokedHostIsToldSo(t *testing.T) {
	t.Parallel()
	site := sitetest.New(t, oneNode)
	user := site.AddHost("login", auth.Login).As(1)
	user.Submit(sitetest.Job())
	if _, err := site.As(0).Site.Revoke(t.Context(), &api.RevokeRequest{Host: "login"}); err != nil {
		t.Fatal(err)
	}
	site.Await("the host's calls are refused as revoked", func() bool {
		_, err := user.Sluice.Submit(t.Context(), &api.SubmitRequest{Jobs: []*api.JobSpec{sitetest.Job()}})
		if err == nil {
			t.Fatal("a revoked host submitted a job")
		}
		return rpc.DecodeError(err).Kind == auth.Revoked
	})
}

func TestAHostNamesTheCallerWhateverTheRequestSays(t *testing.T) {
	t.Parallel()
	site := sitetest.New(t, oneNode)
	// The leader's own host has no relay between.
	for i, user := range []*sitetest.Client{site.As(1), site.Controllers[0].As(1)} {
		ctx, call := connect.NewClientContext(t.Context())
		call.RequestHeader().Set("Sluice-User", "2:2")
		if _, err := user.Sluice.Submit(ctx, &api.SubmitRequest{Jobs: []*api.JobSpec{sitetest.Job()}}); err != nil {
			t.Fatal(err)
		}
		if jobs := user.Jobs(nil); len(jobs) != i+1 || jobs[i].Owner.Uid != 1 {
			t.Errorf("the queue holds %v", jobs)
		}
	}
}

func TestWithPort(t *testing.T) {
	for address, want := range map[string]string{"c1": "c1:7817", "c1:1": "c1:1", "::1": "[::1]:7817", "[::1]:1": "[::1]:1"} {
		if got := mesh.WithPort(address); got != want {
			t.Errorf("%s becomes %s, want %s", address, got, want)
		}
	}
}
