// Package format reads Slurm's format strings, and prints records by them.
//
// A view describes its record once, as a table of Fields. That one table serves all of Slurm's ways to choose columns:
//
//	Fields.Letters  "%.18i %9P"        squeue -o, sinfo -o
//	Fields.Long     "jobid:8,name:.6"  squeue -O, sinfo -O
//	Fields.Table    "jobid%-14,state"  sacct --format, and the other accounting commands
//	Fields.Order    "P,-t"             --sort
//
// The first three return a Layout, which writes the lines.
//
// Control characters in a value are replaced, since a job's name could otherwise send escape sequences to another user's
// terminal. Literal text in a format comes from the reader, and is kept.
package format

import (
	"bufio"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/sluice-hpc/sluice/internal/base/printable"
)

// MaxWidth is the widest column; a larger width is taken as this one.
const MaxWidth = 1 << 16

// Field is one thing that can be shown of a T. Whatever it needs besides the record, such as the format of times,
// should be reachable from T, so that a table can be built before the options are read.
type Field[T any] struct {
	// Name selects the field in -O and --format, in any case. It may be empty.
	Name    string
	Aliases []string
	// Letter selects the field in -o and --sort. It may be zero.
	Letter byte
	// Header heads the column, if Name does not.
	Header string
	// Width is the default in a Table. A negative one justifies to the left.
	Width int
	Text  func(T) string
	// Number or Compare, if set, sorts the records. Otherwise they sort by Text.
	Number  func(T) int64
	Compare func(a, b T) int
	// Spills reports whether a value justified to the right overflows its column and is not cut. It may be nil.
	Spills func(T) bool
	// TitleSpills is the same for the header.
	TitleSpills bool
}

// Fields is the table of a record's fields.
type Fields[T any] []Field[T]

// Named returns the field with that name or alias, or nil.
func (fields Fields[T]) Named(name string) *Field[T] {
	same := func(other string) bool { return name != "" && strings.EqualFold(name, other) }
	return fields.first(func(f *Field[T]) bool { return same(f.Name) || slices.ContainsFunc(f.Aliases, same) })
}

// Lettered returns the field with that letter, or nil.
func (fields Fields[T]) Lettered(letter byte) *Field[T] {
	return fields.first(func(f *Field[T]) bool { return letter != 0 && f.Letter == letter })
}

// Abbreviated is Named, or else the first field whose name begins with name.
func (fields Fields[T]) Abbreviated(name string) *Field[T] {
	if field := fields.Named(name); field != nil || name == "" {
		return field
	}
	return fields.first(func(f *Field[T]) bool {
		return len(name) < len(f.Name) && strings.EqualFold(name, f.Name[:len(name)])
	})
}

func (fields Fields[T]) first(match func(*Field[T]) bool) *Field[T] {
	for i := range fields {
		if match(&fields[i]) {
			return &fields[i]
		}
	}
	return nil
}

// Names lists the fields that have a name.
func (fields Fields[T]) Names() []string {
	var names []string
	for i := range fields {
		if name := fields[i].Name; name != "" {
			names = append(names, name)
		}
	}
	return names
}

// Column is a field's place in a line.
type Column[T any] struct {
	*Field[T]
	// Size is the width to pad or cut to. Zero means the value as it is.
	Size  int
	Right bool
	// Fit asks Layout.Fit to choose the size.
	Fit bool
	// Suffix is the literal text that follows.
	Suffix string
}

// Title is the text that heads the field's column.
func (f *Field[T]) Title() string {
	if f.Header != "" {
		return f.Header
	}
	return f.Name
}

// Layout is a parsed format. Errors in writing stay in the bufio.Writer.
type Layout[T any] struct {
	Prefix  string
	Columns []Column[T]
	// ruled marks a Table with fixed widths: dashes under the header, and a + on a value that is cut.
	ruled bool
}

