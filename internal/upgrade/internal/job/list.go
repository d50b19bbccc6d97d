package job

import (
	"errors"

	"github.com/sluice-hpc/sluice/api"
)

const refsPerJob = 4

// Pack lists jobs with each shared part once. It takes the parts out of the
// records, so they must be the caller's own copies.
func Pack(jobs []*api.Job) *api.JobList {
	var (
		owners    partIndex[api.Owner]
		resources partIndex[api.Resources]
		queueings partIndex[api.Queueing]
		programs  partIndex[api.Program]
	)
	refs := make([]uint32, 0, refsPerJob*len(jobs))
	for _, j := range jobs {
		refs = append(refs, owners.ref(j.Owner), resources.ref(j.Resources), queueings.ref(j.Queueing), programs.ref(j.Program))
		j.Owner, j.Resources, j.Queueing, j.Program = nil, nil, nil, nil
	}
	return &api.JobList{
		Jobs: jobs, Refs: refs,
		Owners: owners.parts, Resources: resources.parts, Queueings: queueings.parts, Programs: programs.parts,
	}
}

// Unpack returns a list's jobs, whole. A part that was left out is empty, not nil.
func Unpack(list *api.JobList) ([]*api.Job, error) {
	refs := list.GetRefs()
	if len(refs) == 0 {
		return list.GetJobs(), nil
	}
	ok := len(refs) == refsPerJob*len(list.Jobs)
	for i := 0; ok && i < len(list.Jobs); i++ {
		j, r := list.Jobs[i], refs[refsPerJob*i:]
		ok = part(&j.Owner, list.Owners, r[0]) && part(&j.Resources, list.Resources, r[1]) &&
			part(&j.Queueing, list.Queueings, r[2]) && part(&j.Program, list.Programs, r[3])
	}
	if !ok {
		return nil, errors.New("a list of jobs refers to parts that it does not hold")
	}
	return list.Jobs, nil
}

func part[T any](field **T, parts []*T, ref uint32) bool {
	if int(ref) >= len(parts) {
		return false
	}
	*field = parts[ref]
	return true
}

type partIndex[T any] struct {
	parts []*T
	refs  map[*T]uint32
}

func (x *partIndex[T]) ref(part *T) uint32 {
	ref, ok := x.refs[part]
	if !ok {
		if x.refs == nil {
			x.refs = map[*T]uint32{}
		}
		ref = uint32(len(x.parts))
		x.refs[part] = ref
		if part == nil {
			part = new(T)
		}
		x.parts = append(x.parts, part)
	}
	return ref
}
