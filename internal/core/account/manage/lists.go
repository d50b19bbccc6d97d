package manage

import (
	"cmp"
	"errors"
	"iter"
	"maps"
	"slices"
	"strings"
)

type set[T comparable] map[T]bool

func setOf[T comparable](items []T) set[T] {
	s := make(set[T], len(items))
	for _, item := range items {
		s[item] = true
	}
	return s
}

func sorted[T cmp.Ordered](s set[T]) []T { return slices.Sorted(maps.Keys(s)) }

// without returns a copy of a list that lacks some items.
func without[T comparable](list []T, items set[T]) []T {
	return slices.DeleteFunc(slices.Clone(list), func(item T) bool { return items[item] })
}

func isEmpty[T any](items iter.Seq[T]) bool {
	for range items {
		return false
	}
	return true
}

func one(value string) []string { return []string{value} }

// An amendment is one item of a list-valued setting, and what to do with it.
type amendment struct {
	op   operator
	name string
}

func isSigned(item string) bool { return strings.HasPrefix(item, "+") || strings.HasPrefix(item, "-") }

// readList reads the items of a list-valued setting. `key=+a,-b` means `key+=a key-=b`.
// Only a list that is empty or begins with a plain name replaces the present one.
func readList(op operator, list []string) (amendments []amendment, replaces bool, err error) {
	replaces = op == assign && (len(list) == 0 || !isSigned(list[0]))
	for _, item := range list {
		a := amendment{op, item}
		switch {
		case item[0] == '+':
			a = amendment{extend, item[1:]}
		case item[0] == '-':
			a = amendment{reduce, item[1:]}
		case op == assign && !replaces:
			return nil, false, errors.New("a list has either names or +names and -names")
		}
		amendments = append(amendments, a)
	}
	return amendments, replaces, nil
}

// amend returns a sorted list as a setting leaves it. find gives the item that a name stands for.
func amend[T cmp.Ordered](old []T, op operator, list []string, find func(name string) (T, error)) ([]T, error) {
	amendments, replaces, err := readList(op, list)
	if err != nil {
		return nil, err
	}
	members := setOf(old)
	if replaces {
		clear(members)
	}
	for _, a := range amendments {
		item, err := find(a.name)
		switch {
		case err != nil:
			return nil, err
		case a.op == reduce:
			delete(members, item)
		default:
			members[item] = true
		}
	}
	return sorted(members), nil
}

func mapped[A, B any](from iter.Seq[A], convert func(A) B) iter.Seq[B] {
	return func(yield func(B) bool) {
		from(func(a A) bool { return yield(convert(a)) })
	}
}

// flatten yields all that each item expands to.
func flatten[A, B any](from iter.Seq[A], expand func(A) iter.Seq[B]) iter.Seq[B] {
	return func(yield func(B) bool) {
		for a := range from {
			for b := range expand(a) {
				if !yield(b) {
					return
				}
			}
		}
	}
}
