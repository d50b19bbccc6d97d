package web

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/reservation"
)

// maxOccurrences is how many of one reservation a page shows.
const maxOccurrences = 200

// A band is one occurrence of a reservation. End is 0 if it has none.
type band struct {
	Name        string `json:"name"`
	Nodes       string `json:"nodes"`
	Start       int64  `json:"start"`
	End         int64  `json:"end"`
	Maintenance bool   `json:"maintenance"`
	// For lists the users, accounts, groups and QOS that it admits or shuts out.
	For string `json:"for"`
}

// bands returns the present or next occurrence of each reservation, and any others that begin before a time, in order of start.
func bands(list []*api.Reservation, now, until int64) []band {
	all := []band{}
	for _, r := range reservation.AllAsOf(list, now) {
		b := band{
			Name: r.Name, Nodes: r.Nodes, Maintenance: r.Maintenance,
			For: strings.Join(slices.Concat(r.Users, r.Accounts, r.Groups, r.Qos), ", "),
		}
		for n, after := 0, now; n < maxOccurrences; n++ {
			start, end := reservation.Occurrence(r, after)
			if end <= after || n > 0 && start >= until {
				break
			}
			if b.Start, b.End, after = start, end, end; r.End <= 0 {
				b.End = 0
			}
			all = append(all, b)
		}
	}
	slices.SortStableFunc(all, func(a, b band) int { return cmp.Compare(a.Start, b.Start) })
	return all
}

// reservations serves the timeline.
func (p *pages) reservations(r *http.Request) ([]band, error) {
	window, err := number(r, "window", day, 1, maxWindow)
	if err != nil {
		return nil, err
	}
	cluster, err := p.cluster.Sluice().GetCluster(r.Context(), &api.GetClusterRequest{})
	now := time.Now().Unix()
	return slices.DeleteFunc(bands(cluster.GetReservations(), now, now+window), func(b band) bool {
		return b.Start >= now+window
	}), err
}
