package state

import (
	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/account"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/logpb"
)

// actor is who gave a command.
type actor struct {
	*api.Owner
	role logpb.Role
}

func (a actor) operator() bool { return a.role >= logpb.Role_ROLE_OPERATOR }

func (a actor) mayChange(j *api.Job) bool { return a.operator() || a.GetUid() == j.Owner.Uid }

// coordinates reports whether the actor coordinates j's account, and so may cancel, hold and requeue it.
func (s *State) coordinates(a actor, j *api.Job) bool {
	return s.book.Directory().Coordinates(a.GetUser(), j.Queueing.Account)
}

func (a actor) level() account.Level {
	switch a.role {
	case logpb.Role_ROLE_ADMIN:
		return account.Admin
	case logpb.Role_ROLE_OPERATOR:
		return account.Operator
	}
	return account.None
}
