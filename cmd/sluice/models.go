package main

import "github.com/sluice-hpc/sluice/internal/cli"

func models() []*cli.Command {
	return []*cli.Command{}
}
