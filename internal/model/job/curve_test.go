package job

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice-hpc/sluice/api"
)

func TestACurveStaysSmallAndLosesNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var sum *api.Curve
		var want Consumed
		for range rapid.IntRange(1, 40).Draw(t, "samples") {
			from := 1_800_000_000 + rapid.Int64Range(0, 30*86400).Draw(t, "from")
			to, n := from+rapid.Int64Range(0, 5000).Draw(t, "length"), rapid.Int64Range(0, 1e9).Draw(t, "amount")
			sum = AddCurves(sum, CurveOf(from, to, Consumed{n, 2 * n, n / 3}))
			want = Consumed{want.CPUMillis + n, want.MemoryMiBSeconds + 2*n, want.GPUBusyMillis + n/3}
			if start, end := CurveSpan(sum); start > from || end < to || len(sum.CpuMillis) > maxPeriods {
				t.Fatalf("%d to %d is not within %v", from, to, sum)
			}
		}
		var got Consumed
		for i, cpu := range sum.CpuMillis {
			got = Consumed{got.CPUMillis + cpu, got.MemoryMiBSeconds + sum.MemoryMibSeconds[i], got.GPUBusyMillis +
				sum.GpuBusyMillis[i]}
		}
		if got != want {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}

func TestAMalformedCurveIsLeftOut(t *testing.T) {
	one := []int64{1}
	for _, c := range []*api.Curve{
		{}, {Period: 4, CpuMillis: one}, {Period: 3, CpuMillis: one, MemoryMibSeconds: one, GpuBusyMillis: one},
		{Period: 4, First: 1 << 62, CpuMillis: one, MemoryMibSeconds: one, GpuBusyMillis: one},
	} {
		if sum := AddCurves(c); sum != nil {
			t.Errorf("%v counts as %v", c, sum)
		}
	}
}
