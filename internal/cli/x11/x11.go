// Package x11 holds the hidden commands that srun --x11 and salloc --x11 start. The work is in tools/x11.
package x11

import (
	"context"

	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/tools/x11"
)

// Tunnel is the end on the user's host.
var Tunnel = &cli.Command{
	Name: x11.TunnelCommand,
	Run:  func(ctx context.Context, c *cli.Call) error { return x11.Tunnel(ctx, c.Args) },
}

// Listen is the end on each of the job's hosts.
var Listen = &cli.Command{
	Name: x11.ListenCommand,
	Run:  func(_ context.Context, c *cli.Call) error { return x11.Listen(c.Args) },
}
