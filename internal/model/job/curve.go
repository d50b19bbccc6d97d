package job

import (
	"slices"

	"github.com/sluice-hpc/sluice/api"
)

// A curve must stay small however long a job runs, and those of many nodes and steps must add up though each began at its own
// time. So periods are powers of two that count from the epoch: any period lies whole within one of each greater length.
const (
	// ShortestPeriod is in seconds.
	ShortestPeriod = 4
	maxPeriods     = 64
)

// Consumed is what was used in some stretch of time.
type Consumed struct{ CPUMillis, MemoryMiBSeconds, GPUBusyMillis int64 }

// CurveOf spreads what was used evenly over the seconds from one time up to another.
func CurveOf(from, to int64, used Consumed) *api.Curve {
	to = max(to, from+1)
	c := emptyCurve(from, to, ShortestPeriod)
	for i := range c.CpuMillis {
		start := (c.First + int64(i)) * c.Period
		begins, ends := max(from, start)-from, min(to, start+c.Period)-from
		// Differences of running totals, so that rounding loses nothing.
		part := func(total int64) int64 { return total*ends/(to-from) - total*begins/(to-from) }
		c.CpuMillis[i], c.MemoryMibSeconds[i] = part(used.CPUMillis), part(used.MemoryMiBSeconds)
		c.GpuBusyMillis[i] = part(used.GPUBusyMillis)
	}
	return c
}

// emptyCurve covers a time with the shortest periods that will do, of no less than a length.
func emptyCurve(from, to, period int64) *api.Curve {
	for (to-1)/period-from/period >= maxPeriods {
		period *= 2
	}
	n := (to-1)/period - from/period + 1
	return &api.Curve{
		Period: period, First: from / period,
		CpuMillis: make([]int64, n), MemoryMibSeconds: make([]int64, n), GpuBusyMillis: make([]int64, n),
	}
}

// CurveSpan is the time that a curve's periods cover.
func CurveSpan(c *api.Curve) (from, to int64) {
	return c.First * c.Period, (c.First + int64(len(c.CpuMillis))) * c.Period
}

// wellFormed guards the arithmetic against a curve from another host or from an import.
func wellFormed(c *api.Curve) bool {
	const latest = 1 << 40
	n := len(c.GetCpuMillis())
	return n > 0 && n <= maxPeriods && len(c.MemoryMibSeconds) == n && len(c.GpuBusyMillis) == n &&
		c.Period > 0 && c.Period&(c.Period-1) == 0 && c.Period < latest && c.First >= 0 && c.First < latest/c.Period
}

// AddCurves returns the sum of some curves, or nil if there are none. It changes none of them.
func AddCurves(curves ...*api.Curve) *api.Curve {
	curves = slices.DeleteFunc(slices.Clone(curves), func(c *api.Curve) bool { return !wellFormed(c) })
	if len(curves) == 0 {
		return nil
	}
	from, to := CurveSpan(curves[0])
	var period int64
	for _, c := range curves {
		start, end := CurveSpan(c)
		from, to, period = min(from, start), max(to, end), max(period, c.Period)
	}
	sum := emptyCurve(from, to, period)
	for _, c := range curves {
		for i := range c.CpuMillis {
			at := (c.First+int64(i))*c.Period/sum.Period - sum.First
			sum.CpuMillis[at] += c.CpuMillis[i]
			sum.MemoryMibSeconds[at] += c.MemoryMibSeconds[i]
			sum.GpuBusyMillis[at] += c.GpuBusyMillis[i]
		}
	}
	return sum
}
