package main

import "github.com/sluice-hpc/sluice/internal/cli"

func accounting() []*cli.Command {
	return []*cli.Command{}
}
