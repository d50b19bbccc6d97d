package format

import (
	"fmt"
	"io"
	"strings"

	"github.com/sluice-hpc/sluice/internal/base/printable"
)

// SplitList splits a comma-separated value, leaving out empty items.
func SplitList(value string) []string {
	return strings.FieldsFunc(value, func(r rune) bool { return r == ',' })
}

// Linef writes a formatted line, made printable.
func Linef(w io.Writer, pattern string, args ...any) {
	fmt.Fprintln(w, printable.Text(fmt.Sprintf(pattern, args...)))
}

// Counted writes a number with a noun that takes an s in the plural: "1 node", "2 nodes".
func Counted[N Integer](n N, noun string) string {
	return Int(n) + " " + noun + Either(n == 1, "", "s")
}
