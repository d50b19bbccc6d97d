package format

import (
	"cmp"
	"iter"
	"slices"
	"strconv"
	"strings"
)

// Integer is any whole number that a record holds.
type Integer interface {
	~int | ~int32 | ~int64 | ~uint32 | ~uint64
}

// Int writes a whole number.
func Int[N Integer](n N) string { return strconv.FormatInt(int64(n), 10) }

// IntOr writes a whole number, or unset in place of zero.
func IntOr[N Integer](n N, unset string) string {
	if n == 0 {
		return unset
	}
	return Int(n)
}

// Null returns text, or Slurm's word for text that is not set.
func Null(text string) string { return cmp.Or(text, "(null)") }

// Either returns yes or no.
func Either[T any](condition bool, yes, no T) T {
	if condition {
		return yes
	}
	return no
}

// Text returns a field that sorts as it reads.
func Text[T any](name string, letter byte, header string, text func(T) string) Field[T] {
	return Field[T]{Name: name, Letter: letter, Header: header, Text: text}
}

// Quantity returns a field that sorts by a number, and shows what word makes of that number.
func Quantity[T any](name string, letter byte, header string, number func(T) int64, word func(T, int64) string) Field[T] {
	return Field[T]{Name: name, Letter: letter, Header: header, Number: number, Text: func(t T) string {
		return word(t, number(t))
	}}
}

// Count returns a field that is a whole number.
func Count[T any, N Integer](name string, letter byte, header string, count func(T) N) Field[T] {
	return Quantity(name, letter, header, func(t T) int64 { return int64(count(t)) }, func(_ T, n int64) string { return Int(n) })
}

// Fixed returns a field for something that Sluice lacks, which always has Slurm's word for none.
func Fixed[T any](name string, letter byte, header, text string) Field[T] {
	return Text(name, letter, header, func(T) string { return text })
}

// Also returns the field with more names.
func (f Field[T]) Also(aliases ...string) Field[T] {
	f.Aliases = aliases
	return f
}

// Spilling returns the field with Spills set: Slurm never cuts some values, such as durations and host lists.
func (f Field[T]) Spilling(when func(T) bool) Field[T] {
	f.Spills = when
	return f
}

// By returns the field sorted by a number.
func (f Field[T]) By(number func(T) int64) Field[T] {
	f.Number = number
	return f
}

// Each converts records one at a time, so that a long list is never held twice.
func Each[T, V any](records []T, convert func(T) V) iter.Seq[V] {
	return func(yield func(V) bool) {
		for _, record := range records {
			if !yield(convert(record)) {
				return
			}
		}
	}
}

// Join converts each item to text, and puts commas between them.
func Join[T any](items []T, word func(T) string) string {
	return strings.Join(slices.Collect(Each(items, word)), ",")
}

// Star writes a count, or * if it was not given.
func Star(n uint32) string { return IntOr(n, "*") }

// Bit writes a yes or no as 1 or 0.
func Bit(on bool) string { return Either(on, "1", "0") }

// YesNo writes a yes or no as YES or NO.
func YesNo(on bool) string { return Either(on, "YES", "NO") }
