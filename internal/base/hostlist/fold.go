package hostlist

import (
	"cmp"
	"slices"
	"strings"
)

// Fold writes names as a list that expands to them in the same order, as
// `scontrol show hostlist` does. Sort them first for the shortest list.
func Fold(names []string) string {
	if len(names) == 1 {
		return names[0]
	}
	var out []byte
	for len(names) > 0 {
		prefix, digits := cutNumber(names[0])
		n := 1
		for digits != "" && n < len(names) {
			if p, d := cutNumber(names[n]); p != prefix || d == "" {
				break
			}
			n++
		}
		if len(out) > 0 {
			out = append(out, ',')
		}
		if n == 1 {
			out = append(out, names[0]...)
		} else {
			out = appendGroup(out, prefix, names[:n])
		}
		names = names[n:]
	}
	return string(out)
}

// appendGroup writes names that are all prefix and a number.
func appendGroup(out []byte, prefix string, names []string) []byte {
	out = append(append(out, prefix...), '[')
	var scratch [20]byte
	for len(names) > 0 {
		first := names[0][len(prefix):]
		low, _ := parseNumber(first)
		n := 1
		for n < len(names) && names[n][len(prefix):] == string(appendPadded(scratch[:0], low+int64(n), len(first))) {
			n++
		}
		out = append(out, first...)
		if n > 1 {
			out = append(append(out, '-'), names[n-1][len(prefix):]...)
		}
		out, names = append(out, ','), names[n:]
	}
	out[len(out)-1] = ']'
	return out
}

// cutNumber splits a name before the number that ends it, if it has one.
func cutNumber(name string) (prefix, digits string) {
	i := len(name)
	for i > 0 && isDigit(name[i-1]) {
		i--
	}
	if len(name)-i > maxDigits {
		return name, ""
	}
	return name[:i], name[i:]
}

// Sort puts names in the order of Compare.
func Sort(names []string) { slices.SortFunc(names, Compare) }

// Compare orders names as Slurm does: n2 before n10, and r2c9 before r10c1.
// Of two numbers, the one written with fewer digits comes first.
func Compare(a, b string) int {
	prefixA, digitsA := cutNumber(a)
	prefixB, digitsB := cutNumber(b)
	if prefixA != prefixB {
		return compareNatural(prefixA, prefixB)
	}
	return compareDigits(digitsA, digitsB)
}

func compareDigits(a, b string) int {
	return cmp.Or(cmp.Compare(len(a), len(b)), strings.Compare(a, b))
}

func compareNatural(a, b string) int {
	for a != "" && b != "" {
		n := leadingDigits(a)
		m := leadingDigits(b)
		order := compareDigits(a[:n], b[:m])
		if n == 0 || m == 0 {
			n, m, order = 1, 1, cmp.Compare(a[0], b[0])
		}
		if order != 0 {
			return order
		}
		a, b = a[n:], b[m:]
	}
	return cmp.Compare(len(a), len(b))
}

func leadingDigits(s string) (n int) {
	for n < len(s) && isDigit(s[n]) {
		n++
	}
	return n
}
