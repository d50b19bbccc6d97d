// Package cron reads the schedules of scrontab, and finds the next time of one.
package cron

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Schedule is the times that five fields of a crontab name.
type Schedule struct {
	minutes, hours, days, months, weekdays set
}

// set has a bit for each value of a field.
type set uint64

func (s set) has(value int) bool { return s>>value&1 != 0 }

func span(first, last int) set { return 1<<(last+1) - 1<<first }

type field struct {
	name        string
	first, last int
	// words name the values from first on.
	words string
}

func shorthand(word string) (fields string, known bool) {
	switch strings.ToLower(word) {
	case "@yearly", "@annually":
		return "0 0 1 1 *", true
	case "@monthly":
		return "0 0 1 * *", true
	case "@weekly":
		return "0 0 * * 0", true
	case "@daily", "@midnight":
		return "0 0 * * *", true
	case "@hourly":
		return "0 * * * *", true
	case "@elevenses":
		return "0 11 * * *", true
	case "@fika":
		return "0 15 * * *", true
	case "@teatime":
		return "0 16 * * *", true
	}
	return word, false
}

// Parse reads five fields, or a word such as @daily. It refuses a schedule that never comes, such as 30 February.
func Parse(text string) (s Schedule, err error) {
	text, known := shorthand(text)
	words := strings.Fields(text)
	if !known && len(words) != 5 {
		return s, fmt.Errorf("%.40q is neither five fields (minute, hour, day, month, weekday) nor a word such as @daily", text)
	}
	sets := [...]*set{&s.minutes, &s.hours, &s.days, &s.months, &s.weekdays}
	for i, f := range [...]field{
		{"minute", 0, 59, ""}, {"hour", 0, 23, ""}, {"day", 1, 31, ""},
		{"month", 1, 12, "jan feb mar apr may jun jul aug sep oct nov dec"}, {"weekday", 0, 7, "sun mon tue wed thu fri sat"},
	} {
		for item := range strings.SplitSeq(words[i], ",") {
			values, ok := f.parse(item)
			if !ok {
				return s, fmt.Errorf("%.40q is no %s, or range of them, from %d to %d", item, f.name, f.first, f.last)
			}
			*sets[i] |= values
		}
	}
	s.weekdays = (s.weekdays | s.weekdays>>7) & span(0, 6) // 7 is Sunday too
	if s.Next(time.Unix(0, 0).UTC()).IsZero() {
		return s, fmt.Errorf("%q names a day that never comes", text)
	}
	return s, nil
}

// parse reads *, N or N-M, with an optional /STEP.
func (f field) parse(item string) (values set, ok bool) {
	extent, stepText, stepped := strings.Cut(item, "/")
	first, last, step := f.first, f.last, 1
	if stepped {
		step, _ = strconv.Atoi(stepText) // 0 is refused below
	}
	if from, to, ranged := strings.Cut(extent, "-"); ranged {
		first, last = f.value(from), f.value(to)
		if f.last == 7 && last == 0 && first > 0 { // as in fri-sun
			last = 7
		}
	} else if extent != "*" {
		if first = f.value(extent); !stepped {
			last = first
		}
	}
	if first < f.first || last > f.last || first > last || step < 1 || step > f.last {
		return 0, false
	}
	for value := first; value <= last; value += step {
		values |= 1 << value
	}
	return values, true
}

// value is negative for what is neither a number nor a name.
func (f field) value(text string) int {
	if i := slices.Index(strings.Fields(f.words), strings.ToLower(text)); i >= 0 {
		return f.first + i
	}
	n, err := strconv.ParseUint(text, 10, 8)
	if err != nil {
		return -1
	}
	return int(n)
}

// onDay follows cron: if both the day and the weekday are restricted, either will do.
func (s Schedule) onDay(date time.Time) bool {
	day, weekday := s.days.has(date.Day()), s.weekdays.has(int(date.Weekday()))
	if s.days == span(1, 31) || s.weekdays == span(0, 6) {
		return s.months.has(int(date.Month())) && day && weekday
	}
	return s.months.has(int(date.Month())) && (day || weekday)
}

// Next returns the first of the schedule's times after a time, on that time's clock, or the zero time if there is none.
// Where daylight saving skips an hour or repeats one, a time in that hour still comes once.
func (s Schedule) Next(after time.Time) time.Time {
	const longestGap = 8*366 + 1 // days between two of 29 February
	year, month, day := after.Date()
	for i := range longestGap {
		if !s.onDay(time.Date(year, month, day+i, 0, 0, 0, 0, time.UTC)) {
			continue
		}
		var first time.Time
		for hour := range 24 {
			for minute := 0; minute < 60 && s.hours.has(hour); minute++ {
				if !s.minutes.has(minute) {
					continue
				}
				at := time.Date(year, month, day+i, hour, minute, 0, 0, after.Location())
				if at.After(after) && (first.IsZero() || at.Before(first)) {
					first = at
				}
			}
		}
		if !first.IsZero() {
			return first
		}
	}
	return time.Time{}
}
