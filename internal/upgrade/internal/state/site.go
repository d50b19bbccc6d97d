package state

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/logpb"
)

func findMember(members []*api.Member, name string) (int, bool) {
	return slices.BinarySearchFunc(members, name, func(m *api.Member, name string) int { return strings.Compare(m.Name, name) })
}

// changeSite applies a change to the record of the site's hosts.
func (s *State) changeSite(change *logpb.SiteChange) error {
	site := &logpb.SiteRecord{
		Version: s.site.GetVersion() + 1, Authority: cmp.Or(change.Authority, s.site.GetAuthority()), Source: cmp.Or(change.Source, s.site.GetSource()),
		Members: slices.Clone(s.site.GetMembers()), Revoked: slices.Clip(s.site.GetRevoked()),
	}
	for _, name := range change.Revoke {
		i, ok := findMember(site.Members, name)
		if !ok {
			return fault.Hintf(fault.InvalidNode, "no host named %s has joined; `sluice hosts` lists those that have", name)
		}
		site.Revoked = append(site.Revoked, site.Members[i].Key)
		site.Members = slices.Delete(site.Members, i, i+1)
	}
	if change.Admit != nil {
		if err := admitMember(site, change.Admit); err != nil {
			return err
		}
	}
	s.site = site
	return nil
}

// admitMember never lets one host take another's name, and with it that host's jobs.
func admitMember(site *logpb.SiteRecord, m *api.Member) error {
	same := func(key []byte) bool { return bytes.Equal(key, m.Key) }
	i, named := findMember(site.Members, m.Name)
	switch {
	case named && same(site.Members[i].Key):
		site.Members[i] = m
	case named:
		return fault.Hintf(fault.Kind("A host named "+m.Name+" has already joined"), "if this one replaces it, run `sluice revoke %s` first, and make a new token", m.Name)
	case slices.ContainsFunc(site.Revoked, same), slices.ContainsFunc(site.Members, func(other *api.Member) bool { return same(other.Key) }):
		return fault.Hintf(fault.AccessDenied, "the key of %s was used before; empty its state folder and join again", m.Name)
	default:
		site.Members = slices.Insert(site.Members, i, m)
	}
	return nil
}
