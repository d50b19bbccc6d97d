package main

import "github.com/sluice-hpc/sluice/internal/cli"

func cluster() []*cli.Command {
	return []*cli.Command{}
}
