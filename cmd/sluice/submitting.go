package main

import (
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/cli/sbatch"
)

func submitting() []*cli.Command {
	return []*cli.Command{sbatch.Command}
}
