package main

import "github.com/sluice-hpc/sluice/internal/cli"

func scheduling() []*cli.Command {
	return []*cli.Command{}
}
