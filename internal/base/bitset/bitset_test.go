package bitset

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestAlgebraAgreesWithMembership(t *testing.T) {
	members := rapid.SliceOf(rapid.IntRange(0, 200))
	rapid.Check(t, func(t *rapid.T) {
		as, bs := members.Draw(t, "a"), members.Draw(t, "b")
		a, b := Of(as...), Of(bs...)
		union, minus, both := a.Union(b), a.Minus(b), a.Intersect(b)
		for n := -1; n < 300; n++ {
			inA, inB := slices.Contains(as, n), slices.Contains(bs, n)
			if a.Has(n) != inA || b.Has(n) != inB || union.Has(n) != (inA || inB) || minus.Has(n) != (inA && !inB) ||
				both.Has(n) != (inA && inB) {
				t.Fatalf("wrong about %d", n)
			}
		}
		if a.Overlaps(b) == both.Empty() || a.Contains(b) != both.Equal(b) {
			t.Fatal("Overlaps or Contains disagrees with Intersect")
		}
		slices.Sort(as)
		as = slices.Compact(as)
		if !slices.Equal(slices.Collect(a.All()), as) || a.Count() != len(as) || !a.First(3).Equal(Of(as[:min(3, len(as))]...)) {
			t.Fatal("All, Count or First is wrong")
		}
		if len(as) > 0 && (a.Min() != as[0] || a.Max() != as[len(as)-1]) {
			t.Fatal("Min or Max is wrong")
		}
		fromList, _ := Parse(a.String())
		fromMask, _ := ParseHex(a.Hex(8))
		if !fromList.Equal(a) || !fromMask.Equal(a) {
			t.Fatalf("%s read back as %s and %s", a, fromList, fromMask)
		}
		left := a.Clone()
		for _, n := range bs {
			left.Remove(n)
		}
		if !left.Equal(minus) {
			t.Fatal("Remove disagrees with Minus")
		}
	})
}

func TestText(t *testing.T) {
	s := Range(0, 4).Union(Of(8, 63, 64))
	if s.String() != "0-3,8,63-64" || s.Hex(0) != "0x1800000000000010F" || Of(1).Hex(16) != "0x0002" {
		t.Errorf("got %s, %s and %s", s, s.Hex(0), Of(1).Hex(16))
	}
	for _, bad := range []string{"3-1", "1,", "-1", "a", "0-65536"} {
		if _, err := Parse(bad); err == nil {
			t.Errorf("Parse(%q) succeeded", bad)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("0-3,8")
	f.Add("0xF0")
	f.Fuzz(func(t *testing.T, text string) {
		for _, parse := range []func(string) (Set, error){Parse, ParseHex} {
			s, _ := parse(text)
			if back, err := Parse(s.String()); err != nil || !back.Equal(s) {
				t.Fatalf("%s read back as %s, %v", s, back, err)
			}
		}
	})
}
