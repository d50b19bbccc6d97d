package state

import (
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// submit queues admitted jobs. It leaves the decision as it was, since a snapshot may be writing it.
func (s *State) submit(submit *storepb.Submit) error {
	list := submit.Jobs
	jobs, err := unpackJobs(list, len(list.GetScripts()), len(list.GetEnvironments()))
	if err != nil {
		return err
	}
	var variables []string
	for i, j := range jobs {
		Number(j, submit.FirstId+uint32(i))
		if j.Id == 0 || j.Id >= s.nextID || s.Job(j.Id) != nil {
			return fmt.Errorf("it gives a job the id %d, which is not free", j.Id)
		}
		r, stored := record{job: j}, list.Jobs[i]
		j.Program = proto.CloneOf(j.Program)
		if stored.Script > 0 {
			env, own := list.Environments[stored.Environment-1], &storepb.Variation{}
			if err := proto.Unmarshal(stored.Variation, own); err != nil {
				return err
			}
			variables = appendVaried(variables[:0], env.Variables, own)
			r.payload = s.shared.pack(j, list.Scripts[stored.Script-1], variables, env.Limits)
		}
		s.shared.adopt(j)
		j.Program = s.shared.program(j.Program)
		s.enqueue(r, submit.Outcomes)
	}
	return nil
}

// Number gives a new job its id, and with that its array or heterogeneous job theirs.
func Number(j *api.Job, id uint32) {
	j.Id = id
	if j.Array != nil {
		j.Array = proto.CloneOf(j.Array)
		j.Array.JobId = id
	}
	if c := j.Component; c != nil {
		j.Component = &api.Component{LeaderId: id - c.Offset, Offset: c.Offset, Size: c.Size}
	}
}
