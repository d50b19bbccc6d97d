package conf

import (
	"errors"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/internal/base/units"
)

// key is a row of a table of keys. names holds the key's name, then any older spellings, with blanks between them.
// A row for ignored keys may list unrelated ones that share a reason.
type key struct {
	names string
	value
}

// value ties a key to its field: set parses text into the field, and show prints the field.
// show is nil for a key that `scontrol show config` does not list.
type value struct {
	set  func(text string) error
	show func() string
}

// noEffect is the error that set returns for a setting that is valid but is not honoured. report.record makes a warning of it.
type noEffect struct {
	part, why string // part is the item of a list, or empty for the whole value
	routine   bool
	// protects marks a setting that restricts access or sets a limit. It is an error, unless the cluster is emulated.
	protects bool
}

func (n *noEffect) Error() string { return n.why }

// unsupported is the value of a key for something that Sluice lacks. It gives no warning if the text is one of off,
// the values that turn the thing off anyway.
func unsupported(why string, off ...string) value {
	return ignored(&noEffect{why: why}, off)
}

// needless is the value of a key for something that Sluice does by itself.
func needless(why string) value {
	return ignored(&noEffect{why: why, routine: true}, nil)
}

// refused is like unsupported, but gives an error. It is for a key that restricts access or sets a limit.
func refused(why string) value {
	return ignored(&noEffect{why: why, protects: true}, nil)
}

// unenforcedLimit is the value of a limit that Sluice does not enforce. Slurm's default, usual, or anything higher gives
// a warning. A lower number must be a deliberate rule of the cluster's, and so is refused.
func unenforcedLimit(why string, usual uint32) value {
	return value{set: func(text string) error {
		n, err := parseWhole(text)
		if err != nil {
			return err
		}
		return &noEffect{why: why, protects: n < usual}
	}}
}

// ignored returns a value whose set gives result, unless the text turns the setting off.
func ignored(result error, off []string) value {
	return value{set: func(text string) error {
		if text == "" || strings.HasSuffix(text, "/none") || hasFold(off, text) {
			return nil
		}
		return result
	}}
}

func hasFold(words []string, word string) bool {
	return slices.ContainsFunc(words, func(w string) bool { return strings.EqualFold(w, word) })
}

func lookup(keys []key, name string) (key, bool) {
	for _, k := range keys {
		for candidate := range strings.SplitSeq(k.names, " ") {
			if strings.EqualFold(candidate, name) {
				return k, true
			}
		}
	}
	return key{}, false
}

// apply sets pairs in order.
func (r *report) apply(keys []key, pairs []pair) {
	for _, p := range pairs {
		if k, ok := lookup(keys, p.key); ok {
			r.record(p, k.set(p.value))
		} else {
			r.unknown(keys, p)
		}
	}
}

// record files what a key's set returned: as a warning if it is a noEffect, and otherwise as an error.
func (r *report) record(p pair, err error) {
	if many, ok := err.(interface{ Unwrap() []error }); ok {
		for _, one := range many.Unwrap() {
			r.record(p, one)
		}
		return
	}
	if n, ok := errors.AsType[*noEffect](err); ok && n.protects && !r.emulated {
		r.fail(p.at, "%s: %s, and ignoring it could let someone in or lift a limit: remove it to run without",
			p.key, strings.TrimPrefix(n.part+": "+n.why, ": "))
	} else if ok {
		name, verdict := p.key, " has no effect: "
		if n.part != "" {
			name += "=" + n.part
		}
		if n.routine {
			verdict = " is not needed: "
		}
		r.add(Warning{Position: p.at, Message: name + verdict + n.why, Routine: n.routine})
	} else if err != nil {
		r.fail(p.at, "%s: %w", p.key, err)
	}
}

// unknown handles a key that no table has. It may belong to another release of Slurm, so it normally gets only a warning.
// It is an error if it looks like a misspelling, or like a restriction, or if it came from scontrol.
func (r *report) unknown(keys []key, p pair) {
	var names []string
	for _, k := range keys {
		names = append(names, strings.Fields(k.names)...)
	}
	lower := strings.ToLower(p.key)
	protects := slices.ContainsFunc([]string{"allow", "deny", "disable", "enforce", "max", "private"}, func(prefix string) bool {
		return strings.HasPrefix(lower, prefix)
	})
	switch hint := suggest(p.key, names); {
	case hint != "" || p.at.File == "":
		r.fail(p.at, "unknown key %.40q%s", p.key, hint)
	case protects && !r.emulated:
		r.fail(p.at, "unknown key %.40q, which may guard access or set a limit: correct it or remove it", p.key)
	default:
		r.warn(p.at, "%.40s has no effect: Sluice does not know this key", p.key)
	}
}

func suggest(word string, candidates []string) string {
	if nearest := units.Nearest(word, candidates); len(nearest) > 0 {
		return ": did you mean " + strings.Join(nearest, " or ") + "?"
	}
	return ""
}

// noteRepeats warns of a value that a later one replaces.
func (r *report) noteRepeats(keys []key, pairs []pair) {
	earlier := map[string]pair{}
	for _, p := range pairs {
		k, ok := lookup(keys, p.key)
		if !ok || k.show == nil {
			continue
		}
		if old, ok := earlier[k.names]; ok && old.value != p.value {
			r.warn(old.at, "%s=%s has no effect: %s=%s at %s replaces it", old.key, old.value, p.key, p.value, p.at)
		}
		earlier[k.names] = p
	}
}

// inherit returns the pairs of a DEFAULT line, with a later one's laid over them.
func inherit(defaults, later line) line {
	kept := slices.DeleteFunc(slices.Clone(defaults), func(p pair) bool {
		_, replaced := later.find(p.key)
		return replaced
	})
	return append(kept, later...)
}
