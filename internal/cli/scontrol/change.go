package scontrol

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/users"
	"github.com/sluice-hpc/sluice/internal/cli/jobopt"
)

// The keys that say what is changed.
const (
	jobKey         = "job|id"
	jobNameKey     = "jobn|ame"
	stepKey        = "step|id"
	nodeKey        = "nod|ename"
	partitionKey   = "par|titionname"
	reservationKey = "res|ervationname"
)

const (
	updateFailed = "slurm_update error: "
	aborted      = "Request aborted"
)

// take finds KEY=VALUE or KEY VALUE among words, and returns the value and the other words.
func take(words []string, key string) (value string, rest []string, found bool) {
	for i, word := range words {
		name, value, keyed := strings.Cut(word, "=")
		if !spells(name, key) {
			continue
		}
		end := i + 1
		if !keyed && end < len(words) && !strings.Contains(words[end], "=") {
			value, end = words[end], end+1
		}
		return value, slices.Concat(words[:i], words[end:]), true
	}
	return "", words, false
}

// update goes by the keys' rank and not their order, since a job also has a partition and a reservation.
func (s *session) update(ctx context.Context, words []string) error {
	if list, rest, ok := take(words, jobKey); ok {
		refs, err := s.jobRefs(list)
		if err != nil {
			return err
		}
		return s.updateJobs(ctx, &api.JobFilter{Jobs: refs}, rest)
	}
	if name, rest, ok := take(words, jobNameKey); ok {
		return s.updateJobs(ctx, &api.JobFilter{Names: []string{name}}, rest)
	}
	if id, rest, ok := take(words, stepKey); ok {
		return s.updateSteps(ctx, id, rest)
	}
	if name, rest, ok := take(words, reservationKey); ok {
		return s.changeReservation(ctx, api.ChangeVerb_UPDATE, name, rest)
	}
	if nodes, rest, ok := take(words, nodeKey); ok {
		return s.updateNodes(ctx, nodes, rest)
	}
	if name, rest, ok := take(words, partitionKey); ok {
		return s.changePartition(ctx, api.ChangeVerb_UPDATE, name, rest)
	}
	return s.refuse("No valid entity in update command", `Input line must include "NodeName", "PartitionName", "Reservation", "JobId", or "SlurmctldDebug"`)
}

func (s *session) create(ctx context.Context, words []string) error {
	if name, rest, ok := take(words, reservationKey); ok {
		if again, others, ok := take(rest, reservationKey); ok { // create reservation ReservationName=NAME
			name, rest = again, others
		}
		return s.changeReservation(ctx, api.ChangeVerb_CREATE, name, rest)
	}
	if name, rest, ok := take(words, partitionKey); ok {
		if again, others, ok := take(rest, partitionKey); ok {
			name, rest = again, others
		}
		return s.changePartition(ctx, api.ChangeVerb_CREATE, name, rest)
	}
	return s.noEntity("creation", words)
}

func (s *session) remove(ctx context.Context, words []string) error {
	if name, rest, ok := take(words, reservationKey); ok && len(rest) == 0 {
		return s.changeReservation(ctx, api.ChangeVerb_DELETE, name, nil)
	}
	if name, rest, ok := take(words, partitionKey); ok && len(rest) == 0 {
		return s.changePartition(ctx, api.ChangeVerb_DELETE, name, nil)
	}
	return s.noEntity("deletion", words)
}

func (s *session) noEntity(noun string, words []string) error {
	return fault.Hintf(fault.Kind("Invalid "+noun+" entity: "+words[0]),
		"name one partition or reservation; nodes come and go with slurm.conf and `scontrol reconfigure`")
}

func (s *session) updateJobs(ctx context.Context, filter *api.JobFilter, words []string) error {
	if name, rest, ok := take(words, "userid"); ok {
		user, known := users.ByName(name)
		if !known {
			return s.refuse("Invalid UserID: "+name, aborted)
		}
		filter.Uids, words = []uint32{user.UID}, rest
	}
	if len(words) == 0 {
		return s.refuse("No changes specified")
	}
	if i := slices.IndexFunc(words, func(word string) bool { return !strings.Contains(word, "=") && !strings.EqualFold(word, "nice") }); i >= 0 {
		return s.refuse("Invalid input: "+words[i], aborted)
	}
	request, err := jobopt.Update(words)
	if err != nil && strings.HasPrefix(err.Error(), string(jobopt.UnsupportedUpdate)) {
		status := s.refuse(err.Error(), aborted)
		s.Hints(err)
		return status
	} else if err != nil {
		return err
	}
	request.Filter = filter
	results, err := s.cluster.Sluice().UpdateJobs(ctx, request)
	if err != nil {
		return s.Report(updateFailed, err)
	}
	if results.Changed == 0 && len(results.Faults) == 0 {
		if len(filter.Names) > 0 {
			return fault.New(fault.Kind("No jobs with name '" + filter.Names[0] + "'"))
		}
		return s.Report(updateFailed, fault.Hintf(fault.InvalidJob, "no job matches"))
	}
	return s.reportJobs(results)
}

var nodeActions = []struct {
	name   string
	action api.NodeAction
}{
	{"dra|in", api.NodeAction_NODE_DRAIN}, {"drained", api.NodeAction_NODE_DRAIN}, {"draining", api.NodeAction_NODE_DRAIN},
	{"fail", api.NodeAction_NODE_DRAIN}, {"down", api.NodeAction_NODE_DOWN}, {"res|ume", api.NodeAction_NODE_RESUME},
	{"idle", api.NodeAction_NODE_IDLE}, {"und|rain", api.NodeAction_NODE_UNDRAIN},
}

