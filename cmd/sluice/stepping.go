package main

import (
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/cli/keep"
	"github.com/sluice-hpc/sluice/internal/cli/steps"
)

func stepping() []*cli.Command {
	return []*cli.Command{steps.Sattach, steps.Sbcast, steps.Receive, steps.Sstat, steps.Ps, keep.Command(commands)}
}
