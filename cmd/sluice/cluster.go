package main

import (
	"github.com/sluice-hpc/sluice/internal/cli"
	local "github.com/sluice-hpc/sluice/internal/cli/cluster"
)

func cluster() []*cli.Command {
	return []*cli.Command{
		local.Up, local.Down, local.Status, local.Link(commands), local.Daemon,
		local.Init, local.Controller, local.Agent, local.Token, local.Hosts, local.Revoke, local.Backup, local.Restore,
	}
}
