package main

import (
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/cli/token"
)

func serving() []*cli.Command { return []*cli.Command{token.API} }
