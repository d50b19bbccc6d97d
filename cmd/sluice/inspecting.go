package main

import (
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/cli/scancel"
	"github.com/sluice-hpc/sluice/internal/cli/scontrol"
	"github.com/sluice-hpc/sluice/internal/cli/sinfo"
	"github.com/sluice-hpc/sluice/internal/cli/smap"
	"github.com/sluice-hpc/sluice/internal/cli/squeue"
)

func inspecting() []*cli.Command {
	return []*cli.Command{squeue.Command, sinfo.Command, scancel.Command, scontrol.Command, smap.Command}
}
