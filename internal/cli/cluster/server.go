package cluster

import (
	"context"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/home"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/daemon"
)

// runServer runs the lab server as it was last configured.
func runServer(ctx context.Context, c *cli.Call) error {
	h, err := home.FindSite()
	if err != nil {
		return err
	}
	if settings, err := h.Settings(); err != nil {
		return err
	} else if settings == nil || !settings.MultiUser {
		return fault.Hintf(fault.Kind(h.Dir+" holds no lab server"), "`sluice up --multi-user` makes one")
	}
	return daemon.Local(ctx, h, nil, c.Notes)
}
