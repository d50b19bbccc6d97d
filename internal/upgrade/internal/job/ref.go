package job

import (
	"github.com/sluice-hpc/sluice/api"
)

// RefText writes a reference as ParseRef reads it.
func RefText(ref *api.JobRef) string {
	text := number(ref.Id)
	switch tasks := Tasks(ref.Tasks); {
	case tasks.Count() == 1:
		text += "_" + tasks.String()
	case len(tasks) > 0:
		text += "_[" + tasks.String() + "]"
	case ref.Component != nil:
		text += "+" + number(*ref.Component)
	}
	if ref.Step != nil {
		text += "." + StepLabel(*ref.Step)
	}
	return text
}

// Family is the id that names j together with the rest of its array or heterogeneous job.
func Family(j *api.Job) uint32 {
	switch {
	case j.Array != nil:
		return j.Array.JobId
	case j.Component != nil:
		return j.Component.LeaderId
	}
	return j.Id
}

// Names reports whether ref names j, or some of the tasks that j stands for. It ignores the step.
func Names(ref *api.JobRef, j *api.Job) bool {
	switch {
	case len(ref.Tasks) > 0:
		return j.Array.GetJobId() == ref.Id && TasksOf(j.Array).Overlaps(ref.Tasks)
	case ref.Component != nil:
		return j.Component.GetLeaderId() == ref.Id && j.Component.Offset == *ref.Component
	}
	return ref.Id == j.Id || ref.Id == Family(j)
}
