package upgrade

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/control/repair"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/logpb"
)

// Format1 lets `sluice log` list and replay the entries of release 0.1.0.
type Format1 struct{}

// Wrap returns a machine that also takes format 1, and keeps no history.
func (Format1) Wrap(inner repair.Machine) repair.Machine { return Wrap(inner, nil) }

// Read describes an entry of format 1, and returns nil for any other.
func (Format1) Read(data []byte) (*repair.Request, error) {
	if !IsOld(data) {
		return nil, nil
	}
	cmd := &logpb.Command{}
	if err := proto.Unmarshal(data, cmd); err != nil {
		return nil, err
	}
	request := &repair.Request{Time: cmd.Now}
	if by := cmd.Actor; by != nil {
		request.User = repair.UserName(by.Uid, by.User)
	}
	request.What, request.Entangled = describeRequest(cmd)
	return request, nil
}

// describeRequest says what was asked. Whether it was granted, only a replay can tell.
func describeRequest(cmd *logpb.Command) (what string, entangled bool) {
	switch a := cmd.Action.(type) {
	case *logpb.Command_Submit:
		name := func(spec *api.JobSpec) string { return strconv.Quote(repair.Shorten(spec.Name)) }
		return "ask to submit " + repair.Few(a.Submit.Jobs, name), true
	case *logpb.Command_Plan:
		id := func(start *logpb.Start) string { return fmt.Sprint(start.JobId) }
		return "carry out a plan, with starts [" + repair.Few(a.Plan.Starts, id) + "]", true
	case *logpb.Command_Cancel:
		return "ask to cancel " + describeFilter(a.Cancel.Filter), true
	case *logpb.Command_Control:
		return fmt.Sprintf("ask to %s %s", strings.ToLower(a.Control.Action.String()), describeFilter(a.Control.Filter)), true
	case *logpb.Command_Update:
		// An update of some of an array's tasks gives them an id.
		splits := slices.ContainsFunc(a.Update.Filter.GetJobs(), func(ref *api.JobRef) bool { return len(ref.Tasks) > 0 })
		fields := repair.Few(a.Update.Fields, repair.Shorten)
		return fmt.Sprintf("ask to update %s of %s", fields, describeFilter(a.Update.Filter)), splits
	case *logpb.Command_Release:
		return fmt.Sprint("give up the allocation of job ", a.Release.JobId), true
	case *logpb.Command_Hello:
		return "host " + repair.Shorten(a.Hello.Host.GetName()) + ": it connected", true
	case *logpb.Command_Report:
		return "host " + repair.Shorten(a.Report.Host) + ": it reported on its runs", true
	case *logpb.Command_Silence:
		return "host " + repair.Shorten(a.Silence) + ": it fell silent", true
	case *logpb.Command_Nodes:
		return "ask to change nodes", true
	case *logpb.Command_Partition:
		return "ask to change partition " + repair.Shorten(a.Partition.Partition.GetName()), false
	case *logpb.Command_Reservation:
		return "ask to change reservation " + repair.Shorten(a.Reservation.Reservation.GetName()), false
	case *logpb.Command_Configure:
		return "load a configuration", false
	case *logpb.Command_Accounts:
		return "ask to change the accounts", false
	case *logpb.Command_Site:
		return "change the site's hosts or keys", false
	case *logpb.Command_Restore:
		return "begin a new epoch, with every job held", true
	}
	return "move the clock on", false
}

func describeFilter(filter *api.JobFilter) string {
	switch {
	case len(filter.GetJobs()) > 0:
		return "job " + repair.Few(filter.Jobs, func(ref *api.JobRef) string { return fmt.Sprint(ref.Id) })
	case len(filter.GetNames()) > 0:
		return "the jobs named " + repair.Few(filter.Names, repair.Shorten)
	}
	return "the jobs that match a filter"
}
