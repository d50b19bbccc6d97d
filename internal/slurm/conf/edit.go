package conf

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
)

// applyEdits applies scontrol's settings to target, all or none: it works on a copy, and keeps that only if every one is good.
// table returns the keys, bound to the copy.
func applyEdits[T proto.Message](target T, settings []*api.Setting, table func(draft T) []key) (notes []string, err error) {
	var r report
	draft := proto.CloneOf(target)
	keys := table(draft)
	for _, s := range settings {
		s = &api.Setting{Key: spelledOut(keys, s.Key), Value: s.Value}
		p := pair{key: s.Key, value: s.Value}
		if name := strings.TrimRight(s.Key, "+-"); name != s.Key {
			if k, ok := lookup(keys, name); ok && k.show != nil {
				p.key = name
				p.value, err = editList(k.show(), s.Value, strings.HasSuffix(s.Key, "+"))
				r.record(p, err)
			}
		}
		if k, ok := lookup(keys, s.Key); ok && strings.EqualFold(s.Key, "Nodes") && strings.IndexAny(s.Value, "+-") == 0 {
			p.value, err = editSigned(k.show(), s.Value)
			r.record(p, err)
		}
		r.apply(keys, []pair{p})
	}
	if notes, err = r.outcome(); err == nil {
		proto.Reset(target)
		proto.Merge(target, draft)
	}
	return notes, err
}

// spelledOut completes a key, with any + or - after it, that is the beginning of only one key's name.
func spelledOut(keys []key, given string) string {
	short := strings.TrimRight(given, "+-")
	if _, whole := lookup(keys, short); whole {
		return given
	}
	var found []string
	for _, k := range keys {
		for name := range strings.FieldsSeq(k.names) {
			if len(name) > len(short) && strings.EqualFold(name[:len(short)], short) {
				found = append(found, name)
			}
		}
	}
	if len(found) != 1 {
		return given
	}
	return found[0] + given[len(short):]
}

// editSigned applies edits of the form "+a,-b" to a host list.
func editSigned(current, edits string) (_ string, err error) {
	for edit := range strings.SplitSeq(strings.NewReplacer(",+", "\n+", ",-", "\n-").Replace(edits), "\n") {
		if current, err = editList(current, strings.TrimLeft(edit, "+-"), strings.HasPrefix(edit, "+")); err != nil {
			return "", err
		}
	}
	return current, nil
}

// editList adds items to a list, for Key+=Value, or removes them, for Key-=Value.
func editList(current, edit string, add bool) (string, error) {
	items, err := hostlist.Expand(strings.TrimSuffix(current, null))
	if err != nil {
		return "", err
	}
	edits, err := hostlist.Expand(edit)
	slices.Sort(edits)
	items = slices.DeleteFunc(items, func(item string) bool {
		_, found := slices.BinarySearch(edits, item)
		return found
	})
	if add {
		items = append(items, edits...)
	}
	return strings.Join(items, ","), err
}
