package format

import (
	"cmp"
	"os"
	"strconv"
	"time"

	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/units"
)

// Integer is any whole number that a record holds.
type Integer interface {
	~int | ~int32 | ~int64 | ~uint32 | ~uint64
}

// Int writes a whole number.
func Int[N Integer](n N) string { return strconv.FormatInt(int64(n), 10) }

// IntOr writes a whole number, or unset in place of zero.
func IntOr[N Integer](n N, unset string) string {
	if n == 0 {
		return unset
	}
	return Int(n)
}

// Null returns text, or Slurm's word for text that is not set.
func Null(text string) string { return cmp.Or(text, "(null)") }

// Either returns yes or no.
func Either(condition bool, yes, no string) string {
	if condition {
		return yes
	}
	return no
}

// Times returns the format that SLURM_TIME_FORMAT asks for. It reports a bad one and goes on, as Slurm does.
func Times(c *cli.Call, now time.Time) units.TimeFormat {
	times, err := units.NewTimeFormat(os.Getenv("SLURM_TIME_FORMAT"), now)
	if err != nil {
		c.Errorf("%v", err)
	}
	return times
}
