package main

import "github.com/sluice-hpc/sluice/internal/cli"

func stepping() []*cli.Command {
	return []*cli.Command{}
}
