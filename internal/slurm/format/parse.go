package format

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/internal/base/fault"
)

// longWidth is the width of a field in -O that names none.
const longWidth = 20

// Letters parses a format such as "%.18i %9P", as -o takes it. It also returns the
// letters that it does not know, which the layout prints as they were typed.
// "%all" stands for every letter, between bars.
func (fields Fields[T]) Letters(format string) (layout *Layout[T], unknown []string) {
	if format == "%all" {
		return fields.allLetters(), nil
	}
	tokens := strings.Split(format, "%")
	layout = &Layout[T]{Prefix: tokens[0]}
	for _, token := range tokens[1:] {
		if token == "" {
			continue // as in Slurm, a doubled sign is a single one
		}
		column, rest := sized[T](token)
		if rest != "" {
			column.Field = fields.Lettered(rest[0])
		}
		if column.Field == nil {
			unknown = append(unknown, head(rest, 1))
			*layout.tail() += "%" + token
			continue
		}
		column.Suffix = rest[1:]
		layout.Columns = append(layout.Columns, column)
	}
	return layout, unknown
}

// allLetters is the layout of "%all": every field that has a letter, lower case first, with bars between them.
func (fields Fields[T]) allLetters() *Layout[T] {
	layout := &Layout[T]{}
	for _, letter := range []byte("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ") {
		if field := fields.Lettered(letter); field != nil {
			layout.Columns = append(layout.Columns, Column[T]{Field: field, Suffix: "|"})
		}
	}
	*layout.tail() = ""
	return layout
}

// tail points to the literal text at the end of the line.
func (l *Layout[T]) tail() *string {
	if len(l.Columns) == 0 {
		return &l.Prefix
	}
	return &l.Columns[len(l.Columns)-1].Suffix
}

// sized reads the "[.][#][width]" that begins text. A dot justifies to the right, and # asks for Fit.
func sized[T any](text string) (column Column[T], rest string) {
	rest, column.Right = strings.CutPrefix(text, ".")
	rest, column.Fit = strings.CutPrefix(rest, "#")
	column.Size, rest = number(rest)
	return column, rest
}

// number reads the digits that begin text, as a width.
func number(text string) (n int, rest string) {
	for ; text != "" && '0' <= text[0] && text[0] <= '9'; text = text[1:] {
		n = min(n*10+int(text[0]-'0'), MaxWidth)
	}
	return n, text
}

// Long parses a format such as "jobid:8,name:.6|,state", as -O takes it. It also
// returns the names that it does not know, which the layout leaves out.
func (fields Fields[T]) Long(format string) (layout *Layout[T], unknown []string) {
	if strings.EqualFold(format, "all") {
		return fields.allLetters(), nil
	}
	layout = &Layout[T]{}
	for _, item := range SplitList(format) {
		name, size, hasSize := strings.Cut(item, ":")
		column := Column[T]{Size: longWidth}
		if hasSize {
			var suffix string
			column, suffix = sized[T](size)
			if column.Fit { // here # is a suffix like any other
				column, suffix = Column[T]{}, strings.TrimPrefix(size, ".")
			}
			column.Suffix = suffix
		}
		column.Field = fields.Named(name)
		if column.Field == nil {
			unknown = append(unknown, name)
			*layout.tail() += column.Suffix
			continue
		}
		layout.Columns = append(layout.Columns, column)
	}
	return layout, unknown
}

// Style says how a Table separates its columns. The zero value has fixed widths.
type Style struct {
	// Parsable is -p or -P: values as they are, with the delimiter between them.
	Parsable bool
	// Trailing is -p: the delimiter also ends each line.
	Trailing bool
	// Delimiter is "|" if empty.
	Delimiter string
}

// Table parses a format such as "jobid%-14,state", as sacct's --format takes it.
// Names may be abbreviated, and "all" stands for every field. The error is a
// *fault.Error in sacct's words.
func (fields Fields[T]) Table(format string, style Style) (*Layout[T], error) {
	layout := &Layout[T]{ruled: !style.Parsable}
	for _, item := range SplitList(format) {
		name, width, _ := strings.Cut(strings.TrimSpace(item), "%")
		names := []string{name}
		if strings.EqualFold(name, "all") {
			names = fields.Names()
		}
		for _, name := range names {
			field := fields.Abbreviated(name)
			if field == nil {
				return nil, fault.Unknown(fault.Kind(fmt.Sprintf("Invalid field requested: \"%s\"", name)), "field", name,
					fields.Names())
			}
			layout.Columns = append(layout.Columns, tableColumn(field, width, style))
		}
	}
	if style.Parsable && !style.Trailing {
		*layout.tail() = ""
	}
	return layout, nil
}

func tableColumn[T any](field *Field[T], width string, style Style) Column[T] {
	if style.Parsable {
		return Column[T]{Field: field, Suffix: cmp.Or(style.Delimiter, "|")}
	}
	width, left := strings.CutPrefix(width, "-")
	size, _ := number(width)
	if size == 0 {
		size, left = max(field.Width, -field.Width), field.Width < 0
	}
	return Column[T]{Field: field, Size: cmp.Or(size, len(field.Title())), Right: !left, Suffix: " "}
}

// Key is one key of an Order.
type Key[T any] struct {
	*Field[T]
	Descending bool
}

// Order is a parsed --sort.
type Order[T any] []Key[T]

// Order parses keys such as "P,-t,+submittime": letters or names, each with an
// optional sign. It also returns the keys that it does not know.
func (fields Fields[T]) Order(keys string) (order Order[T], unknown []string) {
	for _, item := range SplitList(keys) {
		if field := fields.Named(strings.TrimLeft(item, "+-")); field != nil {
			order = append(order, Key[T]{field, item[0] == '-'})
			continue
		}
		for i := range len(item) { // letters need no commas between them
			if field := fields.Lettered(item[i]); field != nil {
				order = append(order, Key[T]{field, i > 0 && item[i-1] == '-'})
			} else if item[i] != '+' && item[i] != '-' {
				unknown = append(unknown, item[i:i+1])
			}
		}
	}
	return order, unknown
}

// Compare orders two records by the first key in which they differ.
func (o Order[T]) Compare(a, b T) int {
	for _, key := range o {
		var c int
		switch {
		case key.Number != nil:
			c = cmp.Compare(key.Number(a), key.Number(b))
		case key.Compare != nil:
			c = key.Compare(a, b)
		default:
			c = strings.Compare(key.Text(a), key.Text(b))
		}
		if key.Descending {
			c = -c
		}
		if c != 0 {
			return c
		}
	}
	return 0
}

// Sort puts records in order. Equal ones keep their places.
func (o Order[T]) Sort(records []T) {
	// slices.SortStableFunc takes n log² n, which shows on a long queue. Breaking ties by position is as stable.
	type placed struct {
		record T
		place  int
	}
	if slices.IsSortedFunc(records, o.Compare) {
		return
	}
	all := make([]placed, len(records))
	for i, record := range records {
		all[i] = placed{record, i}
	}
	slices.SortFunc(all, func(a, b placed) int { return cmp.Or(o.Compare(a.record, b.record), a.place-b.place) })
	for i := range all {
		records[i] = all[i].record
	}
}
