package controller

import (
	"context"
	"io"
	"path/filepath"
	"testing"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/conf"
	"github.com/sluice-hpc/sluice/internal/job"
	"github.com/sluice-hpc/sluice/internal/journal"
	"github.com/sluice-hpc/sluice/internal/state"
)

// instantKeeper is a link to a keeper whose jobs end as they start.
type instantKeeper struct {
	ctx      context.Context
	reports  chan *api.Report
	sequence uint64
}

func (k *instantKeeper) Send(order *api.Order) error {
	if len(order.Runs) == 0 {
		return nil
	}
	k.sequence++
	report := &api.Report{Sequence: k.sequence}
	for _, run := range order.Runs {
		j := run.Job
		report.Steps = append(report.Steps, &api.Step{JobId: j.Id, Id: job.BatchStep, State: api.JobState_COMPLETED, EndTime: j.StartTime})
		report.Ends = append(report.Ends, &api.RunEnd{Id: &api.RunId{JobId: j.Id, Run: j.Run}, State: api.JobState_COMPLETED})
	}
	k.reports <- report
	return nil
}

func (k *instantKeeper) Recv() (*api.Report, error) {
	select {
	case report := <-k.reports:
		return report, nil
	case <-k.ctx.Done():
		return nil, io.EOF
	}
}

// BenchmarkThroughput times jobs from submission to synced history, on one controller and with no launch.
func BenchmarkThroughput(b *testing.B) {
	const jobsPerCall = 1000
	check := func(err error) {
		if err != nil {
			b.Fatal(err)
		}
	}
	cfg, _, err := conf.Load("../../bench/bench.conf")
	check(err)
	conf.Emulate(cfg)
	dir, ctx := b.TempDir(), b.Context()
	c, err := Open(Options{Dir: dir, Journal: journal.Options{Dir: filepath.Join(dir, "log")}})
	check(err)
	defer c.Close()
	check(c.Configure(ctx, cfg))
	keeper := &instantKeeper{ctx: ctx, reports: make(chan *api.Report, reportQueue)}
	keeper.reports <- &api.Report{Hello: &api.Hello{WireVersion: api.WireVersion, Host: &api.Host{}}}
	go func() { _ = c.ServeHost(ctx, "host", keeper) }()
	check(c.Ready(ctx, "host"))

	ctx = withCaller(ctx, identity{Owner: &api.Owner{User: "root"}, Role: admin})
	req := &api.SubmitRequest{}
	for range jobsPerCall {
		req.Jobs = append(req.Jobs, &api.JobSpec{Script: []byte("#!/bin/sh\n"), Program: &api.Program{WorkDir: "/"}})
	}
	jobs := 0
	for b.Loop() {
		_, err := c.submit(ctx, req)
		check(err)
		check(c.Await(ctx, func(s *state.State) bool { _, live := s.Size(); return live == 0 }))
		check(c.history.Sync())
		jobs += jobsPerCall
	}
	b.ReportMetric(float64(jobs)/b.Elapsed().Seconds(), "jobs/s")
}
