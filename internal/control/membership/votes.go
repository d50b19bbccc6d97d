package membership

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/control/journal"
	"github.com/sluice-hpc/sluice/internal/core/admit"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/net/auth"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// PeerPatience is how long a controller that is up may take to show it.
const PeerPatience = 5 * time.Second

func (r *Registry) voters() (names []string) {
	for _, m := range r.replica.Journal().Members() {
		if !m.Learner {
			names = append(names, m.Name)
		}
	}
	return names
}

// Votes reports whether this controller knows that it counts toward the majority.
func (r *Registry) Votes() bool { return slices.Contains(r.voters(), r.replica.Name()) }

// Enlist adds a controller to the log's members: first to catch up, and then to vote.
func (r *Registry) Enlist(name string, req *hostpb.EnlistRequest) (*hostpb.EnlistResponse, error) {
	r.editing.Lock()
	defer r.editing.Unlock()
	var m *api.Member
	response := &hostpb.EnlistResponse{}
	r.replica.Read(func(s *state.State) { m, response.Index = s.Member(name), s.Index() })
	if m == nil {
		return nil, fault.New(auth.Revoked)
	}
	if !req.Vote && slices.Contains(r.voters(), m.Name) {
		return response, nil
	}
	if err := r.replica.Journal().Add(journal.Member{Name: m.Name, Address: m.Address, Learner: !req.Vote}); err != nil {
		return nil, fmt.Errorf("adding %s: %w", m.Name, err)
	}
	return response, nil
}

// Revoke puts a host out of the site, and a controller out of the log too.
func (r *Registry) Revoke(ctx context.Context, by admit.Actor, name string) error {
	r.editing.Lock()
	defer r.editing.Unlock()
	if slices.ContainsFunc(r.replica.Journal().Members(), func(m journal.Member) bool { return m.Name == name }) {
		if err := r.dismiss(ctx, name); err != nil {
			return err
		}
	}
	if err := r.candidate.ChangeSiteFor(ctx, by, &storepb.SiteChange{Revoke: []string{name}}); err != nil {
		return err
	}
	if l, err := r.candidate.Leader(); err == nil {
		l.Abandon(name) // it can never answer again, so there is no need to wait for its timeout
	}
	return nil
}

// dismiss takes a controller out of the log's members, if those that stay can go on without it.
func (r *Registry) dismiss(ctx context.Context, name string) error {
	staying := slices.DeleteFunc(r.voters(), func(voter string) bool { return voter == name })
	self, present := r.replica.Name(), 0
	// A new leader has yet to hear from the others.
	ctx, cancel := context.WithTimeout(ctx, PeerPatience)
	defer cancel()
	err := r.replica.Await(ctx, func(*state.State) bool {
		present = 0
		for _, voter := range staying {
			if voter == self || r.candidate.Connected(voter) {
				present++
			}
		}
		return len(staying) == 0 || 2*present > len(staying)
	})
	if err != nil || len(staying) == 0 {
		return fault.Hintf(fault.Disabled,
			"without %s, %d of %d controllers would be up, which is no majority; add one, or revoke one that is down, first",
			name, present, len(staying))
	}
	if name != self {
		return r.replica.Journal().Remove(name)
	}
	if err := r.replica.Journal().Abdicate(); err != nil {
		return err
	}
	return journal.ErrNotLeader // so that the caller asks the next leader
}

// Status lists the members, with their links and votes.
func (r *Registry) Status() *api.SiteStatus {
	status, voters := &api.SiteStatus{Leader: r.replica.Name()}, r.voters()
	r.replica.Read(func(s *state.State) {
		for _, m := range s.Site().Members {
			status.Members = append(status.Members, &api.MemberStatus{
				Member:    &api.Member{Name: m.Name, Address: m.Address, Roles: m.Roles, Key: m.Key},
				Connected: r.candidate.Connected(m.Name), Votes: slices.Contains(voters, m.Name),
				Nodes: uint32(len(s.NodesOf(m.Name))),
			})
		}
	})
	return status
}
