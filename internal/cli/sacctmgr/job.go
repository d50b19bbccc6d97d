package sacctmgr

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/users"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/client/fetch"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
)

// modifyJobs amends what history says of jobs.
func (s *session) modifyJobs(ctx context.Context, where, set []string) error {
	cluster := client.New()
	answer, err := cluster.Sluice().GetCluster(ctx, &api.GetClusterRequest{})
	if err != nil {
		return err
	}
	req := &api.AmendRunsRequest{Filter: &api.JobFilter{}, Amendment: &api.Amendment{}}
	if err := readKeys("condition", where, s.jobConditions(req, answer.Config.ClusterName)...); err != nil {
		return err
	}
	if err := readKeys("option", set, jobSettings(req.Amendment)...); err != nil {
		return err
	}
	if req.Amendment.SizeVT() == 0 {
		return fault.Hintf("You didn't give me anything to set", "put the new values after the word `set`")
	}
	amend := func(dryRun bool) (*api.AmendRunsResponse, error) {
		req.DryRun = dryRun
		return fetch.History(cluster).AmendRuns(ctx, req)
	}
	return commit(s, amend, func(result *api.AmendRunsResponse) error {
		if s.quiet && s.immediate && len(result.Runs) > 0 {
			return nil
		}
		fmt.Fprintln(s.Out, " Modified jobs...")
		if len(result.Runs) == 0 {
			return fault.Hintf("Error with request: Data has not changed since time specified", "no job matches")
		}
		times := s.TimeFormat(time.Now())
		for _, run := range result.Runs {
			fmt.Fprintf(s.Out, "  %d submitted at %s\n", run.JobId, times.Format(run.SubmitTime))
		}
		return nil
	})
}

func (s *session) jobConditions(req *api.AmendRunsRequest, cluster string) []key {
	f := req.Filter
	return []key{
		{"JobID", func(value string) error {
			refs, err := job.ParseRefs(value)
			f.Jobs = append(f.Jobs, refs...)
			return err
		}},
		{"Users", func(value string) error {
			for _, name := range format.SplitList(value) {
				user, ok := users.ByName(name)
				if !ok {
					return fault.New(fault.Kind("Invalid user id: " + name))
				}
				f.Uids = append(f.Uids, user.UID)
			}
			return nil
		}},
		(*wanted)(&f.Wckeys).key("WCKeys"),
		s.timeKey("StartTime", &req.Start), s.timeKey("EndTime", &req.End), clusterKey(cluster),
	}
}

func jobSettings(a *api.Amendment) []key {
	text := func(names string, field **string) key {
		return key{names, func(value string) error { *field = &value; return nil }}
	}
	return []key{
		// A word with no key comes here, and is refused.
		{"DerivedExitCode DerivedEC", func(value string) error {
			// As in Slurm, it is a status of wait(2): 3 is signal 3, and 768 is exit code 3.
			status, err := strconv.ParseUint(value, 10, 16)
			if err != nil {
				return fault.Hintf(fault.Kind("Invalid value for DerivedExitCode ("+value+")"),
					"it is 256 times an exit code, or the number of a signal")
			}
			a.DerivedExit = &api.Exit{Code: uint32(status >> 8), Signal: uint32(status & 0x7f)}
			return nil
		}},
		text("Comment DerivedExitString DerivedES", &a.Comment), text("AdminComment", &a.AdminComment),
		text("SystemComment", &a.Cause), text("Extra", &a.Extra),
		{"NewWCKey", func(value string) error { a.Wckey = new(strings.ToLower(value)); return nil }},
	}
}
