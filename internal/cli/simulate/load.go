package simulate

import (
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/client/fetch"
	"github.com/sluice-hpc/sluice/internal/core/sim"
	"github.com/sluice-hpc/sluice/internal/slurm/conf"
)

func (o *options) load(ctx context.Context, c *cli.Call, operands []string) (w *sim.Workload, err error) {
	switch {
	case o.history && len(operands) > 0, !o.history && len(operands) != 1:
		return nil, errors.New("name one trace, or give --history")
	case o.since != "" && !o.history:
		return nil, errors.New("--since goes with --history")
	}
	var cfg *api.Config
	if o.config != "" {
		var warnings []conf.Warning
		if cfg, warnings, err = conf.Load(o.config); err != nil {
			return nil, err
		}
		c.Notes(conf.Notes(warnings))
	}
	if o.history {
		w, err = o.loadHistory(ctx, c, cfg)
	} else {
		w, err = loadTrace(c, operands[0], cfg)
	}
	if err == nil && w.Config.Scheduling.GetPreemptType() != api.PreemptType_PREEMPT_NEVER {
		c.Notef("a replay preempts no job")
	}
	return w, err
}

func loadTrace(c *cli.Call, path string, cfg *api.Config) (*sim.Workload, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var text io.Reader = file
	if strings.HasSuffix(path, ".gz") {
		if text, err = gzip.NewReader(file); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
	}
	trace, err := sim.ReadTrace(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if trace.Empty > 0 {
		c.Notef("jobs left out because they have no run time or no size: %d", trace.Empty)
	}
	if cfg == nil {
		if cfg, err = trace.Machine(); err != nil {
			return nil, fault.Hintf(fault.Kind(path+": "+err.Error()),
				"add one, as in \"; MaxProcs: 128\", or describe the machine with --config")
		}
	}
	return trace.Workload(cfg)
}

// loadHistory replays on cfg or, if that is nil, on the cluster as it is.
func (o *options) loadHistory(ctx context.Context, c *cli.Call, cfg *api.Config) (*sim.Workload, error) {
	query := &api.ListRunsRequest{Duplicates: true}
	if o.since != "" {
		var err error
		if query.Start, err = cli.ParseTime(c, o.since, time.Now()); err != nil {
			return nil, err
		}
	}
	if cfg == nil {
		cluster, err := client.New().Sluice().GetCluster(ctx, &api.GetClusterRequest{Nodes: true})
		if err != nil {
			return nil, err
		}
		cfg = cluster.Config
		for _, n := range cluster.Nodes {
			cfg.Nodes = append(cfg.Nodes, n.Spec)
		}
	}
	accounts, err := fetch.Accounts(client.New()).GetAccounts(ctx, &api.GetAccountsRequest{})
	if err != nil {
		return nil, err
	}
	w := &sim.Workload{Config: cfg, Accounts: accounts.Book}
	for page, err := range fetch.Runs(ctx, client.New(), query) {
		if err != nil {
			return nil, err
		}
		for _, run := range page.Runs {
			w.AddRecord(run.Job)
		}
	}
	if len(w.Jobs) == 0 {
		return nil, errors.New("the history holds no job that has run and ended")
	}
	w.Sort()
	return w, nil
}
