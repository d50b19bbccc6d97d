package admit

import (
	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// MarkStopped makes a request to note that some jobs were sent SIGSTOP, or SIGCONT.
func MarkStopped(call Call, filter *api.JobFilter, stopped bool, read Read) (*Request, error) {
	targets, err := FindTargets(filter, read, nil)
	if err != nil {
		return nil, err
	}
	mark := func(_ *editTurn, j *api.Job) (*storepb.JobEdit, error) {
		if !job.Active(j) || j.Stopped == stopped {
			return nil, fault.New(fault.AlreadyDone)
		}
		return &storepb.JobEdit{Stopped: &stopped}, nil
	}
	return editJobs(call, targets, verb{denied: fault.AccessDenied, private: true, edit: mark}), nil
}
