package sitetest

import (
	"context"
	"crypto/rand"
	"net/http"
	"net/http/httptest"
	"time"

	"connectrpc.com/connect"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/api/apiconnect"
	"github.com/sluice-hpc/sluice/internal/net/auth"
	"github.com/sluice-hpc/sluice/internal/net/rpc"
	"github.com/sluice-hpc/sluice/internal/net/wire"
)

// Client is the API as one user has it on one host. A call that is no stream is repeated while no controller leads.
// Client's own methods fail the test on any error.
type Client struct {
	// URL is for requests made by hand.
	URL      string
	Sluice   apiconnect.SluiceClient
	History  apiconnect.HistoryClient
	Accounts apiconnect.AccountsClient
	Site     apiconnect.SiteClient

	site *Site
}

// As returns the API as a user has it on this host, which relays each call to the leader as an agent does.
func (h *Host) As(uid uint32) *Client {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h.controllers.Load().ServeHTTP(w, r.WithContext(auth.WithCaller(r.Context(), auth.Caller{UID: uid, GID: uid})))
	}))
	h.site.t.Cleanup(server.Close)
	options := connect.WithClientOptions(
		connect.WithInterceptors(connect.UnaryInterceptorFunc(repeat)), connect.WithCodec(wire.Codec{}))
	return &Client{
		URL: server.URL, site: h.site,
		Sluice:   apiconnect.NewSluiceClient(server.Client(), server.URL, options),
		History:  apiconnect.NewHistoryClient(server.Client(), server.URL, options),
		Accounts: apiconnect.NewAccountsClient(server.Client(), server.URL, options),
		Site:     apiconnect.NewSiteClient(server.Client(), server.URL, options),
	}
}

func repeat(next connect.UnaryFunc) connect.UnaryFunc {
	return func(ctx context.Context, request connect.AnyRequest) (connect.AnyResponse, error) {
		request.Header().Set(rpc.KeyHeader, rand.Text())
		for deadline := time.Now().Add(patience); ; time.Sleep(10 * time.Millisecond) {
			response, err := next(ctx, request)
			if connect.CodeOf(err) != connect.CodeUnavailable || time.Now().After(deadline) {
				return response, err
			}
		}
	}
}

// Job returns a batch job of one task.
func Job() *api.JobSpec {
	return &api.JobSpec{
		Name: "test", Script: []byte("#!/bin/sh\ntrue\n"), Program: &api.Program{WorkDir: "/"}, Queueing: &api.Queueing{},
		Resources: &api.Resources{Tasks: 1, MemoryBasis: api.MemoryBasis_MEMORY_PER_NODE, MemoryMib: 1},
	}
}

// Submit returns the id of a new job.
func (c *Client) Submit(spec *api.JobSpec) uint32 {
	c.site.t.Helper()
	response, err := c.Sluice.Submit(c.site.t.Context(), &api.SubmitRequest{Jobs: []*api.JobSpec{spec}})
	c.site.must(err)
	return response.Ids[0]
}

// Wait returns how a job ends.
func (c *Client) Wait(id uint32) api.JobState {
	c.site.t.Helper()
	ctx, cancel := context.WithTimeout(c.site.t.Context(), patience)
	defer cancel()
	response, err := c.Sluice.Wait(ctx, &api.WaitRequest{JobId: id})
	c.site.must(err)
	return response.State
}

// Jobs lists the jobs of a filter that are in the queue.
func (c *Client) Jobs(filter *api.JobFilter) (jobs []*api.Job) {
	c.site.t.Helper()
	for _, page := range collect(c.site, c.Sluice.ListJobs, &api.ListJobsRequest{Filter: filter}) {
		jobs = append(jobs, page.Jobs.GetJobs()...)
	}
	return jobs
}

// Runs lists runs, as sacct does.
func (c *Client) Runs(request *api.ListRunsRequest) (runs []*api.JobRun) {
	c.site.t.Helper()
	for _, page := range collect(c.site, c.History.ListRuns, request) {
		runs = append(runs, page.Runs...)
	}
	return runs
}

// Node returns a node as sinfo would get it.
func (c *Client) Node(name string) *api.Node {
	c.site.t.Helper()
	cluster, err := c.Sluice.GetCluster(c.site.t.Context(), &api.GetClusterRequest{Nodes: true, NodeNames: name})
	c.site.must(err)
	return cluster.Nodes[0]
}

// Backup returns what `sluice backup` would write.
func (c *Client) Backup() (archive []byte) {
	c.site.t.Helper()
	for _, part := range collect(c.site, c.Site.GetBackup, &api.GetBackupRequest{}) {
		archive = append(archive, part.Data...)
	}
	return archive
}

// collect returns the whole of a stream, from the first attempt that finds a leader.
func collect[Request, Page any](
	s *Site, open func(context.Context, *Request) (*connect.ServerStreamForClient[Page], error), request *Request,
) (pages []*Page) {
	s.t.Helper()
	var err error
	s.Await("a leader answers", func() bool {
		var stream *connect.ServerStreamForClient[Page]
		if stream, err = open(s.t.Context(), request); err == nil {
			defer stream.Close()
			pages = nil
			for stream.Receive() {
				pages = append(pages, stream.Msg())
			}
			err = stream.Err()
		}
		return connect.CodeOf(err) != connect.CodeUnavailable
	})
	s.must(err)
	return pages
}
