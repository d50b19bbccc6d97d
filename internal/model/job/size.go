package job

import "github.com/sluice-hpc/sluice/api"

// A Sizer says how many bytes the requests of jobs take in a message. The tasks of an array share their arguments in
// memory, but a message has them once for each, so one that is bounded by its count of jobs alone can take gigabytes.
// It remembers the parts of the latest job, which the next mostly shares.
type Sizer struct {
	resources  sized[*api.Resources]
	queueing   sized[*api.Queueing]
	program    sized[*api.Program]
	dependency sized[*api.Dependency]
}

// Size leaves out the allocation and the fields of bounded size.
func (s *Sizer) Size(j *api.Job) int {
	return s.resources.of(j.Resources) + s.queueing.of(j.Queueing) + s.program.of(j.Program) + s.dependency.of(j.Dependency)
}

type sized[T interface {
	comparable
	SizeVT() int
}] struct {
	part  T
	bytes int
}

func (s *sized[T]) of(part T) int {
	if part != s.part {
		s.part, s.bytes = part, part.SizeVT()
	}
	return s.bytes
}
