package cluster

import (
	"context"
	"fmt"
	"os"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/home"
	"github.com/sluice-hpc/sluice/internal/base/systemd"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/daemon"
	"github.com/sluice-hpc/sluice/internal/net/auth"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
	"github.com/sluice-hpc/sluice/packaging"
)

// Join is `sluice join`.
var Join = &cli.Command{
	Name: "join", Summary: "Join this host to a site, in the roles of a token.", Operands: "ADDRESS",
	Details: "ADDRESS is a controller's. Under systemd, the host's unit is then enabled and started. " + inSiteFolder,
	Options: func() []getopt.Spec { return cli.Specs(hostOptions) }, Run: join,
}

func join(ctx context.Context, c *cli.Call) error {
	var flags siteFlags
	h, operands, err := parseSite(c, hostOptions, &flags, 1)
	if err != nil {
		return err
	}
	if err := flags.addControllers(operands[0]); err != nil {
		return err
	}
	if err := needRoot(c); err != nil {
		return err
	}
	flags.Token = func() (string, error) { return readToken(flags.tokenFile) }
	roles, err := daemon.Join(ctx, h, flags.SiteOptions)
	if err != nil {
		return err
	}
	command, unit := "sluice agent", home.AgentUnit
	if roles.Has(auth.Controller) {
		command, unit = "sluice controller", home.ControllerUnit
	}
	fmt.Fprintf(c.Out, "This host has joined, with the roles %v.\n", roles)
	if !hasUnits(h) {
		fmt.Fprintf(c.Out, "Start it with: %s\n", command)
		return nil
	}
	if err := installUnits(ctx); err != nil {
		return err
	}
	if err := systemd.Control(ctx, "enable", "--now", unit); err != nil {
		return err
	}
	fmt.Fprintf(c.Out, "%s runs, and starts at boot.\n", unit)
	return nil
}

// needRoot refuses to make a site's host for an ordinary user, who could neither admit other hosts nor run other users' jobs.
func needRoot(c *cli.Call) error {
	if os.Geteuid() == 0 {
		return nil
	}
	return fault.Hintf(fault.Kind(c.Command.Title()+" needs root"),
		"a site runs each job as its submitter; `sluice up` starts a cluster of your own, which needs no root")
}

// hasUnits reports whether systemd's units can serve the folder.
func hasUnits(h home.Home) bool { return h.IsSystem() && systemd.Running() }

// installUnits gives the units to a host that has no package.
func installUnits(ctx context.Context) error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	if wrote, err := packaging.InstallUnits(program); err != nil || !wrote {
		return err
	}
	return systemd.Control(ctx, "daemon-reload")
}

// controllerStart returns the command that starts a new controller, once it has seen that the command will work.
func controllerStart(ctx context.Context, c *cli.Call, h home.Home) string {
	if hasUnits(h) {
		err := installUnits(ctx)
		if err == nil {
			return "systemctl enable --now sluice-controller"
		}
		c.Notef("the systemd units were not installed: %v", err)
	}
	return "sluice controller"
}
