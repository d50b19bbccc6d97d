package conf

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
)

const null = "(null)"

// parsed makes a value from a parser and a formatter.
func parsed[T any](field *T, parse func(string) (T, error), show func(T) string) value {
	return value{
		set: func(text string) error {
			v, err := parse(text)
			if err == nil {
				*field = v
			}
			return err
		},
		show: func() string { return show(*field) },
	}
}

// orNone returns v with "none" for the empty list, both ways.
func (v value) orNone() value {
	return value{
		set:  func(text string) error { return v.set(format.Either(strings.EqualFold(text, "none"), "", text)) },
		show: func() string { return format.Either(v.show() == format.Null(""), "none", v.show()) },
	}
}

// then returns v with a function that runs each time it has been set.
func (v value) then(after func()) value {
	return value{show: v.show, set: func(text string) error {
		defer after()
		return v.set(text)
	}}
}

// showing makes `scontrol show config` list a fixed text for an ignored key. Tools read some of these to learn
// what the cluster can do.
func (v value) showing(text string) value {
	return value{set: v.set, show: func() string { return text }}
}

// verbatim is a value that keeps its text as it is.
func verbatim(field *string) value {
	return parsed(field, func(text string) (string, error) { return text, nil }, format.Null)
}

func parseWhole(text string) (uint32, error) {
	n, err := strconv.ParseUint(text, 10, 32)
	if err != nil {
		return 0, fmt.Errorf("%+.40q is not a whole number from 0 to %d", text, uint32(math.MaxUint32))
	}
	return uint32(n), nil
}

func formatWhole[T uint32 | int64 | uint64](n T) string { return fmt.Sprint(n) }

func whole(field *uint32) value { return between(field, 0, math.MaxUint32) }

func between(field *uint32, low, high uint32) value {
	return parsed(field, func(text string) (uint32, error) {
		n, err := parseWhole(text)
		if err != nil || n < low || n > high {
			return 0, fmt.Errorf("%+.40q is not a whole number from %d to %d", text, low, high)
		}
		return n, nil
	}, formatWhole)
}

// maximum is a count whose field is zero for UNLIMITED.
func maximum(field *uint32) value {
	v := between(field, 1, math.MaxUint32)
	return value{show: v.show, set: func(text string) error {
		if units.IsUnlimited(text) {
			*field = 0
			return nil
		}
		return v.set(text)
	}}
}

// counted is a duration written as a number of units, each of scale seconds.
func counted(field *int64, scale int64, unit string) value {
	return parsed(field, func(text string) (int64, error) {
		if units.IsUnlimited(text) {
			return units.Unlimited, nil
		}
		n, err := parseWhole(text)
		return int64(n) * scale, err
	}, func(n int64) string {
		if n == units.Unlimited {
			return "UNLIMITED"
		}
		return formatWhole(n/scale) + " " + unit
	})
}

func minutes(field *int64) value { return counted(field, 60, "min") }

func seconds(field *int64) value {
	return parsed(field, func(text string) (int64, error) {
		n, err := parseWhole(text)
		return int64(n), err
	}, func(n int64) string { return formatWhole(n) + " sec" })
}

// patience is a number of seconds whose field is 0 for the default, and -1 for INFINITE.
func patience(field *int64, byDefault int64) value {
	return parsed(field, func(text string) (int64, error) {
		if strings.EqualFold(text, "INFINITE") || strings.EqualFold(text, "UNLIMITED") {
			return -1, nil
		}
		n, err := parseWhole(text)
		return int64(n), err
	}, func(n int64) string {
		return format.Either(n < 0, "INFINITE", formatWhole(cmp.Or(n, byDefault))+" sec")
	})
}

// period is a duration in the syntax of --time, where UNLIMITED is the same as none.
func period(field *int64) value {
	return parsed(field, units.ParseSeconds, units.Clock).then(func() { *field = max(*field, 0) })
}

// memory is a size whose field is zero for UNLIMITED.
func memory(field *int64) value {
	return parsed(field, func(text string) (int64, error) {
		if units.IsUnlimited(text) {
			return 0, nil
		}
		return units.ParseMemory(text)
	}, func(mib int64) string {
		if mib == 0 {
			return "UNLIMITED"
		}
		return formatWhole(mib)
	})
}

func parseBool(text string) (bool, error) {
	yes := hasFold([]string{"yes", "true", "1", "up", "y"}, text)
	if !yes && !hasFold([]string{"no", "false", "0", "down", "n"}, text) {
		return false, fmt.Errorf("%+.40q is neither YES nor NO", text)
	}
	return yes, nil
}

func boolean(field *bool, no, yes string) value {
	return parsed(field, parseBool, func(on bool) string {
		return format.Either(on, yes, no)
	})
}

func yesNo(field *bool) value { return boolean(field, "no", "yes") }

func splitList(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ',' || r == ' ' || r == '\t' })
}

func list(field *[]string) value {
	return parsed(field,
		func(text string) ([]string, error) { return splitList(text), nil },
		func(items []string) string { return format.Null(strings.Join(items, ",")) })
}

