package step

import (
	"testing"

	"github.com/sluice-hpc/sluice/internal/base/bitset"
)

func TestMemoryDomains(t *testing.T) {
	machine := map[int]bitset.Set{0: bitset.Of(0, 1), 2: bitset.Of(2, 3)}
	for _, c := range []struct {
		bind  string
		local int
		cpus  bitset.Set
		want  string
	}{
		{"none", 0, bitset.Of(0), ""},
		{"local", 0, bitset.Of(3), "2"},
		{"local", 0, bitset.Of(1, 2), "0,2"},
		{"rank", 3, bitset.Of(0), "2"},
		{"map_mem:0*2,2", 1, nil, "0"},
		{"v,map_mem:0*2,2", 5, nil, "2"},
		{"mask_mem:0x5", 0, nil, "0,2"},
		{"map_mem:1", 0, nil, "--mem-bind names the NUMA nodes 1, and the machine has 0,2"},
	} {
		b, err := ParseMemBind(c.bind)
		if err != nil {
			t.Fatal(err)
		}
		domains, err := b.Domains(c.local, c.cpus, machine)
		got := domains.String()
		if err != nil {
			got = err.Error()
		}
		if got != c.want {
			t.Errorf("%s for task %d: got %q, want %q", c.bind, c.local, got, c.want)
		}
	}
}
