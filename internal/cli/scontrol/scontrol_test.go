package scontrol

import (
	"slices"
	"strings"
	"testing"

	"github.com/sluice-hpc/sluice/internal/slurm/keyvalue"
)

func TestNoAbbreviationIsAmbiguous(t *testing.T) {
	for _, keywords := range [][]keyword{verbs(), entities()} {
		for _, k := range keywords {
			for _, word := range []string{k.String(), strings.Split(k.name, "|")[0]} {
				i := slices.IndexFunc(keywords, func(k keyword) bool { return keyvalue.Spells(word, k.name) })
				if first := keywords[i]; first.name != k.name {
					t.Errorf("%q is taken for %s", word, first)
				}
			}
		}
	}
}

func FuzzSplitWords(f *testing.F) {
	f.Add(`Reason="bad disk"`)
	f.Add("a\tb 'c")
	f.Fuzz(func(t *testing.T, text string) {
		words, _ := splitWords(text)
		if slices.Contains(words, "") {
			t.Errorf("an empty word in %q", words)
		}
		text = strings.ToValidUTF8(strings.ReplaceAll(text, "'", ""), "")
		if words, err := splitWords("a='" + text + "' b"); err != nil || !slices.Equal(words, []string{"a=" + text, "b"}) {
			t.Errorf("quoted %q gives %q, %v", text, words, err)
		}
	})
}
