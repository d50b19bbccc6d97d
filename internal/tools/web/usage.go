package web

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/client/fetch"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/view/sreportview"
)

// usagePage is what jobs held between two times, which are whole hours as sreport's are.
type usagePage struct {
	From int64 `json:"from"`
	To   int64 `json:"to"`
	// Whole is the cluster. Its parts are the tree of accounts, each with the usage of all that is below it.
	Whole *usageEntry `json:"whole"`
	// Users has each user's total over all their accounts.
	Users []*usageEntry `json:"users"`
}

// usageEntry is an account or a user, with the seconds that their jobs held.
type usageEntry struct {
	Name  string        `json:"name"`
	User  bool          `json:"user"`
	CPU   int64         `json:"cpu"`
	GPU   int64         `json:"gpu"`
	Parts []*usageEntry `json:"parts"`
	index map[usageKey]*usageEntry
}

type usageKey struct {
	name string
	user bool
}

func (e *usageEntry) add(tres string, seconds int64) {
	if tres == job.TresCPU {
		e.CPU += seconds
	} else {
		e.GPU += seconds
	}
}

// part returns a child, which it adds if need be.
func (e *usageEntry) part(name string, user bool) *usageEntry {
	key := usageKey{name, user}
	if e.index == nil {
		e.index = map[usageKey]*usageEntry{}
	}
	if e.index[key] == nil {
		e.index[key] = &usageEntry{Name: name, User: user}
		e.Parts = append(e.Parts, e.index[key])
	}
	return e.index[key]
}

func (e *usageEntry) rank() {
	slices.SortFunc(e.Parts, func(a, b *usageEntry) int {
		return cmp.Or(cmp.Compare(b.CPU, a.CPU), strings.Compare(a.Name, b.Name))
	})
	for _, part := range e.Parts {
		part.rank()
	}
}

func (p *pages) usage(r *http.Request) (*usagePage, error) {
	window, err := number(r, "window", 7*day, 1, maxWindow)
	if err != nil {
		return nil, err
	}
	now := time.Now().Unix()
	page := &usagePage{From: (now - window) / hour * hour, To: now, Whole: &usageEntry{}}
	// The history rounds End down to the hour, so an hour is added to include the present one.
	used, err := fetch.History(p.cluster).GetUsage(r.Context(),
		&api.GetUsageRequest{Start: page.From, End: now + hour, Tres: []string{job.TresCPU, job.TresGPU}})
	if err != nil {
		return nil, err
	}
	accounts, err := fetch.Accounts(p.cluster).GetAccounts(r.Context(), &api.GetAccountsRequest{})
	if err != nil {
		return nil, err
	}
	for _, total := range used.Supplies {
		page.Whole.add(total.Tres, total.AllocatedSeconds)
	}
	pathOf, users := sreportview.AccountPaths(accounts.Book), &usageEntry{}
	for _, total := range used.Totals {
		entry := page.Whole
		for _, name := range pathOf(total.Account) {
			entry = entry.part(name, false)
			entry.add(total.Tres, total.Seconds)
		}
		entry.part(total.User, true).add(total.Tres, total.Seconds)
		users.part(total.User, true).add(total.Tres, total.Seconds)
	}
	page.Whole.rank()
	users.rank()
	page.Users = users.Parts
	return page, nil
}
