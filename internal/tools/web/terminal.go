package web

import (
	"image/color"
	"slices"
	"unicode/utf8"

	"github.com/charmbracelet/x/ansi"
)

// maxColumns is where a line is broken, so that one with no end cannot fill the memory.
const maxColumns = 4096

// A logLine is a line as a terminal would have left it. At is the offset in the file at which it begins.
type logLine struct {
	At    int64     `json:"at"`
	Spans []logSpan `json:"spans"`
}

// A logSpan is text of one look. Colour counts from 1 through the eight of a terminal, and is 0 for the usual one.
type logSpan struct {
	Text string `json:"text"`
	look
}

type look struct {
	Colour uint8 `json:"colour,omitempty"`
	Bold   bool  `json:"bold,omitempty"`
}

type cell struct {
	character rune
	look
}

// A terminal turns what a program wrote into lines. It obeys what works within a line, such as colours, backspaces and the
// carriage returns of a progress bar, and drops the other codes.
type terminal struct {
	parser *ansi.Parser
	// done has the lines that have ended, and cells the one that has not, which began at the offset began.
	done          []logLine
	cells         []cell
	column        int
	look          look
	began, offset int64
	// unfinished is the first bytes of a character that a write has cut.
	unfinished []byte
}

// newTerminal returns a terminal for a file's bytes from an offset on.
func newTerminal(offset int64) *terminal {
	t := &terminal{parser: ansi.NewParser(), began: offset, offset: offset}
	t.parser.SetHandler(ansi.Handler{Print: t.print, Execute: t.execute, HandleCsi: t.control})
	return t
}

func (t *terminal) Write(data []byte) (int, error) {
	rest := append(t.unfinished, data...) //nolint:gocritic // unfinished is set anew below
	for len(rest) > 0 && utf8.FullRune(rest) {
		r, size := utf8.DecodeRune(rest)
		rest, t.offset = rest[size:], t.offset+int64(size)
		if r == '\n' {
			t.parser.Reset() // a code that never ends must not swallow the rest of the log
		}
		var encoded [utf8.UTFMax]byte
		for _, b := range encoded[:utf8.EncodeRune(encoded[:], r)] {
			t.parser.Advance(b)
		}
	}
	t.unfinished = slices.Clone(rest)
	return len(data), nil
}

func (t *terminal) print(r rune) {
	if t.column < len(t.cells) {
		t.cells[t.column] = cell{r, t.look}
	} else {
		t.cells = append(t.cells, slices.Repeat([]cell{{character: ' '}}, t.column-len(t.cells))...)
		t.cells = append(t.cells, cell{r, t.look})
	}
	if t.column++; t.column >= maxColumns {
		t.execute('\n')
	}
}

func (t *terminal) execute(b byte) {
	switch b {
	case '\n':
		t.done = append(t.done, t.open())
		t.cells, t.column, t.began = t.cells[:0], 0, t.offset
	case '\r':
		t.column = 0
	case '\b':
		t.column = max(0, t.column-1)
	case '\t':
		t.print('\t')
	}
}

func (t *terminal) control(command ansi.Cmd, params ansi.Params) {
	first, _, _ := params.Param(0, 0)
	switch command {
	case 'K':
		switch first {
		case 0:
			t.cells = t.cells[:min(t.column, len(t.cells))]
		case 2:
			t.cells = t.cells[:0]
		}
	case 'G':
		t.column = min(maxColumns-1, max(0, first-1))
	case 'C':
		t.column = min(maxColumns-1, t.column+min(maxColumns, max(1, first)))
	case 'D':
		t.column = max(0, t.column-max(1, first))
	case 'm':
		t.restyle(params)
	}
}

// restyle obeys the colours of text and its weight. Backgrounds are left out, so that the text can always be read.
func (t *terminal) restyle(params ansi.Params) {
	if len(params) == 0 {
		t.look = look{}
	}
	for i := 0; i < len(params); i++ {
		switch n := params[i].Param(0); {
		case n == 0:
			t.look = look{}
		case n == 1, n == 22:
			t.look.Bold = n == 1
		case n == 39:
			t.look.Colour = 0
		case n >= 30 && n <= 37, n >= 90 && n <= 97:
			t.look.Colour = uint8(1 + n%10)
		case n == 38, n == 48, n == 58:
			var colour color.Color
			i += max(1, ansi.ReadStyleColor(params[i:], &colour)) - 1
			if n == 38 && colour != nil {
				t.look.Colour = 1 + uint8(ansi.Convert16(colour))%8
			}
		}
	}
}

// open returns the line that has not ended.
func (t *terminal) open() logLine {
	line := logLine{At: t.began, Spans: []logSpan{}}
	var text []byte
	for i, c := range t.cells {
		if text = utf8.AppendRune(text, c.character); i+1 == len(t.cells) || t.cells[i+1].look != c.look {
			line.Spans, text = append(line.Spans, logSpan{string(text), c.look}), text[:0]
		}
	}
	return line
}
