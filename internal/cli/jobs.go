package cli

import (
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// WholeJobs reads operands that name one or more jobs or tasks, and no step. It takes what `sbatch --parsable` prints.
func WholeJobs(c *Call, operands []string) (refs []*api.JobRef, err error) {
	for _, operand := range operands {
		ids, _, _ := strings.Cut(operand, ";")
		named, err := job.ParseRefs(ids)
		if err != nil || len(named) == 0 {
			return nil, fault.Hintf(fault.InvalidJob, "%q is not a job, such as 1234, or a task, such as 1234_7", operand)
		}
		for _, ref := range named {
			if ref.Step != nil {
				return nil, fault.Hintf(fault.InvalidJob, "%s is a step; name its job", job.RefText(ref))
			}
		}
		refs = append(refs, named...)
	}
	if len(refs) == 0 {
		return nil, fault.Hintf(fault.InvalidJob, "name a job, as in: %s 1234", c.Command.Title())
	}
	return refs, nil
}
