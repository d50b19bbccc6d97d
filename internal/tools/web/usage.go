package web

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/client/fetch"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// usageEntry is the cluster, an account or a user in an account, with the seconds that its jobs held.
type usageEntry struct {
	Name  string        `json:"name"`
	CPU   int64         `json:"cpu"`
	GPU   int64         `json:"gpu"`
	Parts []*usageEntry `json:"parts"`
}

func (s *usageEntry) add(tres string, seconds int64) {
	if tres == job.TresCPU {
		s.CPU += seconds
	} else {
		s.GPU += seconds
	}
}

// part returns the child with a name, adding it if need be. Totals arrive sorted, so only the last can match.
func (s *usageEntry) part(name string) *usageEntry {
	if len(s.Parts) == 0 || s.Parts[len(s.Parts)-1].Name != name {
		s.Parts = append(s.Parts, &usageEntry{Name: name})
	}
	return s.Parts[len(s.Parts)-1]
}

func (s *usageEntry) rank() {
	slices.SortStableFunc(s.Parts, func(a, b *usageEntry) int { return cmp.Compare(b.CPU, a.CPU) })
	for _, part := range s.Parts {
		part.rank()
	}
}

func (p *pages) usage(r *http.Request) (*usageEntry, error) {
	window, err := number(r, "window", 7*day, 1, maxWindow)
	if err != nil {
		return nil, err
	}
	now := time.Now().Unix()
	// The history rounds End down to the hour, so an hour is added to include the present one.
	used, err := fetch.History(p.cluster).GetUsage(r.Context(),
		&api.GetUsageRequest{Start: now - window, End: now + hour, Tres: []string{job.TresCPU, job.TresGPU}})
	if err != nil {
		return nil, err
	}
	all := &usageEntry{Parts: []*usageEntry{}}
	for _, total := range used.Supplies {
		all.add(total.Tres, total.AllocatedSeconds)
	}
	for _, total := range used.Totals {
		account := all.part(total.Account)
		account.add(total.Tres, total.Seconds)
		account.part(total.User).add(total.Tres, total.Seconds)
	}
	all.rank()
	return all, nil
}
