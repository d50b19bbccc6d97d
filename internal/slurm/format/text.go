package format

import (
	"strings"
	"unicode"
)

// Printable replaces control characters other than tabs, so that one user's
// text cannot steer another's terminal.
func Printable(text string) string {
	plain := 0
	for plain < len(text) && ' ' <= text[plain] && text[plain] <= '~' {
		plain++
	}
	return text[:plain] + strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\t' {
			return '?'
		}
		return r
	}, text[plain:])
}

// SplitList splits a comma-separated value, leaving out empty items.
func SplitList(value string) []string {
	return strings.FieldsFunc(value, func(r rune) bool { return r == ',' })
}
