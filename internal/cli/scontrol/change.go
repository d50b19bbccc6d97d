package scontrol

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/users"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/slurm/keyvalue"
	"github.com/sluice-hpc/sluice/internal/slurm/nodeedit"
	"github.com/sluice-hpc/sluice/internal/slurm/options"
	"github.com/sluice-hpc/sluice/internal/slurm/resedit"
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

const updateFailed = "slurm_update error: "

// update decides what is being updated by looking for the keys in a fixed order, whatever order they were typed in:
// "PartitionName=p JobId=7" moves a job, and does not change the partition.
func (s *session) update(ctx context.Context, words []string) error {
	if list, rest, ok := keyvalue.Take(words, jobKey); ok {
		refs, err := s.jobRefs(list)
		if err != nil {
			return err
		}
		return s.updateJobs(ctx, &api.JobFilter{Jobs: refs}, rest)
	}
	if name, rest, ok := keyvalue.Take(words, jobNameKey); ok {
		return s.updateJobs(ctx, &api.JobFilter{Names: []string{name}}, rest)
	}
	if id, rest, ok := keyvalue.Take(words, stepKey); ok {
		return s.updateSteps(ctx, id, rest)
	}
	if name, rest, ok := keyvalue.Take(words, reservationKey); ok {
		return s.changeReservation(ctx, api.ChangeVerb_UPDATE, name, resedit.WithBareSkip(rest))
	}
	if nodes, rest, ok := keyvalue.Take(words, nodeKey); ok {
		return s.updateNodes(ctx, nodes, rest)
	}
	if name, rest, ok := keyvalue.Take(words, partitionKey); ok {
		return s.changePartition(ctx, api.ChangeVerb_UPDATE, name, rest)
	}
	if strings.HasPrefix(strings.ToLower(words[0]), "suspendexc") {
		return fault.Hintf("update SuspendExc is not supported", "change it in slurm.conf, and run `scontrol reconfigure`")
	}
	return s.refuse("No valid entity in update command",
		`Input line must include "NodeName", "PartitionName", "Reservation", "JobId", or "SlurmctldDebug"`)
}

func (s *session) create(ctx context.Context, words []string) error {
	if name, rest, ok := keyvalue.Take(words, reservationKey); ok {
		if again, others, ok := keyvalue.Take(rest, reservationKey); ok { // create reservation ReservationName=NAME
			name, rest = again, others
		}
		return s.changeReservation(ctx, api.ChangeVerb_CREATE, name, rest)
	}
	if name, rest, ok := keyvalue.Take(words, partitionKey); ok {
		if again, others, ok := keyvalue.Take(rest, partitionKey); ok {
			name, rest = again, others
		}
		return s.changePartition(ctx, api.ChangeVerb_CREATE, name, rest)
	}
	if names, rest, ok := keyvalue.Take(words, nodeKey); ok {
		return s.changeNodes(ctx, api.ChangeVerb_CREATE, names, rest)
	}
	return s.noEntity("creation", words)
}

func (s *session) remove(ctx context.Context, words []string) error {
	if name, rest, ok := keyvalue.Take(words, reservationKey); ok && len(rest) == 0 {
		return s.changeReservation(ctx, api.ChangeVerb_DELETE, name, nil)
	}
	if name, rest, ok := keyvalue.Take(words, partitionKey); ok && len(rest) == 0 {
		return s.changePartition(ctx, api.ChangeVerb_DELETE, name, nil)
	}
	if names, rest, ok := keyvalue.Take(words, nodeKey); ok && len(rest) == 0 {
		return s.changeNodes(ctx, api.ChangeVerb_DELETE, names, nil)
	}
	return s.noEntity("deletion", words)
}

func (s *session) noEntity(noun string, words []string) error {
	return fault.Hintf(fault.Kind("Invalid "+noun+" entity: "+words[0]), "name nodes, one partition or one reservation")
}

