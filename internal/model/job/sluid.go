package job

import (
	"cmp"
	"math"
	"strings"

	"github.com/sluice-hpc/sluice/api"
)

// A SLUID names one run of one job, as Slurm's does: an "s", and 64 bits in Crockford's base 32. Ours is not stored. Its
// low half is the job's id, so it needs no index, and its high half is a stamp that tells the run from the job's others, and
// from jobs that have the same id on other clusters.
const (
	sluidDigits = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"
	sluidLength = 14
)

// Stamp is the high half of j's SLUID. It rises at each requeue, which counts the run and submits the job anew.
func Stamp(j *api.Job) uint32 { return max(1, uint32(j.SubmitTime)+j.Run) }

// SLUID is the name of j's present run.
func SLUID(j *api.Job) string { return sluidText(j.Id, Stamp(j)) }

// RunRef names that run, and nothing else of its family.
func RunRef(j *api.Job) *api.JobRef { return &api.JobRef{Id: j.Id, Stamp: Stamp(j)} }

func sluidText(id, stamp uint32) string {
	text, n := [sluidLength]byte{'s'}, uint64(stamp)<<32|uint64(id)
	for i := sluidLength - 1; i > 0; i-- {
		text[i], n = sluidDigits[n%32], n/32
	}
	return string(text[:])
}

// parseSLUID takes digits in either case. What no job here could have, such as some of Slurm's own, gets the highest id or
// stamp, and so names nothing.
func parseSLUID(text string) (id, stamp uint32, ok bool) {
	if len(text) != sluidLength || text[0] != 's' {
		return 0, 0, false
	}
	var n uint64
	for _, c := range strings.ToUpper(text[1:]) {
		digit := strings.IndexRune(sluidDigits, c)
		if digit < 0 || n>>59 != 0 {
			return 0, 0, false
		}
		n = n*32 + uint64(digit)
	}
	return cmp.Or(uint32(n), math.MaxUint32), cmp.Or(uint32(n>>32), math.MaxUint32), true
}
