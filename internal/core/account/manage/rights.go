package manage

import (
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/core/account"
)

func (e *editor) denied(action string) error {
	return fault.Hintf(fault.AccessDenied, "user %s, whose level is %s, may not %s", e.user, LevelName(e.level), action)
}

// mayManage lets operators manage any association, and coordinators those below their account.
func (e *editor) mayManage(a *api.Association) error {
	if e.level > account.None || e.Coordinates(e.user, e.Parent(a).GetAccount()) {
		return nil
	}
	return e.denied(fmt.Sprintf("change %s; that takes an operator, or a coordinator above it", account.KeyOf(a)))
}

func (e *editor) mayUpdate(old, r Row) error {
	if from, to := old.User.GetLevel(), r.User.GetLevel(); from != to {
		if max(from, to) > e.level || e.alwaysAdministers(r.User.Name) {
			return e.denied(fmt.Sprintf("change the level of %s from %s to %s", r.User.Name, LevelName(from), LevelName(to)))
		}
	}
	sameTerms := proto.Equal(old.Association, r.Association) && proto.Equal(old.Account, r.Account)
	if e.level > account.None || sameTerms && r.User != nil && r.User.Name == e.user {
		return nil // anyone may choose their own default account and wckey
	}
	if err := e.mayManage(old.Association); err != nil {
		return err
	}
	if to := r.User.GetDefaultAccount(); to != old.User.GetDefaultAccount() && !e.Coordinates(e.user, to) {
		return e.denied("make " + to + " another user's default account")
	}
	if to := r.Account.Parent; to != old.Account.Parent && !e.Coordinates(e.user, to) {
		return e.denied("move an account below " + to)
	}
	return e.withinParent(old.Association, r.Association)
}

// withinParent keeps a coordinator from granting more than the account above has.
func (e *editor) withinParent(old, a *api.Association) error {
	parent := e.WithInheritedTerms(e.Parent(old))
	above := account.KeyOf(parent)
	for _, l := range a.Limits {
		most := account.FindLimit(parent.Limits, l)
		kind := account.TypeOf(l.Kind)
		if most != nil && kind.Grants(l.Value, most.Value) && !proto.Equal(l, account.FindLimit(old.Limits, l)) {
			side := "above"
			if l.Value < most.Value {
				side = "below"
			}
			return e.denied(fmt.Sprintf("set %s %s %s, the limit of %s",
				kind.Title(false), side, account.AmountText(most, most.Value), above))
		}
	}
	if a.GetPriority() > max(parent.GetPriority(), old.GetPriority()) {
		return e.denied(fmt.Sprintf("set a priority above that of %s", above))
	}
	if slices.Equal(old.Qos, a.Qos) {
		return nil
	}
	// What it inherits the parent has, so only its own list can grant more.
	for _, entry := range a.Qos {
		name := strings.TrimPrefix(entry, "+")
		if !strings.HasPrefix(entry, "-") && !e.MayUse(parent, name) && !e.MayUse(old, name) {
			return e.denied(fmt.Sprintf("grant QOS %s, which %s lacks", name, above))
		}
	}
	return nil
}
