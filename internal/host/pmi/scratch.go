package pmi

import "os"

// scratchName starts the name of a step's scratch folder, from which ranks map their shared segments.
const scratchName = "sluice-mpi."

// removeScratch also removes the files that ranks asked to have removed. What cannot be removed is the user's to keep.
func removeScratch(dir string, leftovers []string) {
	for _, path := range leftovers {
		_ = os.Remove(path)
	}
	_ = os.RemoveAll(dir)
}
