package hostlist

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestExpand(t *testing.T) {
	for list, want := range map[string]string{
		"":                        "",
		"n[01-03],g1,r[1-2]c[08]": "n01 n02 n03 g1 r1c08 r2c08",
		"a b,,c\r\nd\te":          "a b c d e",
		"n[8-011]":                "n8 n9 n10 n11",
		"n[001-3]":                "n001 n002 n003",
		"n[1-2][3-4]":             "n13 n14 n23 n24",
		"a[1, 5]-ib,[7]":          "a1-ib a5-ib 7",
	} {
		names, err := Expand(list)
		if got := strings.Join(names, " "); got != want || err != nil {
			t.Errorf("Expand(%q) = %q, %v; want %q", list, got, err, want)
		}
	}
	for _, list := range []string{"n[3-1]", "n[]", "n[1-2", "n1]", "n[1,,2]", "n[[1]]", "n[a]", strings.Repeat("n", 256)} {
		if _, err := Expand(list); err == nil {
			t.Errorf("Expand(%q) succeeded", list)
		}
	}
	for _, list := range []string{"n[0-999999999999]", "a[1-2000]b[1-2000]", "a[1-600000],b[1-600000]"} {
		if _, err := Expand(list); !errors.Is(err, ErrTooMany) {
			t.Errorf("Expand(%q): %v", list, err)
		}
	}
}

// The expected lists are what scontrol show hostlist and hostlistsorted print.
func TestFoldAndSort(t *testing.T) {
	for _, c := range [][3]string{
		{"n9,n10,n11", "n[9-11]", "n[9-11]"},
		{"n09,n10,n08", "n[09-10,08]", "n[08-10]"},
		{"n1,n1,n2", "n[1,1-2]", "n[1,1-2]"},
		{"n1,n01,n02,n3", "n[1,01-02,3]", "n[1,3,01-02]"},
		{"a1b1,a1b2,a2b1", "a1b[1-2],a2b1", "a1b[1-2],a2b1"},
		{"n,n1,n2,n", "n,n[1-2],n", "n,n,n[1-2]"},
		{"n1-ib,n2-ib", "n1-ib,n2-ib", "n1-ib,n2-ib"},
		{"n10,n9,b2,a10b1,a9b1,n01,n,n001", "n[10,9],b2,a10b1,a9b1,n01,n,n001", "a9b1,a10b1,b2,n,n[9,01,10,001]"},
	} {
		names := strings.Split(c[0], ",")
		folded := Fold(names)
		Sort(names)
		if sorted := Fold(names); folded != c[1] || sorted != c[2] {
			t.Errorf("%s: folded %s, sorted %s; want %s, %s", c[0], folded, sorted, c[1], c[2])
		}
	}
}

func TestFoldKeepsNamesAndSortIsTotal(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		names := rapid.SliceOf(rapid.StringMatching(`(n|r[0-2]{1,2}c|n-)[0189]{0,3}`)).Draw(t, "names")
		if back, err := Expand(Fold(names)); err != nil || !slices.Equal(back, names) {
			t.Fatalf("%s gave %v, %v", Fold(names), back, err)
		}
		Sort(names)
		for i, a := range names {
			for _, b := range names[i:] {
				if Compare(a, b) > 0 || (Compare(a, b) == 0) != (a == b) {
					t.Fatalf("%s is before %s", a, b)
				}
			}
		}
	})
}

func FuzzExpand(f *testing.F) {
	f.Add("n[01-03,9],r[1-2]c[08-09]x g1")
	f.Fuzz(func(t *testing.T, list string) {
		count, err := Count(list)
		if err != nil || count > 10_000 {
			return
		}
		names, _ := Expand(list)
		if back, err := Expand(Fold(names)); len(names) != count || err != nil || !slices.Equal(back, names) {
			t.Fatalf("counted %d, expanded to %q, folded back to %q, %v", count, names, back, err)
		}
	})
}

func BenchmarkFold(b *testing.B) {
	names, _ := Expand("node[00001-10000]")
	for b.Loop() {
		Fold(names)
	}
}
