package job

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/sluice-hpc/sluice/api"
)

func TestASLUIDNamesOneRun(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 1000 {
		j := &api.Job{Id: 1 + random.Uint32N(1<<32-2), Run: random.Uint32N(5), SubmitTime: 1e9 + random.Int64N(3e9)}
		ref, err := ParseRef(strings.ToLower(SLUID(j)))
		if err != nil || RefText(ref) != SLUID(j) {
			t.Fatalf("%s reads as %v, %v", SLUID(j), ref, err)
		}
		matcher, _ := NewMatcher(&api.JobFilter{Jobs: []*api.JobRef{ref}})
		requeued, sibling := Copy(j), Copy(j)
		requeued.Run++
		sibling.Id, sibling.Array = j.Id+1, &api.ArrayPart{JobId: j.Id}
		for other, want := range map[*api.Job]bool{j: true, requeued: false, sibling: false} {
			if Names(ref, other) != want || matcher.Matches(other) != want {
				t.Fatalf("whether %s names %v is not %v", SLUID(j), other, want)
			}
		}
	}
	for _, bad := range []string{"s", "s123", "sZ000000000000", "s00000000000U0", "s4SNKN57XZTE00_1"} {
		if ref, err := ParseRef(bad); err == nil {
			t.Errorf("%s reads as %v", bad, ref)
		}
	}
}
