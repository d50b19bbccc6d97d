package units

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// TimeError reports text that is not a point in time. Its message is the line
// that Slurm's commands print, with no prefix, before their own error.
type TimeError struct {
	Text string
	Pos  int // the offset of the first byte that could not be read
}

func (e *TimeError) Error() string {
	return fmt.Sprintf("Invalid time specification (pos=%d): %s", e.Pos, e.Text)
}

// ParseTime reads a point in time in now's zone, as --begin does:
//
//	HH:MM[:SS][AM|PM]    midnight, elevenses, noon, fika, teatime
//	YYYY-MM-DD[THH:MM[:SS]]    MMDD[YY], MM/DD[/YY] or MM.DD[.YY], then [-HH:MM[:SS]]
//	today, tomorrow    now[{+|-}count[seconds|minutes|hours|days|weeks]]    uts<seconds>
//
// A time with no date, or a date with no year, is the next such one. The error
// is a *TimeError.
func ParseTime(text string, now time.Time) (time.Time, error) {
	return parseTime(text, now, false)
}

// ParsePastTime is ParseTime for sacct's windows: a time with no date is
// today's, and a date with no year is the latest such one.
func ParsePastTime(text string, now time.Time) (time.Time, error) {
	return parseTime(text, now, true)
}

// timeScanner gathers the parts of a time. A method that fails leaves pos at the fault.
type timeScanner struct {
	text string
	pos  int
	now  time.Time

	exact                time.Time
	year, month, day     int // zero until given
	hour, minute, second int
	hasClock             bool
}

func parseTime(text string, now time.Time, past bool) (time.Time, error) {
	s := timeScanner{text: text, now: now.Truncate(time.Second)}
	for s.skip(" \t"); s.pos < len(text); s.skip(" \t-T") {
		if !s.exact.IsZero() || !s.part() {
			return time.Time{}, &TimeError{text, s.pos}
		}
	}
	if !s.exact.IsZero() {
		return s.exact, nil
	}
	t, ok := s.resolve(past)
	if !ok {
		return time.Time{}, &TimeError{text, 0}
	}
	return t, nil
}

func (s *timeScanner) resolve(past bool) (time.Time, bool) {
	at := func(year int, month time.Month, day int) time.Time {
		return time.Date(year, month, day, s.hour, s.minute, s.second, 0, s.now.Location())
	}
	year, month, today := s.now.Date()
	if s.month == 0 {
		t := at(year, month, today)
		if !past && t.Before(s.now) {
			t = at(year, month, today+1)
		}
		return t, s.hasClock
	}
	t := at(year, time.Month(s.month), s.day)
	switch {
	case s.year != 0:
		year = s.year
	case past && s.month > int(month):
		year--
	case !past && t.Before(s.now):
		year++
	}
	t = at(year, time.Month(s.month), s.day)
	return t, int(t.Month()) == s.month
}

func (s *timeScanner) skip(set string) {
	for s.pos < len(s.text) && strings.IndexByte(set, s.text[s.pos]) >= 0 && !s.sees("to") && !s.sees("tea") {
		s.pos++
	}
}

func (s *timeScanner) sees(word string) bool {
	rest := s.text[s.pos:]
	return len(rest) >= len(word) && strings.EqualFold(rest[:len(word)], word)
}

func (s *timeScanner) take(word string) bool {
	ok := s.sees(word)
	if ok {
		s.pos += len(word)
	}
	return ok
}

func (s *timeScanner) digits() string {
	rest := s.text[s.pos:]
	return rest[:len(rest)-len(strings.TrimLeft(rest, "0123456789"))]
}

// number reads up to width digits that must lie between low and high.
func (s *timeScanner) number(into *int, width, low, high int) bool {
	digits := s.digits()
	digits = digits[:min(width, len(digits))]
	n, err := strconv.Atoi(digits)
	if err != nil || n < low || n > high {
		return false
	}
	*into, s.pos = n, s.pos+len(digits)
	return true
}

