package scontrolview

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/view"
)

// License is a kind of license and its use. The JSON keys are Slurm's.
type License struct {
	Free     uint64
	Name     string `json:"LicenseName"`
	Remote   bool
	Reserved uint64
	Total    uint64
	Used     uint64
}

// Licenses lists the cluster's licenses by name.
func Licenses(c *api.Cluster, now int64) (all []License) {
	for _, configured := range c.Config.Licenses {
		l := License{Name: configured.Name, Total: configured.Count, Used: countOf(c.LicensesUsed, configured.Name)}
		l.Free = l.Total - min(l.Used, l.Total)
		for _, r := range c.Reservations {
			if view.ReservationState(r, now) == "ACTIVE" {
				l.Reserved += countOf(r.Licenses, l.Name)
			}
		}
		all = append(all, l)
	}
	slices.SortFunc(all, func(a, b License) int { return strings.Compare(a.Name, b.Name) })
	return all
}

// Write writes the license's record, on two lines or one.
func (l License) Write(w io.Writer, oneLine bool) {
	fmt.Fprintf(w, "LicenseName=%s%sTotal=%d Used=%d Free=%d Reserved=%d Remote=no\n",
		l.Name, format.Either(oneLine, " ", "\n    "), l.Total, l.Used, l.Free, l.Reserved)
}

func countOf(counts []*api.Count, name string) (n uint64) {
	for _, c := range counts {
		if c.Name == name {
			n += c.Count
		}
	}
	return n
}
