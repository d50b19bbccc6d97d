package options

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// advice is about a character that a web page or word processor put in place of a plain one.
type advice struct {
	text string
	// doubtful advice is given even if the options were accepted.
	doubtful bool
}

// plain returns what a typographic character stands for, and what to call it. The name is empty for any other.
func plain(c rune) (text, name string) {
	switch {
	case c < utf8.RuneSelf:
	case unicode.Is(unicode.Pd, c) || c == '\u2212':
		return "-", "a typographic dash"
	case strings.ContainsRune("“”„‟«»″", c):
		return `"`, "a curly quote"
	case strings.ContainsRune("‘’‚‛′", c):
		return "'", "a curly quote"
	case unicode.Is(unicode.Zs, c):
		return " ", "a special space"
	case unicode.Is(unicode.Cf, c):
		return "", "an invisible character"
	case c >= '\uFF01' && c <= '\uFF5E':
		return string(c - '\uFF01' + '!'), "a full-width character"
	}
	return string(c), ""
}

func odd(c rune) bool {
	_, name := plain(c)
	return name != ""
}

func unpaste(word string) string {
	var fixed strings.Builder
	for _, c := range word {
		text, _ := plain(c)
		fixed.WriteString(text)
	}
	return fixed.String()
}

// startsWithOddDash reports whether word was meant as an option, but does not begin as one.
func startsWithOddDash(word string) bool {
	return !strings.HasPrefix(word, "-") && strings.HasPrefix(strings.TrimSpace(unpaste(word)), "-")
}

// correct returns a word as it was meant. Editors make one dash of two, so a long option gets both back.
func (t Tool) correct(word string) string {
	fixed := strings.TrimSpace(unpaste(word))
	bare := strings.TrimLeft(fixed, "-")
	name, _, _ := strings.Cut(bare, "=")
	if bare != fixed && slices.ContainsFunc(t.options(), func(o *option) bool { return o.Long == name }) {
		return "--" + bare
	}
	return fixed
}

// checkPasted prepares advice on words that hold typographic characters.
func (r *Request) checkPasted(words []string, settings []setting, where string) {
	// The text of these options is the user's own, in whatever characters they like.
	free := func(word string) bool {
		return slices.ContainsFunc(settings, func(s setting) bool {
			return (s.option.Long == "wrap" || s.option.Long == "comment") && s.value != "" && strings.HasSuffix(word, s.value)
		})
	}
	var found rune
	fixed := slices.Clone(words)
	for i, word := range words {
		if at := strings.IndexFunc(word, odd); at >= 0 && !free(word) {
			c, _ := utf8.DecodeRuneInString(word[at:])
			found, fixed[i] = cmp.Or(found, c), r.tool.correct(word)
		}
	}
	if found == 0 {
		return
	}
	text, name := plain(found)
	r.advice = append(r.advice, advice{
		text: fmt.Sprintf("%s has %s (%U); with plain characters it reads: %s",
			cmp.Or(where, "the command line"), name, found, strings.Join(fixed, " ")),
		doubtful: text == "" || text == " " || text == `"`,
	})
}
