package main

import (
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/cli/apiurl"
	"github.com/sluice-hpc/sluice/internal/cli/cc"
	"github.com/sluice-hpc/sluice/internal/cli/checkconfig"
	"github.com/sluice-hpc/sluice/internal/cli/cluster"
	"github.com/sluice-hpc/sluice/internal/cli/farm"
	"github.com/sluice-hpc/sluice/internal/cli/free"
	"github.com/sluice-hpc/sluice/internal/cli/importer"
	"github.com/sluice-hpc/sluice/internal/cli/keep"
	"github.com/sluice-hpc/sluice/internal/cli/logs"
	"github.com/sluice-hpc/sluice/internal/cli/manual"
	"github.com/sluice-hpc/sluice/internal/cli/notify"
	"github.com/sluice-hpc/sluice/internal/cli/pilot"
	"github.com/sluice-hpc/sluice/internal/cli/ps"
	"github.com/sluice-hpc/sluice/internal/cli/pvm"
	"github.com/sluice-hpc/sluice/internal/cli/resident"
	"github.com/sluice-hpc/sluice/internal/cli/retry"
	"github.com/sluice-hpc/sluice/internal/cli/sacct"
	"github.com/sluice-hpc/sluice/internal/cli/sacctmgr"
	"github.com/sluice-hpc/sluice/internal/cli/salloc"
	"github.com/sluice-hpc/sluice/internal/cli/sattach"
	"github.com/sluice-hpc/sluice/internal/cli/sbatch"
	"github.com/sluice-hpc/sluice/internal/cli/sbcast"
	"github.com/sluice-hpc/sluice/internal/cli/scancel"
	"github.com/sluice-hpc/sluice/internal/cli/scontrol"
	"github.com/sluice-hpc/sluice/internal/cli/scrontab"
	"github.com/sluice-hpc/sluice/internal/cli/sdiag"
	"github.com/sluice-hpc/sluice/internal/cli/seff"
	"github.com/sluice-hpc/sluice/internal/cli/simulate"
	"github.com/sluice-hpc/sluice/internal/cli/sinfo"
	"github.com/sluice-hpc/sluice/internal/cli/smap"
	"github.com/sluice-hpc/sluice/internal/cli/sprio"
	"github.com/sluice-hpc/sluice/internal/cli/squeue"
	"github.com/sluice-hpc/sluice/internal/cli/sreport"
	"github.com/sluice-hpc/sluice/internal/cli/srun"
	"github.com/sluice-hpc/sluice/internal/cli/ssh"
	"github.com/sluice-hpc/sluice/internal/cli/sshare"
	"github.com/sluice-hpc/sluice/internal/cli/sstat"
	"github.com/sluice-hpc/sluice/internal/cli/strigger"
	"github.com/sluice-hpc/sluice/internal/cli/swait"
	"github.com/sluice-hpc/sluice/internal/cli/traffic"
	"github.com/sluice-hpc/sluice/internal/cli/wait"
	"github.com/sluice-hpc/sluice/internal/cli/web"
	"github.com/sluice-hpc/sluice/internal/cli/why"
	"github.com/sluice-hpc/sluice/internal/cli/x11"
)

// commands lists every command, in the order of `sluice help`.
func commands() []*cli.Command {
	return []*cli.Command{
		// Running jobs.
		sbatch.Command, srun.Command, salloc.Command, swait.Command, sattach.Command, sbcast.Command,
		retry.Command, wait.Command, logs.Command, ssh.Command,
		farm.Command, pvm.Command, cc.Command, traffic.Command,
		// Looking at the queue, and changing it.
		squeue.Command, sinfo.Command, scancel.Command, scontrol.Command, why.Command, free.Command, smap.Command, web.Command,
		sstat.Command, ps.Command, sprio.Command, sdiag.Command, scrontab.Command, strigger.Command,
		// Accounts and history.
		sacct.Command, sacctmgr.Command, seff.Command, sreport.Command, sshare.Command,
		// A cluster on one machine.
		cluster.Up, cluster.Down, cluster.Status, cluster.Link(commands), checkconfig.Command, simulate.Command, apiurl.Command,
		pilot.Command,
		// A site.
		cluster.Init, cluster.Join, cluster.Controller, cluster.Agent,
		cluster.Token, cluster.Hosts, cluster.Revoke, cluster.Rotate,
		cluster.Backup, cluster.Restore, cluster.Log, importer.Command,
		// Started by Sluice itself.
		cluster.Daemon, keep.Command(commands), sbcast.Receive, notify.Command, pilot.Node,
		farm.Worker, pvm.Master, pvm.Shell, web.Server, x11.Tunnel, x11.Listen,
		logs.Read, ssh.Shell, ssh.Server, ssh.Login, resident.Command(pick),
		// Started by a node's sshd.
		ssh.PAM, ssh.Session,

		manual.Completion(commands), manual.Pages(commands),
		{Name: "version", Summary: "Print Sluice's version.", Run: version},
		{Name: "help", Summary: "List the commands, or describe one.", Operands: "[COMMAND]", Run: help},
	}
}