var namedHours = [...]struct {
	name string
	hour int
}{{"midnight", 0}, {"elevenses", 11}, {"noon", 12}, {"fika", 15}, {"teatime", 16}}

func (s *timeScanner) part() bool {
	for _, named := range namedHours {
		if s.take(named.name) {
			s.hour, s.minute, s.second, s.hasClock = named.hour, 0, 0, true
			return true
		}
	}
	for days, name := range [...]string{"today", "tomorrow"} {
		if s.take(name) {
			date := s.now.AddDate(0, 0, days)
			s.year, s.month, s.day = date.Year(), int(date.Month()), date.Day()
			return true
		}
	}
	digits := s.digits()
	after := s.text[s.pos+len(digits):]
	switch {
	case s.take("now"):
		return s.offset()
	case s.take("uts"):
		var seconds int
		ok := s.number(&seconds, 11, 0, 1<<31-1)
		s.exact = time.Unix(int64(seconds), 0).In(s.now.Location())
		return ok
	case strings.HasPrefix(after, ":"):
		return s.clock()
	case len(digits) == 4 && strings.HasPrefix(after, "-") && !strings.HasPrefix(strings.TrimLeft(after[1:], "0123456789"), ":"):
		return s.number(&s.year, 4, 1, 9999) && s.take("-") &&
			s.number(&s.month, 2, 1, 12) && s.take("-") && s.number(&s.day, 2, 1, 31)
	}
	return s.monthAndDay()
}

func (s *timeScanner) clock() bool {
	s.second, s.hasClock = 0, true
	if !s.number(&s.hour, 2, 0, 23) || !s.take(":") || !s.number(&s.minute, 2, 0, 59) {
		return false
	}
	if s.take(":") && !s.number(&s.second, 2, 0, 59) {
		return false
	}
	s.skip(" ")
	if s.hour <= 12 && s.take("am") {
		s.hour %= 12
	} else if s.hour <= 12 && s.take("pm") {
		s.hour = s.hour%12 + 12
	}
	return true
}

func (s *timeScanner) monthAndDay() bool {
	if !s.number(&s.month, 2, 1, 12) {
		return false
	}
	_ = s.take("/") || s.take(".")
	if !s.number(&s.day, 2, 1, 31) {
		return false
	}
	if !s.take("/") && !s.take(".") && s.digits() == "" {
		return true
	}
	if len(s.digits()) == 4 {
		return s.number(&s.year, 4, 1, 9999)
	}
	ok := s.number(&s.year, 2, 0, 99)
	s.year += 2000
	return ok
}

var offsetUnits = [...]struct {
	name    string
	seconds int64
}{{"second", 1}, {"minute", minute}, {"hour", hour}, {"day", day}, {"week", 7 * day}}

// offset reads what follows "now".
func (s *timeScanner) offset() bool {
	s.exact = s.now
	s.skip(" ")
	sign, scale := int64(1), int64(1)
	if s.take("-") {
		sign = -1
	} else if !s.take("+") {
		return true
	}
	s.skip(" ")
	if sum, ok := sumUnits(s.text[s.pos:]); ok {
		seconds, ok := roundUp(sum, maxSeconds)
		if ok {
			s.exact, s.pos = s.now.Add(time.Duration(sign*seconds)*time.Second), len(s.text)
		}
		return ok
	}
	start, count := s.pos, 0
	if !s.number(&count, 10, 0, 1<<31-1) {
		return false
	}
	s.skip(" ")
	for _, unit := range offsetUnits {
		if s.take(unit.name+"s") || s.take(unit.name) {
			scale = unit.seconds
			break
		}
	}
	if int64(count)*scale > maxSeconds {
		s.pos = start
		return false
	}
	s.exact = s.now.Add(time.Duration(sign*scale*int64(count)) * time.Second)
	return true
}
