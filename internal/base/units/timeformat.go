package units

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// TimeFormat writes points in time as SLURM_TIME_FORMAT asks. The zero value
// writes the standard form, 2026-01-31T12:00:00, in the local zone.
type TimeFormat struct {
	pattern string // empty for the standard form, "relative", or for strftime
	now     time.Time
}

// NewTimeFormat reads the value of SLURM_TIME_FORMAT: empty, "standard",
// "relative" or a strftime pattern. Times are shown in now's zone. With an
// error it returns the standard format, which Slurm's commands go on with.
func NewTimeFormat(value string, now time.Time) (TimeFormat, error) {
	switch {
	case value == "" || value == "standard":
		return TimeFormat{now: now}, nil
	case value == "relative" || strings.Contains(value, "%"):
		return TimeFormat{value, now}, nil
	}
	return TimeFormat{now: now}, fmt.Errorf("invalid SLURM_TIME_FORMAT = '%s'", value)
}

// Format writes a time given in Unix seconds. Zero and below are "Unknown".
func (f TimeFormat) Format(unixSeconds int64) string {
	return string(f.Append(make([]byte, 0, 32), unixSeconds))
}

// Append is Format into a buffer.
func (f TimeFormat) Append(out []byte, unixSeconds int64) []byte {
	if unixSeconds <= 0 {
		return append(out, "Unknown"...)
	}
	t := time.Unix(unixSeconds, 0)
	if !f.now.IsZero() {
		t = t.In(f.now.Location())
	}
	switch f.pattern {
	case "":
		year, month, day := t.Date()
		out = append(strconv.AppendInt(out, int64(year), 10), '-')
		out = append(appendTwo(out, int(month)), '-')
		out = append(appendTwo(out, day), 'T')
		h, m, s := t.Clock()
		return appendClock(out, h, m, s)
	case "relative":
		return t.AppendFormat(out, relativeLayout(t, f.now))
	}
	return strftime(out, f.pattern, t)
}

func relativeLayout(t, now time.Time) string {
	switch days := dayNumber(t) - dayNumber(now); {
	case days == 0:
		return "15:04:05"
	case days == -1:
		return "Ystday 15:04"
	case days == 1:
		return "Tomorr 15:04"
	case days < -365 || days > 365:
		return "_2 Jan 2006"
	case days < -1 || days > 6:
		return "_2 Jan 15:04"
	}
	return "Mon 15:04"
}

func dayNumber(t time.Time) int64 {
	_, offset := t.Zone()
	return (t.Unix() + int64(offset)) / day
}

// layouts gives Go's layout for the strftime conversions that have one.
var layouts = [128]string{
	'a': "Mon", 'A': "Monday", 'b': "Jan", 'h': "Jan", 'B': "January", 'c': time.ANSIC,
	'd': "02", 'D': "01/02/06", 'x': "01/02/06", 'e': "_2", 'F': time.DateOnly, 'H': "15", 'I': "03",
	'j': "002", 'm': "01", 'M': "04", 'p': "PM", 'P': "pm", 'r': "03:04:05 PM", 'R': "15:04",
	'S': "05", 'T': time.TimeOnly, 'X': time.TimeOnly, 'y': "06", 'Y': "2006", 'z': "-0700", 'Z': "MST",
	'n': "\n", 't': "\t", '%': "%",
}

// strftime follows the C locale. An unknown conversion is copied, as glibc does.
func strftime(out []byte, pattern string, t time.Time) []byte {
	for {
		text, rest, _ := strings.Cut(pattern, "%")
		verb := strings.TrimLeft(rest, "-_0^EO")
		if verb == "" {
			return append(out, pattern...)
		}
		flags := rest[:len(rest)-len(verb)]
		field, known := conversion(verb[0], t)
		if known {
			field = applyFlags(field, flags)
		} else {
			field = "%" + flags + verb[:1]
		}
		out, pattern = append(append(out, text...), field...), verb[1:]
	}
}

func applyFlags(field, flags string) string {
	bare := strings.TrimLeft(field[:len(field)-1], "0 ") + field[len(field)-1:]
	switch {
	case strings.Contains(flags, "-"):
		return bare
	case strings.Contains(flags, "_"):
		return strings.Repeat(" ", len(field)-len(bare)) + bare
	case strings.Contains(flags, "0"):
		return strings.Repeat("0", len(field)-len(bare)) + bare
	case strings.Contains(flags, "^"):
		return strings.ToUpper(field)
	}
	return field
}

func conversion(verb byte, t time.Time) (field string, known bool) {
	if int(verb) < len(layouts) && layouts[verb] != "" {
		return t.Format(layouts[verb]), true
	}
	if verb == 's' {
		return strconv.FormatInt(t.Unix(), 10), true
	}
	isoYear, isoWeek := t.ISOWeek()
	sinceSunday, sinceMonday := int(t.Weekday()), (int(t.Weekday())+6)%7
	for _, c := range [...]struct {
		verb   byte
		format string
		value  int
	}{
		{'C', "%02d", t.Year() / 100},
		{'g', "%02d", isoYear % 100},
		{'G', "%d", isoYear},
		{'k', "%2d", t.Hour()},
		{'l', "%2d", (t.Hour()+11)%12 + 1},
		{'u', "%d", sinceMonday + 1},
		{'U', "%02d", (t.YearDay() + 6 - sinceSunday) / 7},
		{'V', "%02d", isoWeek},
		{'w', "%d", sinceSunday},
		{'W', "%02d", (t.YearDay() + 6 - sinceMonday) / 7},
	} {
		if c.verb == verb {
			return fmt.Sprintf(c.format, c.value), true
		}
	}
	return "", false
}
