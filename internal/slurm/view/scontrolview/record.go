// Package scontrolview holds the records that `scontrol show` prints: lines of Key=Value pairs, in Slurm's order and
// with its spacing, since scripts parse them. Each kind of record has a file.
package scontrolview

import (
	"fmt"
	"io"

	"github.com/sluice-hpc/sluice/internal/base/printable"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
)

// Record is the lines that describe one job, step, node, partition or reservation.
type Record []string

func (r *Record) add(line string, args ...any) {
	*r = append(*r, printable.Text(fmt.Sprintf(line, args...)))
}

// addIf adds KEY=value, unless value is empty.
func (r *Record) addIf(key, value string) {
	if value != "" {
		r.add("%s=%s", key, value)
	}
}

// pair is " KEY=value" for the end of a line, or nothing if value is empty.
func pair(key, value string) string { return format.Either(value == "", "", " "+key+"="+value) }

// Write writes the record with a blank line after it or, for --oneliner, on one line.
func (r Record) Write(w io.Writer, oneLine bool) {
	between, end := "\n   ", "\n\n"
	if oneLine {
		between, end = " ", "\n"
	}
	for i, line := range r {
		_, _ = io.WriteString(w, line) // the command reports a failure when it ends
		_, _ = io.WriteString(w, format.Either(i+1 < len(r), between, end))
	}
}
