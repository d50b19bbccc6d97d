package cli

import (
	"context"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
)

// CheckCluster refuses a value of -M that names any cluster but this one, since Sluice has no federation.
func CheckCluster(asked, cluster string) error {
	for _, name := range format.SplitList(asked) {
		if !strings.EqualFold(name, cluster) && name != "all" {
			kind := "'" + asked + "' can't be reached now, or it is an invalid entry for --cluster.  " +
				"Use 'sacctmgr list clusters' to see available clusters."
			return fault.Hintf(fault.Kind(kind), "this cluster is %s", cluster).
				After("No cluster '" + name + "' known by database.")
		}
	}
	return nil
}

// ConfirmCluster is CheckCluster for a command that changes something, and so must ask for the cluster's name first.
func ConfirmCluster(ctx context.Context, cluster *client.Client, asked string) error {
	if asked == "" || asked == "all" {
		return nil
	}
	answer, err := cluster.Sluice().GetCluster(ctx, &api.GetClusterRequest{})
	if err != nil {
		return err
	}
	return CheckCluster(asked, answer.Config.ClusterName)
}

// ReadHosts expands a host list. If file is set, list is the path of a file of host lists.
func ReadHosts(list string, file bool) ([]string, error) {
	if file {
		text, err := os.ReadFile(list)
		if err != nil {
			return nil, err
		}
		list = strings.Join(strings.Fields(strings.TrimPrefix(string(text), "\ufeff")), ",")
	}
	names, err := hostlist.Expand(list)
	if err != nil {
		return nil, fault.Hintf("Invalid hostlist", "%v", err)
	}
	return names, nil
}

// Interval reads the value of --iterate.
func Interval(value string) (time.Duration, error) {
	seconds, err := strconv.ParseUint(value, 10, 31)
	if err != nil || seconds == 0 {
		return 0, fault.Hintf(fault.Kind("--iterate="+value), "the interval is a whole number of seconds, at least 1")
	}
	return time.Duration(seconds) * time.Second, nil
}

// ParseTime reads a start or end time for a query of the history, and reports a bad one as Slurm does.
func ParseTime(c *Call, text string, now time.Time) (int64, error) {
	t, err := units.ParsePastTime(text, now)
	if err != nil {
		c.Linef("%v", err)
		c.Hintf("write such as 2026-01-31, 2026-01-31T14:00, 14:00, today or now-2days")
		return 0, Exit(1)
	}
	return t.Unix(), nil
}

// Midnight returns the start of t's day.
func Midnight(t time.Time) time.Time {
	return time.Date(t.Year(), t.Month(), t.Day(), 0, 0, 0, 0, t.Location())
}

// ParseJobOperands reads the command line of a command that takes only job ids. It returns none if any is malformed.
func ParseJobOperands(c *Call) ([]*api.JobRef, error) {
	_, operands, err := c.Scan(nil, c.Args, getopt.Anywhere)
	if err != nil {
		return nil, err
	}
	if refs, err := job.ParseRefs(strings.Join(operands, ",")); err == nil {
		return refs, nil
	}
	return nil, nil
}
