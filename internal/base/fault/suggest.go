package fault

import (
	"strings"

	"github.com/sluice-hpc/sluice/internal/base/units"
)

// maxListed bounds the names that a hint spells out.
const maxListed = 12

// Unknown refuses a name, such as a partition's, and hints at the nearest valid ones.
func Unknown(kind Kind, noun, name string, valid []string) *Error {
	if near := units.Nearest(name, valid); len(near) > 0 {
		return Hintf(kind, "there is no %s %q; did you mean %s?", noun, name, strings.Join(near, " or "))
	}
	if len(valid) == 0 || len(valid) > maxListed {
		return Hintf(kind, "there is no %s %q", noun, name)
	}
	return Hintf(kind, "there is no %s %q; the choices are %s", noun, name, strings.Join(valid, ", "))
}
