package main

import (
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/cli/sacct"
	"github.com/sluice-hpc/sluice/internal/cli/seff"
)

func accounting() []*cli.Command {
	return []*cli.Command{sacct.Command, seff.Command}
}