func (s *session) updateNodes(ctx context.Context, nodes string, words []string) error {
	request := &api.UpdateNodesRequest{Nodes: nodes}
	for _, word := range words {
		if err := s.setNode(request, word); err != nil {
			return err
		}
	}
	switch {
	case len(words) == 0:
		return s.refuse("No changes specified")
	case request.Reason == "" && (request.Action == api.NodeAction_NODE_DRAIN || request.Action == api.NodeAction_NODE_DOWN):
		return s.refuse("You must specify a reason when DOWNING or DRAINING a node. Request denied")
	}
	if _, err := s.cluster.Sluice().UpdateNodes(ctx, request); err != nil {
		return s.Report(updateFailed, err)
	}
	return nil
}

func (s *session) setNode(request *api.UpdateNodesRequest, word string) error {
	key, value, keyed := strings.Cut(word, "=")
	switch {
	case !keyed:
		return s.refuse("Invalid input: "+word, aborted)
	case spells(key, "s|tate"):
		for _, entry := range nodeActions {
			if spells(value, entry.name) {
				request.Action = entry.action
				return nil
			}
		}
		return s.refuse("Invalid input: "+word, aborted, "Valid states are: DOWN DRAIN FAIL IDLE RESUME UNDRAIN")
	case spells(key, "r|eason"):
		request.Reason = strings.Trim(value, `"`)
	case spells(key, "c|omment"):
		request.Comment = &value
	case spells(key, "f|eatures"), spells(key, "av|ailablefeatures"), spells(key, "ac|tivefeatures"):
		if request.Features != nil && *request.Features != value {
			return fault.Hintf(fault.InvalidFeature, "all of a node's features are active, so the two lists must be the same")
		}
		request.Features = &value
	case spells(key, "w|eight"):
		weight, err := strconv.ParseUint(value, 10, 32)
		if err != nil {
			return fault.New(fault.Kind("Invalid value " + word + " for Weight"))
		}
		request.Weight = new(uint32(weight))
	default:
		return s.refuse("Update of this parameter is not supported: "+word, aborted)
	}
	return nil
}

// change sends the settings as they were typed, for the controller to read.
func (s *session) change(words []string, failed string, call func([]*api.Setting) (*api.ChangeResponse, error)) (string, error) {
	var settings []*api.Setting
	for _, word := range words {
		key, value, keyed := strings.Cut(word, "=")
		if !keyed {
			return "", s.refuse("Invalid input: "+word, aborted)
		}
		settings = append(settings, &api.Setting{Key: key, Value: value})
	}
	answer, err := call(settings)
	if err != nil {
		return "", s.Report(failed, err)
	}
	s.Notes(answer.Notes)
	return answer.Name, nil
}

func (s *session) changePartition(ctx context.Context, verb api.ChangeVerb, name string, words []string) error {
	if verb == api.ChangeVerb_UPDATE && len(words) == 0 {
		return fault.New("No changes specified")
	}
	failed := [...]string{"Error creating the partition: ", updateFailed, "delete_partition PartitionName=" + name + ": "}[verb]
	_, err := s.change(words, failed, func(settings []*api.Setting) (*api.ChangeResponse, error) {
		return s.cluster.Sluice().ChangePartition(ctx, &api.ChangeRequest{Verb: verb, Name: name, Settings: settings})
	})
	return err
}

// reservationNeeds are what a new reservation must have, each by any of some keys.
var reservationNeeds = [...]struct{ keys, lacking string }{
	{"s|tarttime", "A start time must be given."},
	{"e|ndtime d|uration", "An end time or duration must be given."},
	{"u|sers a|ccounts g|roups q|os", "Either Users/Groups, AllowedPartitions, QOS and/or Accounts must be specified."},
}

func checkNewReservation(words []string) error {
	for _, need := range reservationNeeds {
		if !slices.ContainsFunc(strings.Fields(need.keys), func(key string) bool { _, _, found := take(words, key); return found }) {
			return fault.New(fault.Kind(need.lacking + "  No reservation created."))
		}
	}
	return nil
}

func (s *session) changeReservation(ctx context.Context, verb api.ChangeVerb, name string, words []string) error {
	if err := checkNewReservation(words); err != nil && verb == api.ChangeVerb_CREATE {
		return err
	}
	failed := [...]string{
		"Error creating the reservation: ", "Error updating the reservation: ", "delete_reservation ReservationName=" + name + ": ",
	}[verb]
	made, err := s.change(words, failed, func(settings []*api.Setting) (*api.ChangeResponse, error) {
		return s.cluster.Sluice().ChangeReservation(ctx, &api.ChangeRequest{Verb: verb, Name: name, Settings: settings})
	})
	switch {
	case err != nil:
	case verb == api.ChangeVerb_CREATE:
		s.say("Reservation created: %s", cmp.Or(made, name))
	case verb == api.ChangeVerb_UPDATE:
		s.say("Reservation updated.")
	}
	return err
}

func (s *session) reconfigure(ctx context.Context, _ []string) error {
	answer, err := s.cluster.Sluice().Reconfigure(ctx, &api.ReconfigureRequest{})
	if err != nil {
		return s.Report("slurm_reconfigure error: ", err)
	}
	s.Notes(answer.Notes)
	return nil
}