func (s *session) updateJobs(ctx context.Context, filter *api.JobFilter, words []string) error {
	if name, rest, ok := keyvalue.Take(words, "userid"); ok {
		user, known := users.ByName(name)
		if !known {
			return s.refuse("Invalid UserID: "+name, keyvalue.Aborted)
		}
		filter.Uids, words = []uint32{user.UID}, rest
	}
	if len(words) == 0 {
		return s.refuse("No changes specified")
	}
	lacksValue := func(word string) bool { return !strings.Contains(word, "=") && !strings.EqualFold(word, "nice") }
	for i := slices.IndexFunc(words, lacksValue); i >= 0; i = slices.IndexFunc(words, lacksValue) {
		if i == len(words)-1 || strings.Contains(words[i+1], "=") {
			return s.refuse("Invalid input: "+words[i], keyvalue.Aborted)
		}
		words = slices.Concat(words[:i], []string{words[i] + "=" + words[i+1]}, words[i+2:]) // a blank does for the =
	}
	request, err := options.Update(words, time.Now())
	if err != nil && strings.HasPrefix(err.Error(), string(options.UnsupportedUpdate)) {
		status := s.refuse(err.Error(), keyvalue.Aborted)
		s.Hints(err)
		return status
	} else if err != nil {
		return err
	}
	request.Filter = filter
	cli.OutlastSignal(syscall.SIGTERM) // a lower time limit may end the job at once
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
	if len(results.Faults) == 0 && resizesFromInside(request) {
		if err := s.writeResizeScripts(ctx, filter); err != nil {
			return err
		}
	}
	return s.reportJobs(results)
}

func (s *session) updateNodes(ctx context.Context, nodes string, words []string) error {
	request, err := nodeedit.Parse(nodes, words)
	if err != nil {
		return s.reportSyntax(err)
	}
	if _, err := s.cluster.Sluice().UpdateNodes(ctx, request); err != nil {
		return s.Report(updateFailed, err)
	}
	return nil
}

// reportSyntax prints a grammar's refusal as Slurm does. It returns any other error as it is.
func (s *session) reportSyntax(err error) error {
	if refusal, ok := errors.AsType[*keyvalue.Error](err); ok {
		return s.refuse(refusal.Lines...)
	}
	return err
}

// sendSettings passes the settings to the controller as they were typed, since only it has the records that they edit.
// It returns the name of what was changed. failed begins the message if the controller refuses.
func (s *session) sendSettings(
	words []string, failed string, call func([]*api.Setting) (*api.ChangeResponse, error),
) (string, error) {
	settings, err := keyvalue.Settings(words)
	if err != nil {
		return "", s.reportSyntax(err)
	}
	answer, err := call(settings)
	if err != nil {
		for _, line := range fault.From(err).Preface {
			s.Errorf("%s", line)
		}
		return "", s.Report(failed, err)
	}
	s.Notes(answer.Notes)
	return answer.Name, nil
}

func (s *session) changeNodes(ctx context.Context, verb api.ChangeVerb, names string, words []string) error {
	failed := "Error creating node(s): "
	if verb == api.ChangeVerb_DELETE {
		failed = "delete_node NodeName=" + names + ": "
	}
	_, err := s.sendSettings(words, failed, func(settings []*api.Setting) (*api.ChangeResponse, error) {
		return s.cluster.Sluice().ChangeNode(ctx, &api.ChangeRequest{Verb: verb, Name: names, Settings: settings})
	})
	return err
}

func (s *session) changePartition(ctx context.Context, verb api.ChangeVerb, name string, words []string) error {
	if verb == api.ChangeVerb_UPDATE && len(words) == 0 {
		return fault.New("No changes specified")
	}
	failed := map[api.ChangeVerb]string{
		api.ChangeVerb_CREATE: "Error creating the partition: ",
		api.ChangeVerb_UPDATE: updateFailed,
		api.ChangeVerb_DELETE: "delete_partition PartitionName=" + name + ": ",
	}[verb]
	_, err := s.sendSettings(words, failed, func(settings []*api.Setting) (*api.ChangeResponse, error) {
		return s.cluster.Sluice().ChangePartition(ctx, &api.ChangeRequest{Verb: verb, Name: name, Settings: settings})
	})
	return err
}

func (s *session) changeReservation(ctx context.Context, verb api.ChangeVerb, name string, words []string) error {
	if verb == api.ChangeVerb_CREATE {
		if err := resedit.CheckRequired(words); err != nil {
			return err
		}
	}
	failed := map[api.ChangeVerb]string{
		api.ChangeVerb_CREATE: "Error creating the reservation: ",
		api.ChangeVerb_UPDATE: updateFailed,
		api.ChangeVerb_DELETE: "delete_reservation ReservationName=" + name + ": ",
	}[verb]
	made, err := s.sendSettings(words, failed, func(settings []*api.Setting) (*api.ChangeResponse, error) {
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
