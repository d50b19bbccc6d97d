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

func (s *State) changeSite(change *storepb.SiteChange) {
	old := s.site
	site := &storepb.SiteRecord{
		Version: old.Version + 1, Authority: cmp.Or(change.Authority, old.Authority), Source: cmp.Or(change.Source, old.Source),
		Members: slices.Clone(old.Members), Revoked: slices.Clip(old.Revoked),
	}
	for _, name := range change.Revoke {
		if i, ok := findMember(site.Members, name); ok {
			site.Revoked = append(site.Revoked, site.Members[i].Key)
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
	s.site = site
}
