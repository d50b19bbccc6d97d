package job

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
)

// ParseRefs reads a list of jobs separated by commas or blanks, such as "7,8_[1,3],9.0".
func ParseRefs(list string) ([]*api.JobRef, error) {
	depth := 0
	words := strings.FieldsFunc(list, func(r rune) bool {
		switch r {
		case '[':
			depth++
		case ']':
			depth--
		}
		return depth == 0 && (r == ',' || r == ' ')
	})
	refs := make([]*api.JobRef, len(words))
	for i, word := range words {
		var err error
		if refs[i], err = ParseRef(word); err != nil {
			return nil, err
		}
	}
	return refs, nil
}

// ParseRef reads 7, 7_3, 7_[1-4], 7_*, 7+1 or a SLUID, each with an optional .STEP.
func ParseRef(text string) (*api.JobRef, error) {
	ref, ok := parseRef(text)
	if !ok {
		return nil, fmt.Errorf("Invalid job id %s", text)
	}
	return ref, nil
}

func parseRef(text string) (*api.JobRef, bool) {
	ref := &api.JobRef{}
	text, step, stepped := strings.Cut(text, ".")
	if stepped {
		id, ok := ParseStep(step)
		if !ok {
			return nil, false
		}
		ref.Step = &id
	}
	if id, stamp, ok := parseSLUID(text); ok {
		ref.Id, ref.Stamp = id, stamp
		return ref, true
	}
	text, offset, component := strings.Cut(text, "+")
	if component {
		n, ok := parseNumber(offset)
		if !ok {
			return nil, false
		}
		ref.Component = &n
	}
	text, tasks, array := strings.Cut(text, "_")
	if array && tasks != "*" {
		var err error
		if ref.Tasks, _, err = ParseArray(tasks); err != nil {
			return nil, false
		}
	}
	id, ok := parseNumber(text)
	ref.Id = id
	return ref, ok && id > 0
}

// ParseStep reads a step's number or name.
func ParseStep(text string) (int32, bool) {
	if i := slices.Index(stepNames[:], text); i > 0 {
		return int32(-i), true
	}
	n, ok := parseNumber(text)
	return int32(n), ok && n <= math.MaxInt32
}

// RefText writes a reference as ParseRef reads it.
func RefText(ref *api.JobRef) string {
	text := number(ref.Id)
	switch tasks := Tasks(ref.Tasks); {
	case ref.Stamp != 0:
		text = sluidText(ref.Id, ref.Stamp)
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
	case ref.Stamp != 0:
		return ref.Id == j.Id && ref.Stamp == Stamp(j)
	}
	return ref.Id == j.Id || ref.Id == Family(j)
}

// IsPlain reports whether ref names a job by its own id, so that only the step is left to look up.
func IsPlain(ref *api.JobRef) bool {
	return len(ref.Tasks) == 0 && ref.Component == nil && ref.Stamp == 0
}
