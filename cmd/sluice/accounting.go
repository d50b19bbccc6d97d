package main

import (
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/cli/sacct"
	"github.com/sluice-hpc/sluice/internal/cli/sacctmgr"
	"github.com/sluice-hpc/sluice/internal/cli/seff"
	"github.com/sluice-hpc/sluice/internal/cli/sreport"
	"github.com/sluice-hpc/sluice/internal/cli/sshare"
)

func accounting() []*cli.Command {
	return []*cli.Command{sacct.Command, sacctmgr.Command, seff.Command, sreport.Command, sshare.Command}
}
