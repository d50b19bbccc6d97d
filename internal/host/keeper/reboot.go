package keeper

import (
	"context"
	"log/slog"

	"github.com/sluice-hpc/sluice/internal/base/program"
	"github.com/sluice-hpc/sluice/internal/model/jobenv"
	"github.com/sluice-hpc/sluice/internal/model/node"
)

// reboot runs RebootProgram, once for each time at which the leader has issued a reboot. The keeper's lock is held.
func (k *Keeper) reboot(issued int64) {
	cfg := k.config.Load()
	if issued == 0 || issued == k.rebootIssued || len(cfg.Nodes) == 0 {
		return
	}
	k.rebootIssued = issued
	command := cfg.NodePolicy.GetRebootProgram()
	slog.Info("rebooting, as scontrol asked", "program", command)
	go func() {
		// It has no time limit: to kill it halfway through an update of firmware would be worse than to wait.
		env := jobenv.ForHook(cfg.cluster, nil, cfg.Nodes[0].Name, nil, "reboot")
		err := program.Shell{Name: command, Command: command, Env: env}.Run(context.Background())
		k.mu.Lock()
		defer k.mu.Unlock()
		// The shutdown that the program began may have killed it.
		if err == nil || k.shuttingDown {
			return
		}
		slog.Warn("the reboot failed", "error", err)
		for _, spec := range cfg.Nodes {
			k.reports.trouble(spec.Name, node.RebootFailed+err.Error(), false)
		}
	}()
}
