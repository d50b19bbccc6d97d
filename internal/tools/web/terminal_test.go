package web

import (
	"fmt"
	"strings"
	"testing"
)

func drawn(t *terminal) string {
	var text strings.Builder
	for _, line := range append(t.done, t.open()) {
		for _, span := range line.Spans {
			if span.look != (look{}) {
				fmt.Fprintf(&text, "<%d %t>", span.Colour, span.Bold)
			}
			text.WriteString(span.Text)
		}
		text.WriteByte('|')
	}
	return text.String()
}

func TestALogIsShownAsATerminalWouldShowIt(t *testing.T) {
	for wrote, want := range map[string]string{
		"one\r\ntwo":                            "one|two|",
		"10%\r99%\n":                            "99%||",
		"a long line\r\x1b[Kshort":              "short|",
		"1/3\b\b\b2/3":                          "2/3|",
		"\x1b[1;31mred\x1b[0m plain":            "<2 true>red plain|",
		"\x1b[38;5;2mgreen\x1b[48;2;1;31;3m on": "<3 false>green on|",
		"\x1b]0;title\atext\x1b(B\x1b[?25l":     "text|",
		"\x1b]8;never ends\nnext":               "|next|",
		"caf\xc3\xa9 \xff\x9d end":              "café \ufffd\ufffd end|",
	} {
		for cut := range len(wrote) {
			screen := newTerminal(0)
			fmt.Fprint(screen, wrote[:cut])
			fmt.Fprint(screen, wrote[cut:])
			if got := drawn(screen); got != want {
				t.Errorf("%q, cut at %d, is drawn as %q, want %q", wrote, cut, got, want)
			}
		}
	}
}

func FuzzTerminal(f *testing.F) {
	f.Add("\x1b[38;2;1;2;3mx\x1b[99999999999C\x1b[38m\x1b[5Dy\x1b[2K\n")
	f.Fuzz(func(t *testing.T, wrote string) {
		screen := newTerminal(0)
		fmt.Fprint(screen, wrote)
		if got := drawn(screen); strings.ContainsAny(got, "\x1b\r\b\x00") || len(screen.cells) > maxColumns {
			t.Errorf("drawn as %q", got)
		}
	})
}
