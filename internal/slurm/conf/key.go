package conf

import (
	"errors"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/internal/base/units"
)

// key is a row of a table of keys. Names is its name and any older ones,
// separated by blanks. Where the value has no effect, names may be unrelated.
type key struct {
	names string
	value
}

// value ties a key to the field that it sets. Show is nil for a key that
// `scontrol show config` does not list.
type value struct {
	set  func(text string) error
	show func() string
}

// notice is returned in place of an error by a setting that loads but has no effect.
type notice struct {
	part, why string // part is the item of a list, or empty for the whole value
	routine   bool
	// guards makes it an error after all, unless the cluster is emulated.
	guards bool
}

func (n *notice) Error() string { return n.why }

// unsupported is the value of a key for something that Sluice lacks. It passes
// in silence when it says one of the values that turn the thing off.
func unsupported(why string, off ...string) value {
	return inert(&notice{why: why}, off)
}

// needless is the value of a key for something that Sluice does by itself.
func needless(why string) value {
	return inert(&notice{why: why, routine: true}, nil)
}

// refused is unsupported for a key that guards access or sets a limit.
func refused(why string, off ...string) value {
	return inert(&notice{why: why, guards: true}, off)
}

// ceiling is the value of a limit that Sluice lacks. One below Slurm's default is the site's own rule, and so is refused.
func ceiling(why string, usual uint32) value {
	return value{set: func(text string) error {
		n, err := parseWhole(text)
		if err != nil {
			return err
		}
		return &notice{why: why, guards: n < usual}
	}}
}

func inert(result error, off []string) value {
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

func (r *report) record(p pair, err error) {
	if many, ok := err.(interface{ Unwrap() []error }); ok {
		for _, one := range many.Unwrap() {
			r.record(p, one)
		}
		return
	}
	if n, ok := errors.AsType[*notice](err); ok && n.guards && !r.emulated {
		r.fail(p.at, "%s: %s, and ignoring it could let someone in or lift a limit: remove it to run without", p.key, strings.TrimPrefix(n.part+": "+n.why, ": "))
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

// unknown lets a file keep a key of some other release of Slurm, unless it
// looks like a typing error or a guard.
func (r *report) unknown(keys []key, p pair) {
	var names []string
	for _, k := range keys {
		names = append(names, strings.Fields(k.names)...)
	}
	lower := strings.ToLower(p.key)
	guards := slices.ContainsFunc([]string{"allow", "deny", "disable", "enforce", "max", "private"}, func(prefix string) bool {
		return strings.HasPrefix(lower, prefix)
	})
	switch hint := suggest(p.key, names); {
	case hint != "" || p.at.File == "":
		r.fail(p.at, "unknown key %.40q%s", p.key, hint)
	case guards && !r.emulated:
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
