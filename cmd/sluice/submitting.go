package main

import "github.com/sluice-hpc/sluice/internal/cli"

func submitting() []*cli.Command {
	return []*cli.Command{}
}
