// Package bitset is a compact set of small numbers: CPUs, cores, GPUs or nodes.
package bitset

import (
	"iter"
	"math/bits"
	"slices"
)

// Set holds n if bit n%64 of word n/64 is set. Nil is the empty set, and zero
// words at the end mean nothing. Only Add and Remove change a set; every other
// method returns one that shares no memory with its operands.
type Set []uint64

// Of returns the set of the given members.
func Of(members ...int) (s Set) {
	for _, n := range members {
		s.Add(n)
	}
	return s
}

// Range returns the numbers from start up to, but not including, end.
func Range(start, end int) (s Set) {
	s.addRange(start, end)
	return s
}

func (s *Set) addRange(start, end int) {
	if start >= end {
		return
	}
	s.grow((end + 63) / 64)
	for start < end {
		n := min(end-start, 64-start%64)
		(*s)[start/64] |= ^uint64(0) >> (64 - n) << (start % 64)
		start += n
	}
}

func (s *Set) grow(words int) {
	if len(*s) < words {
		*s = append(*s, make(Set, words-len(*s))...)
	}
}

// Add puts n, which must not be negative, into s.
func (s *Set) Add(n int) {
	s.grow(n/64 + 1)
	(*s)[n/64] |= 1 << (n % 64)
}

// Remove takes n out of s.
func (s Set) Remove(n int) {
	if s.Has(n) {
		s[n/64] &^= 1 << (n % 64)
	}
}

// Has reports whether n is in s.
func (s Set) Has(n int) bool {
	word := uint(n) / 64
	return word < uint(len(s)) && s[word]&(1<<(uint(n)%64)) != 0
}

// Count returns the number of members.
func (s Set) Count() (n int) {
	for _, w := range s {
		n += bits.OnesCount64(w)
	}
	return n
}

// Empty reports whether s has no member.
func (s Set) Empty() bool { return s.trim() == nil }

// Equal reports whether s and t have the same members.
func (s Set) Equal(t Set) bool { return slices.Equal(s.trim(), t.trim()) }

// Clone returns a copy of s.
func (s Set) Clone() Set { return slices.Clone(s.trim()) }

func (s Set) trim() Set {
	for n := len(s); n > 0; n-- {
		if s[n-1] != 0 {
			return s[:n]
		}
	}
	return nil
}

// Union returns what is in s or t.
func (s Set) Union(t Set) Set {
	if len(s) < len(t) {
		s, t = t, s
	}
	out := slices.Clone(s)
	for i, w := range t {
		out[i] |= w
	}
	return out.trim()
}

// Minus returns what is in s and not in t.
func (s Set) Minus(t Set) Set {
	out := slices.Clone(s)
	for i := range min(len(s), len(t)) {
		out[i] &^= t[i]
	}
	return out.trim()
}

// Intersect returns what is in both s and t.
func (s Set) Intersect(t Set) Set {
	out := make(Set, min(len(s), len(t)))
	for i := range out {
		out[i] = s[i] & t[i]
	}
	return out.trim()
}

// Overlaps reports whether s and t have a member in common.
func (s Set) Overlaps(t Set) bool {
	for i := range min(len(s), len(t)) {
		if s[i]&t[i] != 0 {
			return true
		}
	}
	return false
}

// Contains reports whether every member of t is in s.
func (s Set) Contains(t Set) bool {
	for i, w := range t {
		if i < len(s) {
			w &^= s[i]
		}
		if w != 0 {
			return false
		}
	}
	return true
}

// All yields the members in rising order.
func (s Set) All() iter.Seq[int] {
	return func(yield func(int) bool) {
		for i, w := range s {
			for ; w != 0; w &= w - 1 {
				if !yield(i*64 + bits.TrailingZeros64(w)) {
					return
				}
			}
		}
	}
}

// Min returns the lowest member, or -1 if there is none.
func (s Set) Min() int {
	for n := range s.All() {
		return n
	}
	return -1
}

// Max returns the highest member, or -1 if there is none.
func (s Set) Max() int {
	if s = s.trim(); s == nil {
		return -1
	}
	return (len(s)-1)*64 + bits.Len64(s[len(s)-1]) - 1
}

// First returns the n lowest members, or all of them if there are fewer.
func (s Set) First(n int) (out Set) {
	for member := range s.All() {
		if n <= 0 {
			break
		}
		out.Add(member)
		n--
	}
	return out
}
