// Package controller assembles a controller for the daemon: a replica of the state, the leader that it may become,
// and the services in front of them.
package controller

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/control/leader"
	"github.com/sluice-hpc/sluice/internal/control/membership"
	"github.com/sluice-hpc/sluice/internal/control/replica"
	"github.com/sluice-hpc/sluice/internal/control/rest"
	"github.com/sluice-hpc/sluice/internal/control/service"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/jobenv"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// Options is what a controller needs from the process that it runs in.
type Options struct {
	Replica replica.Options
	// Site is set where the cluster can have several hosts.
	Site bool
	// Paused starts no job until the candidate's Resume.
	Paused bool
	Reload service.Reload
	// Commands is how the site's hooks find our commands.
	Commands jobenv.Cluster
	// LastReports and LastBehind are as for leader.Options.
	LastReports func(host string) *hostpb.LastReports
	LastBehind  func() time.Time
}

// Controller is the parts of one controller, joined.
type Controller struct {
	Replica   *replica.Replica
	Candidate *leader.Candidate
	Members   *membership.Registry
	Tokens    *rest.Tokens
	Server    *service.Server
}

// Open loads the state and joins, or becomes, the cluster's controllers.
func Open(options Options) (*Controller, error) {
	r, err := replica.Open(options.Replica)
	if err != nil {
		return nil, err
	}
	log := cmp.Or(options.Replica.Log, slog.New(slog.DiscardHandler))
	leading := leader.Options{Paused: options.Paused, Commands: options.Commands, LastReports: options.LastReports, Log: log}
	leading.LastBehind = options.LastBehind
	if options.Site || options.LastReports != nil {
		leading.Sign = func(j *api.Job) []byte { return membership.Grant(r, j) }
	}
	c := &Controller{Replica: r, Candidate: leader.Start(r, leading), Tokens: rest.NewTokens(r, options.Site)}
	c.Members = membership.New(r, c.Candidate, log)
	c.Server = service.New(r, c.Candidate, c.Members, c.Tokens, options.Reload)
	return c, nil
}

// Enlist makes a new controller a voter. ask is the call to the leader, which is given the means to wait for an entry of the log.
func (c *Controller) Enlist(ctx context.Context, ask func(context.Context, func(index uint64) error) error) error {
	return ask(ctx, func(index uint64) error {
		return c.Replica.Await(ctx, func(s *state.State) bool { return s.Index() >= index })
	})
}

// Close stops the controller. Jobs go on.
func (c *Controller) Close() error {
	c.Candidate.Stop()
	return c.Replica.Close()
}

// Abdicate spares the others an election timeout, if this controller leads and is about to stop.
func (c *Controller) Abdicate() {
	_ = c.Replica.Journal().Abdicate() // else they elect a leader by themselves
}

// Trouble returns nil if this controller leads.
func (c *Controller) Trouble() error { return c.Replica.Journal().Verify() }
