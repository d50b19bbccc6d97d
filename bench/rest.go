package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// hasSlurmrestd reports whether the Slurm to compare with has a slurmrestd. Debian's own has no version that Sluice serves.
func hasSlurmrestd() bool {
	prefix := os.Getenv("REFERENCE_SLURM_PREFIX")
	_, err := os.Stat(filepath.Join(prefix, "sbin/slurmrestd"))
	return prefix != "" && err == nil
}

// restListing times curl as it fetches the whole queue. Sluice answers over TLS, and slurmrestd in the clear.
func restListing(s *system) float64 {
	url, args := s.restd()
	args = append(args, "-sS", "--fail", url+"/slurm/v0.0.45/jobs/",
		"-H", "X-SLURM-USER-TOKEN: "+strings.TrimPrefix(s.output("scontrol", "token"), "SLURM_JWT="))
	var listing struct{ Jobs []struct{} }
	s.check(json.Unmarshal([]byte(s.output("curl", args...)), &listing))
	if len(listing.Jobs) < queuedJobs {
		s.check(fmt.Errorf("the listing has %d jobs", len(listing.Jobs)))
	}
	return repeated(3, "curl", args...)(s)
}
