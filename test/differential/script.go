package main

import (
	"slices"
	"strings"
)

// A piece is a bash script, or a part of one: its text, and then its parts.
type piece struct {
	text  string
	parts []piece
	// optional is set if the script still makes sense without the piece.
	optional bool
}

func text(s string) piece           { return piece{text: s} }
func join(parts ...piece) piece     { return piece{parts: parts} }
func optional(parts ...piece) piece { return piece{parts: parts, optional: true} }

func (p piece) String() string {
	var b strings.Builder
	b.WriteString(p.text)
	for _, part := range p.parts {
		b.WriteString(part.String())
	}
	return b.String()
}

// smaller returns every script that lacks one of the optional pieces, the outermost first.
func (p piece) smaller() []piece {
	var outer, inner []piece
	for i, part := range p.parts {
		without := p
		if part.optional {
			without.parts = slices.Delete(slices.Clone(p.parts), i, i+1)
			outer = append(outer, without)
		}
		for _, less := range part.smaller() {
			without.parts = slices.Clone(p.parts)
			without.parts[i] = less
			inner = append(inner, without)
		}
	}
	return append(outer, inner...)
}

// shrink drops pieces from a script for as long as it fails.
func shrink(p piece, fails func(piece) bool) piece {
	for dropped := true; dropped; {
		dropped = false
		// After a drop, the next piece has the same place in the list.
		for i, all := 0, p.smaller(); i < len(all); {
			if fails(all[i]) {
				p, all, dropped = all[i], all[i].smaller(), dropped || i > 0
			} else {
				i++
			}
		}
	}
	return p
}
