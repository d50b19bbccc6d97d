package sched

import (
	"slices"
	"sort"
)

// accountFactors are the parts of a priority that the account book decides, before they are weighted.
type accountFactors struct{ fairShare, qos, association float64 }

// A peak is the best that a submitter's factors have been at any time since some moment, for the jobs that have waited since
// then or later, up to until. Under PriorityFlags=INCR_ONLY a job keeps that.
type peak struct {
	accountFactors
	until int64
}

// peaks are oldest first, and so highest first. The last is the present. Listings share them, so they are never changed.
type peaks []peak

// maxPeaks bounds what a fair share that falls for weeks leaves behind.
const maxPeaks = 64

func (s *ranker) worth(f accountFactors) float64 {
	w := s.priority
	return float64(w.WeightFairShare)*f.fairShare + float64(w.WeightQos)*f.qos + float64(w.WeightAssociation)*f.association
}

// withPeak returns the peaks once the factors have become f.
func (s *ranker) withPeak(list peaks, f accountFactors, now int64) peaks {
	if n := len(list); n > 0 && list[n-1].accountFactors == f {
		return list
	}
	next := slices.DeleteFunc(slices.Clone(list), func(p peak) bool { return s.worth(p.accountFactors) <= s.worth(f) })
	if n := len(next); n > 0 {
		next[n-1].until = min(next[n-1].until, now-1)
	}
	if len(next) >= maxPeaks {
		// The two that are nearest become one. The later jobs gain a little, and none loses.
		gap := func(i int) float64 { return s.worth(next[i-1].accountFactors) - s.worth(next[i].accountFactors) }
		nearest := 1
		for i := 2; i < len(next); i++ {
			if gap(i) < gap(nearest) {
				nearest = i
			}
		}
		next[nearest-1].until = next[nearest].until
		next = slices.Delete(next, nearest, nearest+1)
	}
	return append(next, peak{f, never})
}

// since returns the best factors from a time on.
func (list peaks) since(t int64) accountFactors {
	return list[sort.Search(len(list)-1, func(i int) bool { return list[i].until >= t })].accountFactors
}
