package main

import "github.com/sluice-hpc/sluice/internal/cli"

func configuring() []*cli.Command {
	return []*cli.Command{}
}
