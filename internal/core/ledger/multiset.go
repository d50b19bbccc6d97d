package ledger

import "github.com/sluice-hpc/sluice/internal/base/bitset"

// multiset holds numbers that may each be in it several times. A plain set would not do for CPUs:
// an operator may resume a job whose CPUs have gone to another, and the end of either must not free them.
//
// Layer k has the numbers that are in it more than k times, so there is nearly always one layer.
type multiset []bitset.Set

// members has each number once.
func (m multiset) members() bitset.Set {
	if len(m) == 0 {
		return nil
	}
	return m[0]
}

// change adds (1) or takes away (-1) each number of a set once.
func (m multiset) change(set bitset.Set, sign int) multiset {
	if sign > 0 {
		return m.add(set)
	}
	return m.remove(set)
}

func (m multiset) add(set bitset.Set) multiset {
	for k := 0; !set.Empty(); k++ {
		if k == len(m) {
			m = append(m, nil)
		}
		again := m[k].Intersect(set)
		m[k] = m[k].Union(set)
		set = again
	}
	return m
}

func (m multiset) remove(set bitset.Set) multiset {
	for k := len(m) - 1; k >= 0; k-- {
		rest := set.Minus(m[k])
		m[k] = m[k].Minus(set)
		set = rest
	}
	for len(m) > 0 && m[len(m)-1].Empty() {
		m = m[:len(m)-1]
	}
	return m
}