// Header writes the line of titles.
func (l *Layout[T]) Header(w *bufio.Writer) {
	l.line(w, false, func(c *Column[T]) (string, int) {
		if c.Right && c.TitleSpills {
			return c.Title(), max(c.Size, len(c.Title()))
		}
		return c.Title(), c.Size
	})
	if l.ruled {
		l.line(w, false, func(c *Column[T]) (string, int) { return strings.Repeat("-", c.Size), c.Size })
	}
}

// Row writes one record.
func (l *Layout[T]) Row(w *bufio.Writer, record T) {
	l.line(w, l.ruled, func(c *Column[T]) (string, int) {
		text := c.Text(record)
		if c.Right && len(text) > c.Size && c.Spills != nil && c.Spills(record) {
			return text, 0
		}
		return text, c.Size
	})
}

// Write writes the header, if asked, and the records.
func (l *Layout[T]) Write(w *bufio.Writer, records []T, header bool) {
	if header {
		l.Header(w)
	}
	for _, record := range records {
		l.Row(w, record)
	}
}

// Fit sets the width of each column that was written as %#x: that of its title or its longest value.
// A number, as in %#9x, is the least width.
func (l *Layout[T]) Fit(records []T) {
	for i := range l.Columns {
		if c := &l.Columns[i]; c.Fit {
			c.Size = max(c.Size, len(c.Title()))
			for _, record := range records {
				c.Size = max(c.Size, utf8.RuneCountInString(c.Text(record)))
			}
		}
	}
}

// Shows reports whether the layout has the field with that name.
func (l *Layout[T]) Shows(name string) bool {
	return slices.ContainsFunc(l.Columns, func(c Column[T]) bool { return c.Name == name })
}

// line writes one line. cell gives each column's text and width; with markCuts, a value that is cut ends in +.
func (l *Layout[T]) line(w *bufio.Writer, markCuts bool, cell func(*Column[T]) (text string, size int)) {
	if w.Available() < 512 {
		_ = w.Flush() // makes space to build the line in w's own buffer; w keeps any error
	}
	out := append(w.AvailableBuffer(), l.Prefix...)
	for i := range l.Columns {
		c := &l.Columns[i]
		text, size := cell(c)
		out = appendCell(out, text, size, c.Right, markCuts)
		out = append(out, c.Suffix...)
	}
	_, _ = w.Write(append(out, '\n'))
}

func appendCell(out []byte, text string, size int, right, markCuts bool) []byte {
	length := len(text)
	if !isPlain(text) {
		text = printable.Text(text)
		length = utf8.RuneCountInString(text)
	}
	switch {
	case size == 0:
		return append(out, text...)
	case length > size && markCuts:
		return append(append(out, head(text, size-1)...), '+')
	case length > size:
		return append(out, head(text, size)...)
	case right:
		return append(appendBlanks(out, size-length), text...)
	}
	return appendBlanks(append(out, text...), size-length)
}

// isPlain reports whether text is all printable ASCII.
func isPlain(text string) bool {
	for i := range len(text) {
		if text[i] < ' ' || text[i] > '~' {
			return false
		}
	}
	return true
}

// head returns the first n characters.
func head(text string, n int) string {
	for i := range text {
		if n == 0 {
			return text[:i]
		}
		n--
	}
	return text
}

func appendBlanks(out []byte, n int) []byte {
	const blanks = "                                "
	for ; n > len(blanks); n -= len(blanks) {
		out = append(out, blanks...)
	}
	return append(out, blanks[:n]...)
}

// Sized returns a field for Fields.Table, with its default width. A negative width justifies it to the left.
func Sized[T any](name string, width int, text func(T) string) Field[T] {
	return Field[T]{Name: name, Width: width, Text: text}
}

// Headed is Sized for a field whose header is not its name.
func Headed[T any](name, header string, width int, text func(T) string) Field[T] {
	return Field[T]{Name: name, Header: header, Width: width, Text: text}
}
