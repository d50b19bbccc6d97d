package agent

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/api/apiconnect"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/home"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/net/rpc"
)

func TestTooManyConnectionsAreRefusedWithTheLimit(t *testing.T) {
	t.Chdir(t.TempDir()) // as the path may be too long for a socket
	h := home.Home{Owner: uint32(os.Geteuid()), RunDir: "."}
	listener, err := rpc.Listen(h.AgentSocket())
	if err != nil {
		t.Fatal(err)
	}
	_, cluster := apiconnect.NewSluiceHandler(apiconnect.UnimplementedSluiceHandler{})
	server := (&Agent{Cluster: cluster, Self: apiconnect.UnimplementedAgentHandler{}, Log: slog.Default()}).server()
	defer server.Close()
	go server.Serve(&userListener{Listener: listener, limit: 1}) //nolint:errcheck // Close ends it
	idle, err := net.Dial("unix", h.AgentSocket())
	if err != nil {
		t.Fatal(err)
	}
	call := func() error {
		_, err := client.At(h).Sluice().Submit(t.Context(), &api.SubmitRequest{})
		return err
	}
	if err := call(); !fault.Is(err, fault.TooManyJobs) || !strings.Contains(fault.From(err).Hints[0], "1 connections") {
		t.Fatalf("got %v", err)
	}
	idle.Close()
	for err = call(); fault.Is(err, fault.TooManyJobs); {
		err = call()
	}
	if !strings.Contains(err.Error(), "not implemented") {
		t.Errorf("the call did not get through: %v", err)
	}
}

func TestSmallSubmissionsAreCountedApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := &userListener{limit: MaxConnections}
		working, release := make(chan struct{}, 1000), make(chan struct{})
		defer close(release)
		call := func(procedure string, bytes int) {
			ctx, body := context.WithValue(t.Context(), userKey{}, d.enter(1)), strings.NewReader(strings.Repeat("x", bytes))
			takeTurns(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
				working <- struct{}{}
				<-release
			})).ServeHTTP(nil, httptest.NewRequestWithContext(ctx, http.MethodPost, procedure, body))
		}
		for range maxSubmitting + 1 {
			go call(apiconnect.SluiceSubmitProcedure, 100)
		}
		synctest.Wait()
		go call(apiconnect.SluiceListJobsProcedure, 100)
		go call(apiconnect.SluiceSubmitProcedure, smallSubmission+1)
		synctest.Wait()
		if len(working) != maxSubmitting+2 {
			t.Errorf("%d requests are being served, want %d", len(working), maxSubmitting+2)
		}
	})
}

func TestAFloodHoldsUpOnlyItsOwnUser(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := &userListener{limit: MaxConnections}
		working, release := make(chan uint32, 1000), make(chan struct{})
		call := func(uid uint32, procedure string) {
			ctx := context.WithValue(t.Context(), userKey{}, d.enter(uid))
			takeTurns(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
				working <- uid
				<-release
			})).ServeHTTP(nil, httptest.NewRequestWithContext(ctx, http.MethodPost, procedure, nil))
		}
		for range 3 * maxWorking {
			go call(1, apiconnect.SluiceSubmitProcedure)
		}
		synctest.Wait()
		go call(1, apiconnect.SluiceWaitProcedure)
		go call(2, apiconnect.SluiceSubmitProcedure)
		synctest.Wait()
		if len(working) != maxWorking+2 {
			t.Errorf("%d requests are being served, want %d", len(working), maxWorking+2)
		}
		close(release)
		synctest.Wait()
		if len(working) != 3*maxWorking+2 {
			t.Errorf("only %d requests were served", len(working))
		}
	})
}
