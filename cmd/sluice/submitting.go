package main

import (
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/cli/salloc"
	"github.com/sluice-hpc/sluice/internal/cli/sbatch"
	"github.com/sluice-hpc/sluice/internal/cli/srun"
	"github.com/sluice-hpc/sluice/internal/cli/x11"
)

func submitting() []*cli.Command {
	return []*cli.Command{sbatch.Command, srun.Command, salloc.Command, x11.Tunnel, x11.Listen}
}
