// Package printable makes one user's text safe to show on another's terminal.
package printable

import (
	"strings"
	"unicode"
)

// Text replaces control characters other than tabs with question marks, so that an escape sequence cannot steer the terminal.
func Text(text string) string {
	plain := plainPrefix(text)
	return text[:plain] + strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\t' {
			return '?'
		}
		return r
	}, text[plain:])
}

// Tail is Text for the part of a buffer from start on, which it overwrites.
func Tail(buffer []byte, start int) []byte {
	start += plainPrefix(buffer[start:])
	if start == len(buffer) {
		return buffer
	}
	return append(buffer[:start], Text(string(buffer[start:]))...)
}

// plainPrefix passes over plain ASCII, which nearly all text is, faster than strings.Map does.
func plainPrefix[T string | []byte](text T) (length int) {
	for length < len(text) && ' ' <= text[length] && text[length] <= '~' {
		length++
	}
	return length
}

// Lines is Text for text of many lines.
func Lines(text string) string {
	lines := strings.Split(text, "\n")
	for i := range lines {
		lines[i] = Text(lines[i])
	}
	return strings.Join(lines, "\n")
}
