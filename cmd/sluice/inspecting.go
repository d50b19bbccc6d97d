package main

import "github.com/sluice-hpc/sluice/internal/cli"

func inspecting() []*cli.Command {
	return []*cli.Command{}
}
