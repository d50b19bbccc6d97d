package main

import (
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/cli/salloc"
	"github.com/sluice-hpc/sluice/internal/cli/sbatch"
	"github.com/sluice-hpc/sluice/internal/cli/srun"
)

func submitting() []*cli.Command {
	return []*cli.Command{sbatch.Command, srun.Command, salloc.Command}
}
