package cluster

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/home"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/daemon"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
)

// Backup is `sluice backup`.
var Backup = &cli.Command{
	Name: "backup", Summary: "Write a site's queue, history, accounts, configuration and keys to a file.", Operands: "FILE",
	Details: "The file is replaced only by a whole backup. Whoever reads it can act as the cluster. " +
		"With -, it goes to standard output.",
	Run: backup,
}

func backup(ctx context.Context, c *cli.Call) error {
	site, operands, err := parseForSite(c, nil, &struct{}{}, 1)
	if err != nil {
		return err
	}
	r, w := io.Pipe()
	defer r.Close()
	go func() {
		defer w.Close()
		for part, err := range client.Stream(ctx, site.GetBackup, &api.GetBackupRequest{}) {
			if err == nil {
				_, err = w.Write(part.Data)
			}
			if err != nil {
				w.CloseWithError(err)
				return
			}
		}
	}()
	path := operands[0]
	if path == "-" {
		_, err := io.Copy(c.Out, r)
		return err
	}
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a plain file; to write elsewhere, name - and redirect the output", path)
	}
	return home.WriteFrom(path, r)
}

// Restore is `sluice restore`.
var Restore = &cli.Command{
	Name: "restore", Summary: "Make this host the only controller of the site in a backup.", Operands: "FILE",
	Details: "Stop the old controllers first. " + inSiteFolder,
	Options: func() []getopt.Spec { return cli.Specs(restoreOptions) }, Run: restore,
}

var restoreOptions = []cli.Option[daemon.Founding]{foundingAddress, foundingRoles, foundingAPI, foundingMetrics}

func restore(ctx context.Context, c *cli.Call) error {
	var founding daemon.Founding
	h, operands, err := parseSite(c, restoreOptions, &founding, 1)
	if err != nil {
		return err
	}
	if err := needRoot(c); err != nil {
		return err
	}
	file := os.Stdin
	if operands[0] != "-" {
		if file, err = os.Open(operands[0]); err != nil {
			return err
		}
		defer file.Close()
	}
	founded, err := daemon.Restore(ctx, h, founding, file.Name(), bufio.NewReader(file))
	if err != nil {
		return err
	}
	c.Notes(founded.Notes)
	fmt.Fprintf(c.Out, `The cluster is restored at %s. Start it with: %s
Waiting jobs are held, since they may have run after the backup. Free them with: scontrol release
`, founded.Address, controllerStart(ctx, c, h))
	return nil
}
