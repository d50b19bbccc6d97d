package main

import (
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/cli/sdiag"
	"github.com/sluice-hpc/sluice/internal/cli/simulate"
	"github.com/sluice-hpc/sluice/internal/cli/sprio"
	"github.com/sluice-hpc/sluice/internal/cli/why"
)

func scheduling() []*cli.Command {
	return []*cli.Command{why.Command, simulate.Command, sprio.Command, sdiag.Command}
}
