package sacctmgr

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/printable"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/slurm"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/slurmjson"
	"github.com/sluice-hpc/sluice/internal/slurm/view/scontrolview"
)

// The controller is what slurmdbd is to Slurm, so these commands speak of it.

func (s *session) ping(ctx context.Context, _ []string) error {
	start := time.Now()
	answer, err := client.New().Sluice().GetCluster(ctx, &api.GetClusterRequest{})
	name, _ := os.Hostname() // its agent answers for whichever controller leads
	if s.JSON {
		result := slurmjson.ListOf("pings", slices.Values([]slurmjson.Object{{
			"hostname": name, "responding": err == nil, "latency": time.Since(start).Microseconds(), "primary": true,
			"status": format.Either(err == nil, "No error", string(fault.Unreachable)),
		}}))
		if err := s.WriteDocument(answer.GetConfig().GetClusterName(), result); err != nil {
			return err
		}
	} else {
		fmt.Fprintf(s.Out, "slurmdbd(primary) at %s is %s\n", name, format.Either(err == nil, "UP", "DOWN"))
	}
	if err != nil {
		s.Hints(err)
		return cli.Exit(1)
	}
	return nil
}

func (s *session) showConfig(ctx context.Context) error {
	answer, err := client.New().Sluice().GetCluster(ctx, &api.GetClusterRequest{Settings: true})
	if err != nil {
		return err
	}
	settings := slices.DeleteFunc(answer.Config.Settings, func(setting *api.Setting) bool {
		begins := func(prefix string) bool { return strings.HasPrefix(setting.Key, prefix) }
		return !slices.ContainsFunc(strings.Fields("Accounting PrivateData Purge TrackWCKey"), begins)
	})
	settings = append(settings, &api.Setting{Key: "SLURM_VERSION", Value: slurm.Version})
	if s.JSON {
		return s.WriteDocument(answer.Config.ClusterName, scontrolview.SettingsJSON(settings))
	}
	now := time.Now()
	fmt.Fprintln(s.Out, "Configuration data as of", s.TimeFormat(now).Format(now.Unix()))
	for _, setting := range settings {
		fmt.Fprintf(s.Out, "%-22s = %s\n", setting.Key, printable.Text(setting.Value))
	}
	return nil
}
