package admit

import (
	"bytes"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// ChangeSite makes a request to change the record of a site's hosts. Thousands may join at once, so joins share an entry.
func ChangeSite(call Call, change *storepb.SiteChange) *Request {
	p := phaseHosts
	if len(change.Revoke) > 0 {
		p = phaseAlone
	}
	return newRequest(call, p, func(t *turn) (bool, error) {
		for _, name := range change.Revoke {
			if t.state.Member(name) == nil {
				return true, fault.Hintf(fault.InvalidNode,
					"no host named %s has joined; `sluice hosts` lists those that have", name)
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

// checkMember never lets one host take another's name, and with it that host's jobs.
func (b *batch) checkMember(m *api.Member, replaces bool) error {
	site, sameKey := b.state.Site(), func(key []byte) bool { return bytes.Equal(key, m.Key) }
	if named := b.state.Member(m.Name); named != nil && !replaces {
		if sameKey(named.Key) {
			return nil
		}
		return fault.Hintf(fault.Kind("A host named "+m.Name+" has already joined"),
			"if this one replaces it, run `sluice revoke %s` first, and make a new token", m.Name)
	}
	hasKey := func(other *api.Member) bool { return sameKey(other.Key) }
	if slices.ContainsFunc(site.Revoked, sameKey) || slices.ContainsFunc(site.Members, hasKey) {
		return fault.Hintf(fault.AccessDenied, "the key of %s was used before; empty its state folder and join again", m.Name)
	}
	return nil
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
