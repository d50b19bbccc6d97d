package main

import (
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/cli/token"
	"github.com/sluice-hpc/sluice/internal/cli/web"
)

func serving() []*cli.Command { return []*cli.Command{web.Command, web.Server, token.API} }
