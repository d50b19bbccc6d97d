package slurmjson

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"syscall"

	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
)

// Object is a JSON object with the keys of Slurm's schema. It is only ever written.
type Object = map[string]any

// Fill sets each of the blank-separated keys to value, and returns o. It serves the keys of Slurm's schema
// that never vary in Sluice.
func Fill[V any](o Object, value V, keys string) Object {
	for key := range strings.FieldsSeq(keys) {
		o[key] = value
	}
	return o
}

// Flags returns a list of the names that are not empty, so that a flag can be written as format.Either(on, "NAME", "").
func Flags(names ...string) []string {
	return slices.DeleteFunc(List(names), func(name string) bool { return name == "" })
}

// Number is Slurm's form for an integer that may be unset or infinite.
type Number struct {
	Set      bool  `json:"set"`
	Infinite bool  `json:"infinite"`
	Number   int64 `json:"number"`
}

// Set returns a number that is set, even if it is zero.
func Set[N format.Integer](n N) Number { return Number{Set: true, Number: int64(n)} }

// Optional returns a Number that is unset for zero, and infinite for units.Unlimited.
func Optional[N format.Integer](n N) Number {
	if int64(n) == units.Unlimited {
		return Number{Infinite: true}
	}
	return Number{Set: n != 0, Number: int64(n)}
}

// Bound returns a Number for a limit whose zero means that there is none.
func Bound[N format.Integer](n N) Number { return Optional(cmp.Or(int64(n), units.Unlimited)) }

// Real is a Number that need not be whole.
type Real struct {
	Set      bool    `json:"set"`
	Infinite bool    `json:"infinite"`
	Number   float64 `json:"number"`
}

// SetReal returns a number that is set, unless it is infinite.
func SetReal(n float64) Real {
	if math.IsInf(n, 0) {
		return Real{Infinite: true}
	}
	return Real{Set: true, Number: n}
}

// Minutes is Optional for a duration in seconds, which JSON has in minutes.
func Minutes(seconds int64) Number {
	if seconds > 0 {
		return Set((seconds + 59) / 60)
	}
	return Optional(seconds)
}

// ExitCode is how a job or step ended.
type ExitCode struct {
	Status     []string `json:"status"`
	ReturnCode Number   `json:"return_code"`
	Signal     struct {
		ID   Number `json:"id"`
		Name string `json:"name"`
	} `json:"signal"`
}

// Exited describes an exit with a code or, if signal is not zero, by a signal.
func Exited[N format.Integer](code, signal N) ExitCode {
	e := ExitCode{Status: []string{format.Either(code == 0, "SUCCESS", "ERROR")}, ReturnCode: Set(code)}
	if signal != 0 {
		e = ExitCode{Status: []string{"SIGNALED"}}
		e.Signal.ID = Set(signal)
		e.Signal.Name = units.SignalName(syscall.Signal(signal))
	}
	return e
}

// List returns items, but never nil, which JSON would have as null.
func List[T any](items []T) []T {
	if items == nil {
		return []T{}
	}
	return items
}
