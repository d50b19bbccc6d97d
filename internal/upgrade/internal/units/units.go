// Package units reads and writes durations and memory sizes as release 0.1.0 did.
//
// A duration is an int64 of seconds, and memory an int64 of MiB.
package units

import (
	"fmt"
	"strconv"
	"strings"
	"syscall"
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

// ParseSeconds reads M, M:S, H:M:S, D-H, D-H:M or D-H:M:S. UNLIMITED, INFINITE
// and -1 give Unlimited; zero stays zero.
func ParseSeconds(text string) (int64, error) {
	clock := strings.TrimSpace(text)
	if IsUnlimited(clock) {
		return Unlimited, nil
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
			return 0, fmt.Errorf("%.40q is not a duration: write minutes, MM:SS, HH:MM:SS, D-HH, D-HH:MM or D-HH:MM:SS", text)
		}
		total, scales = total+int64(n)*scales[0], scales[1:]
	}
	if total > maxSeconds {
		return 0, fmt.Errorf("%.40q is longer than %d days: write UNLIMITED", text, maxSeconds/day)
	}
	return total, nil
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

// SignalText describes a signal as C's strsignal does.
func SignalText(signal syscall.Signal) string {
	text := signal.String()
	return strings.ToUpper(text[:1]) + text[1:]
}

const (
	memorySuffixes = "MGTP"
	maxMemory      = 1 << 40 // MiB, which is 1024 PiB
)

// ParseMemory reads a whole number with an optional K, M, G, T or P (also KB,
// MB and so on, in either case) and returns MiB, rounded up. The default unit is M.
func ParseMemory(text string) (int64, error) {
	size := strings.ToUpper(strings.TrimSpace(text))
	suffix := strings.TrimLeft(size, "0123456789")
	n, err := strconv.ParseInt(size[:len(size)-len(suffix)], 10, 62)
	if suffix == "" {
		suffix = "M"
	}
	power := strings.IndexByte("K"+memorySuffixes, suffix[0]) - 1
	switch {
	case err != nil || power < -1 || (suffix[1:] != "" && suffix[1:] != "B"):
		return 0, fmt.Errorf("%.40q is not a size: write a whole number, then K, M, G or T", text)
	case n > maxMemory>>(10*max(power, 0)):
		return 0, fmt.Errorf("%.40q is larger than 1024P", text)
	case power < 0:
		return (n + 1023) / 1024, nil
	}
	return n << (10 * power), nil
}

// Memory writes MiB in the largest unit that loses nothing but allows a half,
// as Slurm does: 500M, 2G, 1.50G, 224000M. Zero is "0".
func Memory(mib int64) string {
	switch mib {
	case 0:
		return "0"
	case Unlimited:
		return "UNLIMITED"
	}
	unit := 0
	for ; mib >= 1024 && mib%512 == 0 && unit+1 < len(memorySuffixes); unit++ {
		if mib%1024 != 0 {
			return strconv.FormatInt(mib/1024, 10) + ".50" + memorySuffixes[unit+1:unit+2]
		}
		mib /= 1024
	}
	return strconv.FormatInt(mib, 10) + memorySuffixes[unit:unit+1]
}
