package slurmjson

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Encoder appends JSON to a buffer. A job has 130 members and a queue may have a million jobs, and an Object with
// encoding/json takes ten times as long. In each method an empty key means an element of a list. Keys are not escaped.
type Encoder struct {
	// Parser is the version to write, such as DataParser.
	Parser string
	buffer []byte
}

func (e *Encoder) key(key string) {
	b := e.buffer
	if len(b) > 0 && b[len(b)-1] != '{' && b[len(b)-1] != '[' {
		b = append(b, ',')
	}
	if key != "" {
		b = append(append(append(b, '"'), key...), '"', ':')
	}
	e.buffer = b
}

func (e *Encoder) raw(key, text string) {
	e.key(key)
	e.buffer = append(e.buffer, text...)
}

// Object writes an object, with the members that the function writes.
func (e *Encoder) Object(key string, members func()) {
	e.raw(key, "{")
	members()
	e.buffer = append(e.buffer, '}')
}

// List writes a list, with the elements that the function writes.
func (e *Encoder) List(key string, elements func()) {
	e.raw(key, "[")
	elements()
	e.buffer = append(e.buffer, ']')
}

// Null writes null.
func (e *Encoder) Null(key string) { e.raw(key, "null") }

// Bool writes true or false.
func (e *Encoder) Bool(key string, value bool) { e.raw(key, strconv.FormatBool(value)) }

// Int writes a plain integer.
func (e *Encoder) Int(key string, n int64) {
	e.key(key)
	e.buffer = strconv.AppendInt(e.buffer, n, 10)
}

// Text writes a string. Bytes that are not UTF-8 become U+FFFD, and whatever a terminal might obey is escaped.
func (e *Encoder) Text(key, text string) {
	e.key(key)
	b, plain := e.buffer, 0
	b = append(b, '"')
	for i, r := range text {
		switch {
		case r == '"' || r == '\\':
			b = append(append(b, text[plain:i]...), '\\', byte(r))
		case r < ' ' || 0x7f <= r && r <= 0x9f || r == utf8.RuneError:
			b = fmt.Appendf(append(b, text[plain:i]...), `\u%04x`, r)
		default:
			continue
		}
		_, size := utf8.DecodeRuneInString(text[i:])
		plain = i + size
	}
	e.buffer = append(append(b, text[plain:]...), '"')
}

// Blank writes an empty string under each of the blank-separated keys.
func (e *Encoder) Blank(keys string) {
	for key := range strings.SplitSeq(keys, " ") {
		e.raw(key, `""`)
	}
}

// Flags writes a list of the names that are not empty.
func (e *Encoder) Flags(key string, names ...string) {
	e.List(key, func() {
		for _, name := range names {
			if name != "" {
				e.Text("", name)
			}
		}
	})
}

// Number writes an integer that may be unset or infinite.
func (e *Encoder) Number(key string, n Number) {
	e.key(key)
	e.buffer = append(strconv.AppendInt(appendHead(e.buffer, n.Set, n.Infinite), n.Number, 10), '}')
}

// Real writes a Real.
func (e *Encoder) Real(key string, n Real) {
	e.key(key)
	e.buffer = n.appendTo(e.buffer)
}

// ExitCode writes how a job or step ended.
func (e *Encoder) ExitCode(key string, code ExitCode) {
	e.Object(key, func() {
		e.Flags("status", code.Status...)
		e.Number("return_code", code.ReturnCode)
		e.Object("signal", func() {
			e.Number("id", code.Signal.ID)
			e.Text("name", code.Signal.Name)
		})
	})
}

// appendHead appends a Number or a Real up to its value.
func appendHead(b []byte, set, infinite bool) []byte {
	b = strconv.AppendBool(append(b, `{"set":`...), set)
	b = strconv.AppendBool(append(b, `,"infinite":`...), infinite)
	return append(b, `,"number":`...)
}

// appendTo writes a whole number with a point too, as Slurm does, so that a reader sees its type.
func (n Real) appendTo(b []byte) []byte {
	text := strconv.FormatFloat(n.Number, 'f', -1, 64)
	b = append(appendHead(b, n.Set, n.Infinite), text...)
	if !strings.Contains(text, ".") {
		b = append(b, ".0"...)
	}
	return append(b, '}')
}

// MarshalJSON implements json.Marshaler.
func (n Real) MarshalJSON() ([]byte, error) { return n.appendTo(nil), nil }
