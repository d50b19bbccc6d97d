package whyview

import (
	"io"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
)

// Writer writes explanations, with a blank line between them.
type Writer struct {
	to    io.Writer
	clock Clock
	begun bool
}

// NewWriter returns a Writer that counts durations from now.
func NewWriter(to io.Writer, now time.Time, times units.TimeFormat) *Writer {
	return &Writer{to: to, clock: Clock{now.Unix(), times}}
}

// Omitted says how many parts of a heterogeneous job were not explained.
func (w *Writer) Omitted(id uint32, parts uint64) {
	format.Linef(w.to, "Not shown: %s of job %d.", format.Counted(parts, "other part"), id)
}

// Begin sets what follows apart from any explanation before it.
func (w *Writer) Begin() {
	if w.begun {
		format.Linef(w.to, "")
	}
	w.begun = true
}

// Explain says why one job waits, or else where it runs or how it ended.
func (w *Writer) Explain(e *api.Explanation) {
	w.Begin()
	worded := Word(e, w.clock)
	format.Linef(w.to, "%s", worded.Headline)
	for _, fact := range worded.Facts {
		format.Linef(w.to, "  %-9s %s", fact.Label+":", fact.Text)
	}
	if len(worded.Remedies) > 0 {
		format.Linef(w.to, "Any one of these would start it now:")
	}
	width := 0
	for _, r := range worded.Remedies {
		width = max(width, len(r.Option))
	}
	for _, r := range worded.Remedies {
		format.Linef(w.to, "  %-*s  %s", width, r.Option, r.Command)
	}
}
