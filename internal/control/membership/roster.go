package membership

import (
	"context"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/internal/control/leader"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/net/auth"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// Roster returns what every host must know, as this controller has it.
func (r *Registry) Roster() (roster *hostpb.Roster) {
	r.replica.Read(func(s *state.State) {
		roster = &hostpb.Roster{Epoch: s.Epoch(), Version: s.Site().GetVersion(), Revoked: s.Site().GetRevoked()}
		roster.Authorities = auth.Certificates(s.Site().GetAuthority())
		for _, m := range s.Site().GetMembers() {
			if auth.Roles(m.Roles).Has(auth.Controller) {
				roster.Controllers = append(roster.Controllers, m)
			}
		}
		if r.leads() {
			roster.Term = r.replica.Journal().Term()
		}
	})
	return roster
}

// Rosters holds the latest roster, so that thousands of hosts can wait for the next without being woken by every commit.
type Rosters struct {
	mu      sync.Mutex
	roster  *hostpb.Roster
	changed chan struct{}
}

// Latest returns the roster, and a channel that is closed when there is another.
func (b *Rosters) Latest() (*hostpb.Roster, <-chan struct{}) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.roster, b.changed
}

// post leaves the hosts alone if only the version differs, as it does whenever one of them joins.
func (b *Rosters) post(roster *hostpb.Roster) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if old := b.roster; old != nil {
		same := &hostpb.Roster{
			Epoch: old.Epoch, Version: roster.Version, Controllers: old.Controllers, Revoked: old.Revoked, Term: old.Term,
			Authorities: old.Authorities,
		}
		if proto.Equal(roster, same) {
			return
		}
		close(b.changed)
	}
	b.roster, b.changed = roster, make(chan struct{})
}

// watchRoster posts each roster, and tells the caller of it, until ctx ends.
func (r *Registry) watchRoster(ctx context.Context, b *Rosters, tell func(*hostpb.Roster)) {
	var site *storepb.SiteRecord
	var lead *leader.Leader
	for {
		err := r.replica.Await(ctx, func(s *state.State) bool {
			current, _ := r.candidate.Leader() // nil on a follower
			same := s.Site() == site && current == lead
			site, lead = s.Site(), current
			return !same
		})
		if err != nil {
			return
		}
		roster := r.Roster()
		tell(roster)
		b.post(roster)
	}
}

// Publish starts with the present roster. Until ctx ends, it posts each new one and calls tell with it.
func (r *Registry) Publish(ctx context.Context, tell func(*hostpb.Roster)) *Rosters {
	b := &Rosters{}
	b.post(r.Roster())
	go r.watchRoster(ctx, b, tell)
	return b
}
