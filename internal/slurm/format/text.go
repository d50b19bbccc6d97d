package format

import (
	"strings"

	"github.com/sluice-hpc/sluice/internal/base/printable"
)

// Printable replaces control characters other than tabs, so that one user's
// text cannot steer another's terminal.
func Printable(text string) string { return printable.Text(text) }

// SplitList splits a comma-separated value, leaving out empty items.
func SplitList(value string) []string {
	return strings.FieldsFunc(value, func(r rune) bool { return r == ',' })
}
