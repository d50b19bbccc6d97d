package format

import (
	"bufio"
	"cmp"
	"io"
	"slices"
	"strings"
	"testing"
	"unicode"

	"pgregory.net/rapid"

	"github.com/sluice-hpc/sluice/internal/base/printable"
)

type record struct {
	id   int
	name string
}

var fields = Fields[record]{
	{
		Name: "JobID", Letter: 'i', Width: -6,
		Text: func(r record) string { return Int(r.id) }, Number: func(r record) int64 { return int64(r.id) },
	},
	{Name: "Name", Letter: 'j', Header: "NAME", Width: 5, Text: func(r record) string { return r.name }},
}

func render(layout *Layout[record], records ...record) string {
	var text strings.Builder
	w := bufio.NewWriter(&text)
	layout.Fit(records)
	layout.Write(w, records, true)
	_ = w.Flush()
	return text.String()
}

func TestLettersAndLong(t *testing.T) {
	for _, test := range []struct{ format, want, unknown string }{
		{"[%3j] [%.8j] %i;", "[NAM] [    NAME] JobID;\n[héa] [  héa?[m] 7;\n", ""},
		{"\x1e%%i%!x%", "\x1eJobID%!x\n\x1e7%!x\n", "!"},
		{"%.#i|%#j|", "JobID|NAME  |\n    7|héa?[m|\n", ""},
		{"%all", "JobID|NAME\n7|héa?[m\n", ""},
		{"jobid,bad,NAME:.7|,name:#,", "JobID                  NAME|NAME#\n7                    héa?[m|héa?[m#\n", "bad"},
	} {
		parse := fields.Long
		if strings.Contains(test.format, "%") {
			parse = fields.Letters
		}
		layout, unknown := parse(test.format)
		if got := render(layout, record{7, "héa\x1b[m"}); got != test.want || strings.Join(unknown, ",") != test.unknown {
			t.Errorf("%q gives %q and %q, want %q and %q", test.format, got, unknown, test.want, test.unknown)
		}
	}
}

func TestTable(t *testing.T) {
	for style, want := range map[Style]string{
		{}:                               "JobID   NAME NAM \n------ ----- --- \n7      abcd+ ab+ \n",
		{Parsable: true, Trailing: true}: "JobID|NAME|NAME|\n7|abcdef|abcdef|\n",
		{Parsable: true, Delimiter: ","}: "JobID,NAME,NAME\n7,abcdef,abcdef\n",
	} {
		layout, err := fields.Table("all,na%-3,", style)
		if err != nil {
			t.Fatal(err)
		}
		if got := render(layout, record{7, "abcdef"}); got != want {
			t.Errorf("%+v gives %q, want %q", style, got, want)
		}
	}
	if _, err := fields.Table("namex", Style{}); err == nil || err.Error() != `Invalid field requested: "namex"` {
		t.Errorf("an unknown field gives %v", err)
	}
}

func TestSortIsStable(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var got []record
		for i, id := range rapid.SliceOf(rapid.IntRange(0, 12)).Draw(t, "ids") {
			got = append(got, record{id, Int(i)})
		}
		want := slices.Clone(got)
		slices.SortStableFunc(want, func(a, b record) int { return cmp.Compare(b.id, a.id) })
		order, _ := fields.Order(rapid.SampledFrom([]string{"-i", "-jobid"}).Draw(t, "keys"))
		order.Sort(got)
		if !slices.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}

func FuzzFormats(f *testing.F) {
	f.Add("%.9j %#i", "a\x1b\xff")
	f.Add("name:.3|,jobid%-4", "\u009b")
	f.Fuzz(func(t *testing.T, format, name string) {
		format = printable.Text(format)
		letters, _ := fields.Letters(format)
		long, _ := fields.Long(format)
		order, _ := fields.Order(format)
		order.Sort([]record{{2, name}, {1, ""}})
		layouts := []*Layout[record]{letters, long}
		if table, err := fields.Table(format, Style{}); err == nil {
			layouts = append(layouts, table)
		}
		for _, layout := range layouts {
			got := render(layout, record{1, name})
			if strings.ContainsFunc(got, func(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' }) {
				t.Fatalf("a control character came through: %q", got)
			}
		}
	})
}

func BenchmarkRow(b *testing.B) {
	layout, _ := fields.Letters("%.18i %.9j %.8j %.8j %.2j %.10j %.6i %j")
	w := bufio.NewWriter(io.Discard)
	for b.Loop() {
		layout.Row(w, record{700001, "wrap"})
	}
}
