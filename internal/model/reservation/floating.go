package reservation

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
)

// A floating reservation is stored once, and not moved as time passes. What it means does not depend on the time either:
// it keeps off its nodes any job that is longer than its lead. So it has one occurrence, as seen from whenever one asks.

// floatingAt is a floating reservation's occurrence as seen at t. It is empty once the start has caught up with a fixed end.
func floatingAt(r *api.Reservation, t int64) (start, end int64) {
	start = min(t+r.Floating.Lead, Forever)
	switch {
	case r.Floating.Length > 0:
		return start, min(start+r.Floating.Length, Forever)
	case start >= r.End:
		return t, t
	}
	return start, r.End
}

// AsOf returns a reservation with the Start and End that it has at a time. Only a floating one is copied.
func AsOf(r *api.Reservation, now int64) *api.Reservation {
	if r.Floating == nil {
		return r
	}
	r = proto.CloneOf(r)
	r.Start, r.End = floatingAt(r, now)
	return r
}

// AllAsOf is AsOf for a list, which it does not change.
func AllAsOf(list []*api.Reservation, now int64) []*api.Reservation {
	list = slices.Clone(list)
	for i, r := range list {
		list[i] = AsOf(r, now)
	}
	return list
}

// Expiry is when a reservation's present occurrence is over, which for a floating one may be Forever.
func Expiry(r *api.Reservation) int64 {
	switch {
	case r.Floating == nil:
		return r.End
	case r.Floating.Length > 0:
		return Forever
	}
	return r.End - r.Floating.Lead
}

// anchored takes a floating reservation to stay where it was put. Else it would sooner or later meet every other.
func anchored(r *api.Reservation) *api.Reservation {
	if r.Floating == nil {
		return r
	}
	return &api.Reservation{Start: r.Start, End: r.End}
}
