package step

import (
	"testing"

	"github.com/sluice-hpc/sluice/internal/base/bitset"
)

func FuzzMemBind(f *testing.F) {
	for _, seed := range []string{"v,prefer,local", "rank", "map_mem:0*2,1,quiet", "mask_mem:0x3,1"} {
		f.Add(seed)
	}
	machine := map[int]bitset.Set{0: bitset.Of(0, 1), 1: bitset.Of(2, 3)}
	f.Fuzz(func(t *testing.T, text string) {
		b, err := ParseMemBind(text)
		for task := 0; task < 3 && err == nil; task++ {
			if domains, err := b.Domains(task, bitset.Of(task), machine); err == nil && !bitset.Of(0, 1).Contains(domains) {
				t.Errorf("task %d is bound to %s", task, domains)
			}
		}
	})
}
