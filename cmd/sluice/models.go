package main

import (
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/cli/cc"
	"github.com/sluice-hpc/sluice/internal/cli/farm"
	"github.com/sluice-hpc/sluice/internal/cli/pvm"
	"github.com/sluice-hpc/sluice/internal/cli/traffic"
)

func models() []*cli.Command {
	return []*cli.Command{farm.Command, farm.Worker, cc.Command, traffic.Command, pvm.Command, pvm.Master, pvm.Shell}
}
