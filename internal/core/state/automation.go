package state

import (
	"cmp"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// The state only keeps crontabs and triggers. Admission decides what follows from them.
// Both lists are replaced whole, never changed, so a snapshot may share them.

func (s *State) changeAutomation(change *storepb.AutomationChange) {
	if len(change.Crontabs) > 0 {
		s.crontabs = replaced(s.crontabs, change.Crontabs, (*api.Crontab).GetUid)
		s.crontabs = slices.DeleteFunc(s.crontabs, func(tab *api.Crontab) bool { return tab.Text == "" })
	}
	if len(change.Triggers)+len(change.RemovedTriggers) > 0 {
		s.triggers = replaced(s.triggers, change.Triggers, (*api.Trigger).GetId)
		s.triggers = slices.DeleteFunc(s.triggers, func(t *api.Trigger) bool {
			return slices.Contains(change.RemovedTriggers, t.Id)
		})
	}
	for _, trigger := range change.Triggers {
		s.lastTriggerID = max(s.lastTriggerID, trigger.Id)
	}
	s.effects.Automated = true
	s.effects.Fired = append(s.effects.Fired, change.Fired...)
}

// replaced returns a copy of a list that is in order of key, with some items put in.
func replaced[T any](list, items []T, key func(T) uint32) []T {
	list = slices.Clone(list)
	for _, item := range items {
		if i, found := searchByKey(list, key(item), key); found {
			list[i] = item
		} else {
			list = slices.Insert(list, i, item)
		}
	}
	return list
}

func searchByKey[T any](list []T, wanted uint32, key func(T) uint32) (int, bool) {
	return slices.BinarySearchFunc(list, wanted, func(item T, wanted uint32) int { return cmp.Compare(key(item), wanted) })
}

// Crontabs returns every user's, in order of user id.
func (s *State) Crontabs() []*api.Crontab { return s.crontabs }

// Crontab returns a user's, or nil.
func (s *State) Crontab(uid uint32) *api.Crontab {
	if i, found := searchByKey(s.crontabs, uid, (*api.Crontab).GetUid); found {
		return s.crontabs[i]
	}
	return nil
}

// Triggers returns them all, in order of id.
func (s *State) Triggers() []*api.Trigger { return s.triggers }

// LastTriggerID is the highest id that a trigger has had.
func (s *State) LastTriggerID() uint32 { return s.lastTriggerID }
