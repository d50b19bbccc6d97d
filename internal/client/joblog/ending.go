package joblog

import (
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/printable"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/client/fetch"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// Ending is the last lines that a run wrote.
type Ending struct {
	Path  string
	Lines []string
}

// EndingOf returns the end of a run's errors or, if it wrote none, of its output. It only adds to an explanation, so it has no
// lines if the log is someone else's, cannot be read, or is slow to come.
func EndingOf(ctx context.Context, cluster *client.Client, run *api.Job) Ending {
	const (
		lines    = 5
		patience = 3 * time.Second
	)
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	tried := []string{""}
	for _, stderr := range [...]bool{true, false} {
		path := job.LogPath(run, stderr)
		if slices.Contains(tried, path) || fetch.CheckOwner(run) != nil {
			continue
		}
		tried = append(tried, path)
		if found, _ := (&Reader{Cluster: cluster, Stderr: stderr}).lastLines(ctx, run, lines); len(found) > 0 {
			return Ending{path, found}
		}
	}
	return Ending{}
}

// Write writes the lines under a heading, as plain text. It writes nothing if there are none.
func (e Ending) Write(w io.Writer) {
	if len(e.Lines) > 0 {
		fmt.Fprintln(w, printable.Text("  The end of "+e.Path+":"))
	}
	for _, line := range e.Lines {
		fmt.Fprintln(w, printable.Text("    "+line))
	}
}
