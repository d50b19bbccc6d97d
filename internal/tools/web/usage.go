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

// spender is the cluster, an account or a user in an account, with the seconds that its jobs held.
type spender struct {
	Name  string     `json:"name"`
	CPU   int64      `json:"cpu"`
	GPU   int64      `json:"gpu"`
	Parts []*spender `json:"parts"`
}

func (s *spender) add(tres string, seconds int64) {
	if tres == job.TresCPU {
		s.CPU += seconds
	} else {
		s.GPU += seconds
	}
}

// part relies on the totals' order, which keeps each name together.
func (s *spender) part(name string) *spender {
	if len(s.Parts) == 0 || s.Parts[len(s.Parts)-1].Name != name {
		s.Parts = append(s.Parts, &spender{Name: name})
	}
	return s.Parts[len(s.Parts)-1]
}

func (s *spender) rank() {
	slices.SortStableFunc(s.Parts, func(a, b *spender) int { return cmp.Compare(b.CPU, a.CPU) })
	for _, part := range s.Parts {
		part.rank()
	}
}

func (p *pages) usage(r *http.Request) (*spender, error) {
	window, err := number(r, "window", 7*day, 1, maxWindow)
	if err != nil {
		return nil, err
	}
	now := time.Now().Unix()
	// The end is rounded down to the hour, and this hour counts.
	used, err := fetch.History(p.cluster).GetUsage(r.Context(), &api.GetUsageRequest{Start: now - window, End: now + hour, Tres: []string{job.TresCPU, job.TresGPU}})
	if err != nil {
		return nil, err
	}
	all := &spender{Parts: []*spender{}}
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
