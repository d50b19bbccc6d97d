package admit

import (
	"bytes"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// ChangeSite makes a request to change the record of a site's hosts. Thousands may join at once, so joins share an entry.
func ChangeSite(call Call, change *storepb.SiteChange) *Request {
	p := phaseHosts
	if len(change.Revoke)+len(change.RemoveTokens) > 0 {
		p = phaseAlone
	}
	return newRequest(call, p, func(t *turn) (bool, error) {
		for _, name := range change.Revoke {
			if t.state.Member(name) == nil {
				return true, fault.Hintf(fault.InvalidNode,
					"no host named %s has joined; `sluice hosts` lists those that have", name)
			}
		}
		for _, id := range change.RemoveTokens {
			if t.state.HostToken(id) == nil {
				return true, fault.Hintf(fault.BadRequest, "no token has the id %s; `sluice token --list` gives the ids", id)
			}
		}
		if m := change.Admit; m != nil {
			if !t.claim(claim{claimMemberName, m.Name}, claim{claimMemberKey, string(m.Key)}) {
				return false, nil
			}
			if err := t.checkMember(m, slices.Contains(change.Revoke, m.Name)); err != nil {
				return true, err
			}
		}
		t.spend(1 + len(t.state.Site().Members)/1000)
		t.add(&storepb.Action{Kind: &storepb.Action_Site{Site: change}})
		return true, nil
	})
}

// checkMember never lets one host take another's name, and with it that host's jobs, unless it lists that host's key among its
// own former ones. Package membership decides when it may.
func (b *batch) checkMember(m *api.Member, revoked bool) error {
	site, sameKey := b.state.Site(), func(key []byte) bool { return bytes.Equal(key, m.Key) }
	named := b.state.Member(m.Name)
	if named != nil && !revoked && sameKey(named.Key) {
		return nil
	}
	if err := b.checkToken(m); err != nil {
		return err
	}
	succeeds := func(former *api.FormerKey) bool { return bytes.Equal(former.Key, named.Key) }
	if named != nil && !revoked && !slices.ContainsFunc(m.FormerKeys, succeeds) {
		return fault.Hintf(fault.Kind("A host named "+m.Name+" has already joined"),
			"if this one replaces it, use a token from `sluice token --rejoin`, or run `sluice revoke %s` and make a new token",
			m.Name)
	}
	hasKey := func(other *api.Member) bool { return sameKey(other.Key) }
	if slices.ContainsFunc(site.Revoked, sameKey) || slices.ContainsFunc(site.Members, hasKey) {
		return fault.Hintf(fault.AccessDenied, "the key of %s was used before; empty its state folder and join again", m.Name)
	}
	return nil
}

// checkToken is done here, in the order of the log, so that a host cannot join in a race with its revocation.
func (b *batch) checkToken(m *api.Member) error {
	const refused, advice = "The join token was refused", "`sluice token` makes another"
	switch token := b.state.HostToken(m.Token); {
	case m.Token == "":
	case token == nil:
		return fault.Hintf(refused, "it was revoked; %s", advice)
	case slices.Contains(b.state.Site().RevokedHosts[token.RevokedHosts:], m.Name):
		return fault.Hintf(refused, "%s was revoked since it was made; %s", m.Name, advice)
	}
	return nil
}

// maxTokens bounds the join tokens that have not expired.
const maxTokens = 20_000

// AddToken makes a request to record a join token, and to forget those that have expired.
func AddToken(call Call, token *api.HostToken) *Request {
	return inOneTurn(call, phaseAlone, func(t *turn) error {
		site, change := t.state.Site(), &storepb.SiteChange{AddToken: proto.CloneOf(token)}
		change.AddToken.RevokedHosts = uint32(len(site.RevokedHosts))
		for _, old := range site.Tokens {
			if old.Expiry <= t.now && len(change.RemoveTokens) < 100 {
				change.RemoveTokens = append(change.RemoveTokens, old.Id)
			}
		}
		if len(site.Tokens)-len(change.RemoveTokens) >= maxTokens {
			return fault.Hintf(fault.Disabled, "there are %d join tokens; revoke some, or let hosts share one", maxTokens)
		}
		t.add(&storepb.Action{Kind: &storepb.Action_Site{Site: change}})
		return nil
	})
}

// Rotate makes a request to replace the site's authority with its successor, which voids every join token.
func Rotate(call Call, successor *storepb.Authority) *Request {
	return inOneTurn(call, phaseAlone, func(t *turn) error {
		if !bytes.Equal(t.state.Site().Authority.Certificate, successor.Predecessors[0]) {
			return fault.Hintf(fault.Disabled, "somebody else has just rotated the authority")
		}
		t.add(&storepb.Action{Kind: &storepb.Action_Site{Site: &storepb.SiteChange{Authority: successor}}})
		return nil
	})
}

// RestoreMargin is how far a restore moves the next job id: past any that was given out after the backup.
const RestoreMargin = 10_000_000

// SkipIDs returns the next job id of a state that may have forgotten some that it gave out.
func SkipIDs(next uint32) uint32 { return uint32(min(int(next)+RestoreMargin, LastID)) }

// Restore makes a request to begin the new epoch of a state that came from a backup.
func Restore(epoch uint64) *Request {
	return inOneTurn(Call{}, phaseAlone, func(t *turn) error {
		t.nextID = SkipIDs(t.nextID)
		t.add(&storepb.Action{Kind: &storepb.Action_Restore{Restore: &storepb.Restore{Epoch: epoch}}})
		return nil
	})
}
