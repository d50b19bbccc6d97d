package admit

import (
	"errors"

	"github.com/sluice-hpc/sluice/internal/core/account"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// ErrOvertaken means that the accounts changed while an edit of them was being worked out. Work it out again.
var ErrOvertaken = errors.New("the accounts changed meanwhile")

// ChangeAccounts makes a request to store what a sacctmgr command came to.
func ChangeAccounts(call Call, edited *account.Edited) *Request {
	return inOneTurn(call, phaseAlone, func(t *turn) error {
		if edited.Base != t.state.Book().Directory() {
			return ErrOvertaken
		}
		if err := t.state.Book().CheckUnused(edited); err != nil {
			return err
		}
		t.request.Result.Accounts = edited.Result
		if edited.Records != nil {
			t.add(&storepb.Action{Kind: &storepb.Action_Accounts{Accounts: edited.Records}})
		}
		return nil
	})
}

// Level is the actor's standing as an administrator of accounts.
func (a Actor) Level() account.Level {
	switch a.Role {
	case storepb.Role_ROLE_ADMIN:
		return account.Admin
	case storepb.Role_ROLE_OPERATOR:
		return account.Operator
	}
	return account.None
}
