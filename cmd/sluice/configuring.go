package main

import (
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/cli/checkconfig"
)

func configuring() []*cli.Command {
	return []*cli.Command{checkconfig.Command}
}
