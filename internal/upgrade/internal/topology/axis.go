package topology

import "github.com/sluice-hpc/sluice/internal/base/bitset"

// axis is one dimension of a torus.
type axis struct {
	length, stride int
	planes         []bitset.Set // the positions with each coordinate, untrimmed
}

func (a *axis) coordinate(position int) int { return position / a.stride % a.length }

// erode sets out to the members of in whose next position along the axis is
// also in it, and reports whether there are any.
func (a *axis) erode(out, in bitset.Set) bool {
	word := func(i int) uint64 {
		if uint(i) < uint(len(in)) {
			return in[i]
		}
		return 0
	}
	wrap := (a.length - 1) * a.stride
	aheadWords, aheadBits := a.stride/64, uint(a.stride%64)
	backWords, backBits := wrap/64, uint(wrap%64)
	last := a.planes[a.length-1]
	var union uint64
	for i, w := range in {
		if w != 0 {
			ahead := word(i+aheadWords)>>aheadBits | word(i+aheadWords+1)<<(64-aheadBits)
			back := word(i-backWords)<<backBits | word(i-backWords-1)>>(64-backBits)
			w &= ahead&^last[i] | back&last[i]
		}
		out[i] = w
		union |= w
	}
	return union != 0
}

// project gives 1 for each coordinate that a set has a position at.
func (a *axis) project(positions bitset.Set) []int {
	occupied := make([]int, a.length)
	for i, plane := range a.planes {
		if plane.Overlaps(positions) {
			occupied[i] = 1
		}
	}
	return occupied
}

// slide sets each of out to the sum of extent values from there on along the axis.
func (a *axis) slide(out, in []int, extent int) {
	ring := a.length * a.stride
	for base := 0; base < len(in); base += ring {
		in, out := in[base:base+ring], out[base:base+ring]
		for i := range a.stride {
			sum := 0
			for j := i; j < extent*a.stride; j += a.stride {
				sum += in[j]
			}
			out[i] = sum
		}
		entering := extent * a.stride
		for i := a.stride; i < ring; i, entering = i+1, entering+1 {
			if entering == ring {
				entering = 0
			}
			out[i] = out[i-a.stride] - in[i-a.stride] + in[entering]
		}
	}
}