// allowList is empty for ALL.
func allowList(field *[]string) value {
	return list(field).then(func() {
		if len(*field) == 1 && strings.EqualFold((*field)[0], "ALL") {
			*field = nil
		}
	})
}

// option is one of a key's values. Names is as in key.
type option[T comparable] struct {
	names string
	value T
}

func oneOf[T comparable](field *T, options []option[T]) value {
	return parsed(field, func(text string) (T, error) {
		var names []string
		for _, o := range options {
			spellings := strings.Fields(o.names)
			if hasFold(spellings, text) {
				return o.value, nil
			}
			names = append(names, spellings[0])
		}
		return *field, fmt.Errorf("%+.40q is not one of %s", text, strings.Join(names, ", "))
	}, func(v T) string {
		if i := slices.IndexFunc(options, func(o option[T]) bool { return o.value == v }); i >= 0 {
			return strings.Fields(options[i].names)[0]
		}
		return null
	})
}

// flag is an item of flags that stands alone.
func flag(field *bool) value {
	return value{
		set: func(text string) error { *field = text != flagAbsent; return nil },
		show: func() string {
			if *field {
				return flagPresent
			}
			return flagAbsent
		},
	}
}

// A value deals only in text, so a flag needs texts for on and off. These contain commas, and so can never be an item
// that a user wrote.
const flagPresent, flagAbsent = ",", ",,"

// flags is the value of a key that takes a list, such as SchedulerParameters. Each item is "name" or "name=value", and is
// looked up in items. An item that is not there is passed whole to other.
func flags(items []key, other value) value {
	set := func(text string) error {
		for _, item := range items {
			if item.show != nil && item.show() == flagPresent {
				_ = item.set(flagAbsent) // a flag takes any text
			}
		}
		var errs []error
		for _, word := range splitList(text) {
			name, argument, hasArgument := strings.Cut(word, "=")
			item, ok := lookup(items, name)
			if !ok {
				item.value, argument = other, word
			} else if !hasArgument {
				argument = flagPresent
			}
			errs = append(errs, aboutItem(word, item.set(argument)))
		}
		return errors.Join(errs...)
	}
	return value{set, func() string { return showFlags(items) }}
}

func aboutItem(word string, err error) error {
	if n, ok := errors.AsType[*noEffect](err); ok {
		return &noEffect{part: word, why: n.why, routine: n.routine, protects: n.protects}
	}
	if err != nil {
		return fmt.Errorf("%.40s: %w", word, err)
	}
	return nil
}

func showFlags(items []key) string {
	var shown []string
	for _, item := range items {
		if item.show == nil {
			continue
		}
		name, _, _ := strings.Cut(item.names, " ")
		switch text := item.show(); text {
		case flagAbsent:
		case flagPresent:
			shown = append(shown, name)
		default:
			shown = append(shown, name+"="+text)
		}
	}
	return format.Null(strings.Join(shown, ","))
}

// invalid is the other value, for flags, of a list that takes no unknown item.
func invalid() value {
	return ignored(errors.New("there is no such value"), []string{"none", "no", "0"})
}

// parseCount reads a number with an optional K, M, G, T or P, each 1024 times the last.
func parseCount(text string) (uint64, error) {
	digits := strings.TrimRight(text, "kKmMgGtTpP")
	n, err := strconv.ParseUint(digits, 10, 63)
	shift := 0
	if suffix := text[len(digits):]; suffix != "" {
		shift = 10 * (strings.Index("KMGTP", strings.ToUpper(suffix)) + 1)
	}
	if err != nil || len(text) > len(digits)+1 || n > math.MaxInt64>>shift {
		return 0, fmt.Errorf("%+.40q is not a count", text)
	}
	return n << shift, nil
}

// weights reads "CPU=1.0,Mem=0.25G,GRES/gpu=2". A suffix says what the weight is
// for: 0.25G is a quarter for each GiB.
func weights(field *[]*api.Weight) value {
	return parsed(field, func(text string) (all []*api.Weight, err error) {
		for _, item := range splitList(text) {
			tres, number, _ := strings.Cut(item, "=")
			kind, name, hasName := strings.Cut(tres, "/")
			tres = strings.ToLower(kind)
			if hasName {
				tres += "/" + name
			}
			digits := strings.TrimRight(number, "kKmMgGtTpP")
			weight, err := strconv.ParseFloat(digits, 64)
			per, suffixErr := parseCount("1" + number[len(digits):])
			if err != nil || suffixErr != nil || math.IsNaN(weight) || math.IsInf(weight, 0) {
				return nil, fmt.Errorf("%+.40q is not resource=weight", item)
			}
			weight /= float64(per)
			if tres == "mem" && per > 1 {
				weight *= 1 << 20
			}
			all = append(all, &api.Weight{Tres: tres, Weight: weight, Text: item})
		}
		return all, nil
	}, func(all []*api.Weight) string {
		return format.Null(format.Join(all, (*api.Weight).GetText))
	})
}
