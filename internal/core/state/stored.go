package state

import (
	"errors"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// This file converts between a job in memory, which is the public api.Job, and a job in the log or a snapshot.
// A field of api.Job that is not copied here, such as those that only listings fill in, is not stored.

// A Packer stores jobs, with each part that several of them point to stored once.
type Packer struct {
	owners    partList[api.Owner]
	resources partList[api.Resources]
	queueings partList[api.Queueing]
	programs  partList[api.Program]
}

type partList[T any] struct {
	parts    []*T
	position map[*T]uint32
}

func (l *partList[T]) ref(part *T) uint32 {
	ref, listed := l.position[part]
	if !listed {
		if l.position == nil {
			l.position = map[*T]uint32{}
		}
		ref = uint32(len(l.parts))
		l.position[part] = ref
		l.parts = append(l.parts, part)
	}
	return ref
}

// Refs returns where a job's parts are among Parts.
func (p *Packer) Refs(j *api.Job) *storepb.PartRefs {
	return &storepb.PartRefs{
		Owner: p.owners.ref(j.Owner), Resources: p.resources.ref(j.Resources),
		Queueing: p.queueings.ref(j.Queueing), Program: p.programs.ref(j.Program),
	}
}

// Parts returns the parts of all the jobs so far.
func (p *Packer) Parts() *storepb.Parts {
	return &storepb.Parts{
		Owners: p.owners.parts, Resources: p.resources.parts, Queueings: p.queueings.parts, Programs: p.programs.parts,
	}
}

// Pack returns a job as it is stored, without its script and environment.
func (p *Packer) Pack(j *api.Job) *storepb.Job {
	stored := storedJob(j)
	stored.Parts = p.Refs(j)
	return stored
}

func storedJob(j *api.Job) *storepb.Job {
	return &storepb.Job{
		Id: j.Id, Run: j.Run, Name: j.Name, Kind: j.Kind,
		State: j.State, Stopped: j.Stopped, Completing: j.Completing, Hold: j.Hold, Reason: j.Reason, Cause: j.Cause,
		SubmitTime: j.SubmitTime, EligibleTime: j.EligibleTime, StartTime: j.StartTime, EndTime: j.EndTime,
		SuspendTime: j.SuspendTime, SuspendedFor: j.SuspendedFor, TimeLimit: j.TimeLimit, Priority: j.Priority,
		Array: j.Array, Dependency: j.Dependency, Component: j.Component, Allocation: j.Allocation,
		Exit: j.Exit, DerivedExit: j.DerivedExit, CancelledBy: j.CancelledBy, PreemptTime: j.PreemptTime, Revision: j.Revision,
		Requeues: j.Requeues, Imported: j.Imported, Configuring: j.Configuring,
	}
}

func loadedJob(j *storepb.Job) *api.Job {
	return &api.Job{
		Id: j.Id, Run: j.Run, Name: j.Name, Kind: j.Kind,
		State: j.State, Stopped: j.Stopped, Completing: j.Completing, Hold: j.Hold, Reason: j.Reason, Cause: j.Cause,
		SubmitTime: j.SubmitTime, EligibleTime: j.EligibleTime, StartTime: j.StartTime, EndTime: j.EndTime,
		SuspendTime: j.SuspendTime, SuspendedFor: j.SuspendedFor, TimeLimit: j.TimeLimit, Priority: j.Priority,
		Array: j.Array, Dependency: j.Dependency, Component: j.Component, Allocation: j.Allocation,
		Exit: j.Exit, DerivedExit: j.DerivedExit, CancelledBy: j.CancelledBy, PreemptTime: j.PreemptTime, Revision: j.Revision,
		Requeues: j.Requeues, Imported: j.Imported, Configuring: j.Configuring,
	}
}

var errLostPart = errors.New("a job refers to a part, script or environment that is not there")

// unpackJobs returns the records of a list whose jobs may refer to so many scripts and environments.
func unpackJobs(list *storepb.Jobs, scripts, environments int) ([]*api.Job, error) {
	jobs := make([]*api.Job, len(list.GetJobs()))
	for i, stored := range list.GetJobs() {
		hasPayload := stored.Script > 0
		if !inRange(stored.Parts, list.Parts) || hasPayload != (stored.Environment > 0) ||
			int(stored.Script) > scripts || int(stored.Environment) > environments {
			return nil, errLostPart
		}
		jobs[i] = loadedJob(stored)
		setParts(jobs[i], stored.Parts, list.Parts)
	}
	return jobs, nil
}

func inRange(refs *storepb.PartRefs, parts *storepb.Parts) bool {
	return int(refs.GetOwner()) < len(parts.GetOwners()) && int(refs.GetResources()) < len(parts.GetResources()) &&
		int(refs.GetQueueing()) < len(parts.GetQueueings()) && int(refs.GetProgram()) < len(parts.GetPrograms())
}

func setParts(j *api.Job, refs *storepb.PartRefs, parts *storepb.Parts) {
	j.Owner, j.Resources = parts.Owners[refs.GetOwner()], parts.Resources[refs.GetResources()]
	j.Queueing, j.Program = parts.Queueings[refs.GetQueueing()], parts.Programs[refs.GetProgram()]
}
