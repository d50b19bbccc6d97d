package options

import (
	"bytes"

	"github.com/sluice-hpc/sluice/internal/base/fault"
)

// HasDirectives reports whether sbatch would take options from a script.
func HasDirectives(script []byte) bool {
	for line := range bytes.Lines(script) {
		for _, mark := range [...]string{directiveMark, pbsMark, bsubMark} {
			if bytes.HasPrefix(line, []byte(mark)) {
				return true
			}
		}
		if line = bytes.TrimSpace(line); len(line) > 0 && line[0] != '#' {
			break
		}
	}
	return false
}

// ReadAll is ReadCommand, ReadScript and Finish for a server, which has no terminal to print on in between.
// An error is a *fault.Error, with the advice among its hints.
func (r *Request) ReadAll(script string) error {
	err := r.ReadCommand()
	if err == nil {
		err = r.ReadScript("the script", script)
	}
	if err == nil {
		err = r.Finish()
	}
	if err == nil {
		return nil
	}
	refusal := fault.From(err)
	refusal.Hints = append(refusal.Hints, r.Advice()...)
	return refusal
}
