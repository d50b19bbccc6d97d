// Package printable makes one user's text safe to show on another's terminal.
package printable

import (
	"strings"
	"unicode"
)

// Text replaces control characters other than tabs with question marks, so that an escape sequence cannot steer the terminal.
func Text(text string) string {
	// Nearly all text is plain ASCII, which this passes over faster than strings.Map does.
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

// Lines is Text for text of many lines.
func Lines(text string) string {
	lines := strings.Split(text, "\n")
	for i := range lines {
		lines[i] = Text(lines[i])
	}
	return strings.Join(lines, "\n")
}
