package state

import (
	"cmp"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// Site is the record of a site's authority and hosts. Later changes leave it alone.
func (s *State) Site() *storepb.SiteRecord { return s.site }

func findMember(members []*api.Member, name string) (int, bool) {
	return slices.BinarySearchFunc(members, name, func(m *api.Member, name string) int { return strings.Compare(m.Name, name) })
}

// Member returns the host of a site with that name, or nil.
func (s *State) Member(name string) *api.Member {
	if i, ok := findMember(s.site.GetMembers(), name); ok {
		return s.site.Members[i]
	}
	return nil
}

// HostToken returns the join token with that id, or nil. It may have expired.
func (s *State) HostToken(id string) *api.HostToken {
	if i := slices.IndexFunc(s.site.GetTokens(), func(t *api.HostToken) bool { return t.Id == id }); i >= 0 {
		return s.site.Tokens[i]
	}
	return nil
}

func (s *State) changeSite(change *storepb.SiteChange) {
	old := s.site
	site := &storepb.SiteRecord{
		Version: old.Version + 1, Authority: cmp.Or(change.Authority, old.Authority), Source: cmp.Or(change.Source, old.Source),
		Members: slices.Clone(old.Members), Revoked: slices.Clip(old.Revoked),
		Tokens: slices.Clip(old.Tokens), RevokedHosts: slices.Clip(old.RevokedHosts),
	}
	if change.Authority != nil {
		site.Tokens = nil
	}
	for _, name := range change.Revoke {
		if i, ok := findMember(site.Members, name); ok {
			site.Revoked = append(site.Revoked, site.Members[i].Key)
			for _, former := range site.Members[i].FormerKeys {
				site.Revoked = append(site.Revoked, former.Key)
			}
			site.RevokedHosts = append(site.RevokedHosts, name)
			site.Members = slices.Delete(site.Members, i, i+1)
		}
	}
	for _, name := range change.Forget {
		if i, ok := findMember(site.Members, name); ok {
			site.Members = slices.Delete(site.Members, i, i+1)
		}
	}
	if m := change.Admit; m != nil {
		if i, ok := findMember(site.Members, m.Name); ok {
			site.Members[i] = m
		} else {
			site.Members = slices.Insert(site.Members, i, m)
		}
	}
	if len(change.RemoveTokens) > 0 {
		removed := func(t *api.HostToken) bool { return slices.Contains(change.RemoveTokens, t.Id) }
		site.Tokens = slices.DeleteFunc(slices.Clone(site.Tokens), removed)
	}
	if change.AddToken != nil {
		site.Tokens = append(site.Tokens, change.AddToken)
	}
	s.site = site
}
