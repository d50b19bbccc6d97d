// Package scontrolview holds the records that `scontrol show` prints: lines of Key=Value pairs, in Slurm's order and
// with its spacing, since scripts parse them. Each kind of record has a file.
package scontrolview

import (
	"bytes"
	"fmt"
	"io"

	"github.com/sluice-hpc/sluice/internal/base/printable"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
)

// Record is the lines that describe one job, step, node, partition or reservation. Each ends with a newline.
type Record []byte

// usualSize holds a job's record.
const usualSize = 1280

func (r *Record) add(line string, args ...any) {
	if *r == nil {
		*r = make(Record, 0, usualSize)
	}
	*r = append(printable.Tail(fmt.Appendf(*r, line, args...), len(*r)), '\n')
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
	if oneLine {
		r.join(w, " ", "\n")
	} else {
		r.join(w, "\n   ", "\n\n")
	}
}

func (r Record) join(w io.Writer, between, end string) {
	for rest := []byte(r); len(rest) > 0; {
		var line []byte
		line, rest, _ = bytes.Cut(rest, []byte("\n"))
		_, _ = w.Write(line) // the command reports a failure when it ends
		_, _ = io.WriteString(w, format.Either(len(rest) > 0, between, end))
	}
}
