package slurmjson

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"
)

// writer lays a document out. It keeps its first error, and writes nothing after that.
type writer struct {
	to io.Writer
	// indent is empty for a document on one line.
	indent   string
	shape    func(key string, item Object)
	encoder  Encoder
	indented bytes.Buffer
	// begun is set once the document has a member.
	begun bool
	err   error
}

func (w *writer) put(text string) {
	if w.err == nil {
		_, w.err = io.WriteString(w.to, text)
	}
}

func (w *writer) newLine(depth int) {
	if w.indent != "" {
		w.put("\n" + strings.Repeat(w.indent, depth))
	}
}

// key begins a member of the document itself.
func (w *writer) key(key string) {
	if w.begun {
		w.put(",")
	}
	w.begun = true
	w.newLine(1)
	w.put(`"` + key + `": `)
}

func (w *writer) member(key string, value any) {
	w.key(key)
	w.value(w.marshal(value), 1)
}

// value writes JSON that is on one line so far.
func (w *writer) value(text []byte, depth int) {
	if w.indent != "" && w.err == nil {
		w.indented.Reset()
		w.err = json.Indent(&w.indented, text, strings.Repeat(w.indent, depth), w.indent)
		text = w.indented.Bytes()
	}
	if w.err == nil {
		_, w.err = w.to.Write(text)
	}
}

func (w *writer) marshal(value any) []byte {
	text, err := json.Marshal(value)
	w.err = cmp.Or(w.err, err)
	return escapeControls(text)
}

// escapeControls escapes DEL and the C1 control characters (U+007F to U+009F). JSON allows them bare,
// but a terminal may obey them.
func escapeControls(text []byte) []byte {
	// In UTF-8 all but DEL begin with 0xc2.
	if bytes.IndexByte(text, 0x7f) < 0 && bytes.IndexByte(text, 0xc2) < 0 {
		return text
	}
	out := make([]byte, 0, len(text))
	for _, r := range string(text) {
		if 0x7f <= r && r <= 0x9f {
			out = fmt.Appendf(out, `\u%04x`, r)
		} else {
			out = utf8.AppendRune(out, r)
		}
	}
	return out
}
