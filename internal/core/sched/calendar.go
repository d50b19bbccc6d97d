package sched

import (
	"cmp"
	"iter"
	"slices"
	"sort"

	"github.com/sluice-hpc/sluice/internal/model/reservation"
)

const (
	week = 7 * day
	// lookAhead bounds the search for a gap between recurring reservations. They all repeat within it.
	lookAhead = 8 * day
	// maxCachedWeeks bounds the weeks of recurring reservations that one calendar keeps worked out.
	maxCachedWeeks = 128
)

// An occurrence is one time that a reservation is in force.
type occurrence struct {
	span
	of *advanceReservation
	// latestEnd is the latest end of this one and all before it in its timeline.
	latestEnd int64
}

// A timeline has occurrences in order of their starts. They may overlap.
type timeline []occurrence

func (line timeline) sort() {
	slices.SortStableFunc(line, func(a, b occurrence) int { return cmp.Compare(a.start, b.start) })
	var latest int64
	for i := range line {
		latest = max(latest, line[i].end)
		line[i].latestEnd = latest
	}
}

// from drops the leading occurrences that are over at t.
func (line timeline) from(t int64) timeline {
	return line[sort.Search(len(line), func(i int) bool { return line[i].latestEnd > t }):]
}

// A calendar says when any of a set of reservations is in force.
//
// The search for a job's start asks that of every node at every time that it tries. Asking each reservation would cost
// the square of their number, so a calendar keeps their occurrences sorted, and nodes with the same reservations share one.
// A nil calendar is empty.
type calendar struct {
	once      timeline
	recurring []*advanceReservation
	// floating are those whose start is always as far ahead of whoever asks.
	floating []*advanceReservation
	// recursFrom is the first start of any of those that recur.
	recursFrom int64
	// weeks has their occurrences, which have no end, for each week that has been asked about.
	weeks map[int64]timeline
	// gaps remembers the answers of firstGap, as many nodes and jobs put the same question.
	gaps  map[span]int64
	meter *workMeter
}

func newCalendar(list []*advanceReservation, meter *workMeter) *calendar {
	if len(list) == 0 {
		return nil
	}
	meter.charge(len(list))
	c := &calendar{recursFrom: never, meter: meter}
	for _, res := range list {
		switch {
		case res.Floating != nil:
			c.floating = append(c.floating, res)
		case reservation.Recurs(res.Reservation):
			c.recurring, c.recursFrom = append(c.recurring, res), min(c.recursFrom, res.Start)
		default:
			c.once = append(c.once, occurrence{span: res.at(res.Start), of: res})
		}
	}
	c.once.sort()
	return c
}

// week has every occurrence that is the next of its recurring reservation at some time in t's week.
func (c *calendar) week(t int64) timeline {
	if len(c.recurring) == 0 {
		return nil
	}
	first := t - t%week
	line, known := c.weeks[first]
	if known {
		return line
	}
	for _, res := range c.recurring {
		for at := first; at < first+week; at = line[len(line)-1].end {
			line = append(line, occurrence{span: res.at(at), of: res})
		}
	}
	line.sort()
	c.meter.charge(len(line))
	if c.weeks == nil || len(c.weeks) >= maxCachedWeeks {
		c.weeks = map[int64]timeline{}
	}
	c.weeks[first] = line
	return line
}

// next returns the occurrence that starts first of those that are not over at t, and do not float.
// If there is none, it starts never.
func (c *calendar) next(t int64) occurrence {
	next := occurrence{span: span{never, never}}
	if c == nil {
		return next
	}
	for _, line := range [...]timeline{c.once.from(t), c.week(t).from(t)} {
		if len(line) > 0 && line[0].start < next.start {
			next = line[0]
		}
	}
	return next
}

// closedBy returns a reservation that is in force at some time in a span, or nil.
func (c *calendar) closedBy(during span) *advanceReservation {
	if next := c.next(during.start); next.start < during.end {
		return next.of
	}
	return c.floatingIn(during)
}

// floatingIn returns a floating reservation that a span is too long for, or nil.
func (c *calendar) floatingIn(during span) *advanceReservation {
	if c == nil {
		return nil
	}
	for _, res := range c.floating {
		if res.at(during.start).overlaps(during) {
			return res
		}
	}
	return nil
}

// during yields each reservation that is in force at some time in a span, once.
func (c *calendar) during(s span) iter.Seq[*advanceReservation] {
	return func(yield func(*advanceReservation) bool) {
		if c == nil {
			return
		}
		for _, res := range c.floating {
			if res.at(s.start).overlaps(s) && !yield(res) {
				return
			}
		}
		for _, line := range [...]timeline{c.once.from(s.start), c.week(s.start).from(s.start)} {
			for _, o := range line {
				if o.start >= s.end {
					break
				}
				c.meter.charge(1)
				isNext := o.end > s.start && o.span == o.of.at(s.start)
				if isNext && !yield(o.of) {
					return
				}
			}
		}
	}
}

// beyondHorizon reports whether a search at t has seen every repeat that o's reservation has to show.
func (c *calendar) beyondHorizon(o occurrence, t, now int64) bool {
	return o.of != nil && reservation.Recurs(o.of.Reservation) && t > max(now, c.recursFrom)+lookAhead
}

// nextStart is the next time at which the calendar closes, for one that is open at t.
func (c *calendar) nextStart(t, now int64) int64 {
	next := c.next(t)
	if !c.beyondHorizon(next, t, now) {
		return next.start
	}
	for _, o := range c.once.from(t) {
		if o.start > t {
			return o.start
		}
	}
	return never
}

// nextEnd is the first time after t at which one of the reservations ends.
func (c *calendar) nextEnd(t, now int64) int64 {
	end := int64(never)
	if c == nil {
		return end
	}
	for _, res := range c.floating {
		end = min(end, res.nextEdge(t, now))
	}
	for _, line := range [...]timeline{c.once.from(t), c.week(t).from(t)} {
		for _, o := range line {
			if o.start >= end || c.beyondHorizon(o, t, now) {
				break
			}
			if o.end > t {
				end = min(end, o.end)
			}
		}
	}
	return end
}

// firstGap is the first time from the start of a span at which one of its length meets no reservation, or never.
func (c *calendar) firstGap(wanted span) int64 {
	if at, known := c.gaps[wanted]; known {
		return at
	}
	at := c.findGap(wanted)
	if c.gaps == nil || len(c.gaps) >= 256 {
		c.gaps = map[span]int64{}
	}
	c.gaps[wanted] = at
	return at
}

func (c *calendar) findGap(wanted span) int64 {
	for res := c.floatingIn(wanted); res != nil; res = c.floatingIn(wanted) {
		over := reservation.Expiry(res.Reservation)
		if over >= never {
			return never
		}
		wanted = span{over, min(never, wanted.end+over-wanted.start)}
	}
	if wanted.end == never { // a job with no time limit must wait until all are over
		switch {
		case len(c.recurring) > 0:
			return never
		case len(c.once) == 0:
			return wanted.start
		}
		return max(wanted.start, c.once[len(c.once)-1].latestEnd)
	}
	at, length, giveUp := wanted.start, wanted.end-wanted.start, int64(never)
	for at < giveUp {
		c.meter.charge(1)
		next := c.next(at)
		if next.start >= min(at+length, never) {
			return at
		}
		at = next.end
		if reservation.Recurs(next.of.Reservation) {
			giveUp = min(giveUp, at+lookAhead)
		} else {
			giveUp = never
		}
	}
	return never
}
