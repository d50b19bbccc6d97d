package main

import (
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/cli/keep"
)

func stepping() []*cli.Command {
	return []*cli.Command{keep.Command(commands)}
}
