// Package units reads and writes the quantities on Slurm's command lines and in
// its files: durations, memory sizes, points in time and signals.
//
// A duration is an int64 of seconds, and memory an int64 of MiB.
package units

import (
	"fmt"
	"math/big"
	"slices"
	"strconv"
	"strings"
)

// Unlimited is the duration or size that has no bound. Zero means unset.
const Unlimited = -1

const (
	minute = 60
	hour   = 60 * minute
	day    = 24 * hour

	// maxSeconds is about 270 years, which a time.Duration can still hold.
	maxSeconds = 100_000 * day
)

// IsUnlimited reports whether text is one of the words for "no bound".
func IsUnlimited(text string) bool {
	return text == "-1" || strings.EqualFold(text, "UNLIMITED") || strings.EqualFold(text, "INFINITE")
}

// ParseLimit reads a time limit as ParseSeconds does and rounds it up to whole
// minutes. A limit of zero is Unlimited.
func ParseLimit(text string) (int64, error) {
	seconds, err := ParseSeconds(text)
	if err != nil {
		return 0, err
	}
	if seconds <= 0 {
		return Unlimited, nil
	}
	return (seconds + minute - 1) / minute * minute, nil
}

// ParseSeconds reads M, M:S, H:M:S, D-H, D-H:M or D-H:M:S, or numbers with units, such as 2h or 1h30m. UNLIMITED, INFINITE
// and -1 give Unlimited; zero stays zero.
func ParseSeconds(text string) (int64, error) {
	clock := strings.TrimSpace(text)
	if IsUnlimited(clock) {
		return Unlimited, nil
	}
	if sum, ok := sumUnits(clock); ok {
		if seconds, ok := roundUp(sum, maxSeconds); ok {
			return seconds, nil
		}
		return 0, tooLong(text)
	}
	scales := []int64{minute, 1}
	if days, rest, ok := strings.Cut(clock, "-"); ok && !strings.Contains(days, ":") {
		clock, scales = days+":"+rest, []int64{day, hour, minute, 1}
	} else if strings.Count(clock, ":") == 2 {
		scales = []int64{hour, minute, 1}
	}
	var total int64
	for field := range strings.SplitSeq(clock, ":") {
		n, err := strconv.ParseUint(field, 10, 40)
		if err != nil || len(scales) == 0 {
			return 0, fmt.Errorf("%.40q is not a duration: write minutes, MM:SS, HH:MM:SS, D-HH:MM:SS or such as 1h30m", text)
		}
		total, scales = total+int64(n)*scales[0], scales[1:]
	}
	if total > maxSeconds {
		return 0, tooLong(text)
	}
	return total, nil
}

func tooLong(text string) error {
	return fmt.Errorf("%.40q is longer than %d days: write UNLIMITED", text, maxSeconds/day)
}

// timeUnits are in falling order. Each name may have an s after it, unless it is one letter.
var timeUnits = [...]struct {
	names   string
	seconds int64
}{{"w wk week", 7 * day}, {"d day", day}, {"h hr hour", hour}, {"m min minute", minute}, {"s sec second", 1}}

// sumUnits reads such as 2h, 1.5 hours or 1d12h as seconds. Every number needs a unit, smaller than the one before.
func sumUnits(text string) (sum *big.Rat, ok bool) {
	sum, text = new(big.Rat), strings.ToLower(text)
	for _, unit := range timeUnits {
		n, after, isNumber := cutNumber(text)
		after = strings.TrimLeft(after, " ")
		rest := strings.TrimLeft(after, "abcdefghijklmnopqrstuvwxyz")
		word := after[:len(after)-len(rest)]
		if len(word) > 2 {
			word = strings.TrimSuffix(word, "s")
		}
		if isNumber && slices.Contains(strings.Fields(unit.names), word) {
			sum.Add(sum, n.Mul(n, big.NewRat(unit.seconds, 1)))
			text, ok = strings.TrimLeft(rest, " "), true
		}
	}
	return sum, ok && text == ""
}

// Compact writes a duration as squeue does: 5:00, 1:30:00, 2-03:00:00 or UNLIMITED.
func Compact(seconds int64) string {
	text := Clock(seconds)
	if seconds < 0 || seconds >= day {
		return text
	}
	if seconds < hour {
		text = text[len("00:"):]
	}
	return strings.TrimPrefix(text, "0")
}

// Clock writes a duration as scontrol and sacct do: 00:05:00, 2-03:00:00 or UNLIMITED.
func Clock(seconds int64) string {
	switch {
	case seconds == Unlimited:
		return "UNLIMITED"
	case seconds < 0:
		return "INVALID"
	}
	out := make([]byte, 0, 32)
	if seconds >= day {
		out = append(strconv.AppendInt(out, seconds/day, 10), '-')
	}
	return string(appendClock(out, int(seconds%day/hour), int(seconds%hour/minute), int(seconds%minute)))
}

func appendClock(out []byte, h, m, s int) []byte {
	out = append(appendTwo(out, h), ':')
	out = append(appendTwo(out, m), ':')
	return appendTwo(out, s)
}

func appendTwo(out []byte, n int) []byte {
	return append(out, byte('0'+n/10), byte('0'+n%10))
}
