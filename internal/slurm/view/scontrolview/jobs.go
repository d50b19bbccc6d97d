package scontrolview

import (
	"bytes"
	"io"
	"runtime"
	"slices"
	"sync"

	"github.com/sluice-hpc/sluice/internal/slurm/view"
)

const (
	// jobsPerPiece is about a millisecond's work.
	jobsPerPiece = 128
	// maxWorkers keeps one command from taking all of a login node.
	maxWorkers = 4
)

// WriteJobs writes the record of each job. To word one costs ten times what it took to fetch, so several processors share that.
func WriteJobs(w io.Writer, jobs []view.Job, details, oneLine bool) {
	texts := make([]bytes.Buffer, min(maxWorkers, runtime.GOMAXPROCS(0)))
	for round := range slices.Chunk(jobs, jobsPerPiece*len(texts)) {
		var workers sync.WaitGroup
		for i, piece := range slices.Collect(slices.Chunk(round, jobsPerPiece)) {
			workers.Go(func() {
				for _, j := range piece {
					Job(j, details).Write(&texts[i], oneLine)
				}
			})
		}
		workers.Wait()
		for i := range texts {
			_, _ = texts[i].WriteTo(w) // as for any output, the command reports a failure when it ends
		}
	}
}
