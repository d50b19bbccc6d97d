package admit

import (
	"maps"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// A pilot's host is dismissed by being forgotten. The leader then refuses its key, and at that it ends.

// Dismissals says which hosts of pilots are to be dismissed at a time, and when time alone next makes one due, or 0.
//
// An allocation is paid for until its last node leaves, so a pilot's nodes stay or go together when it idles.
func Dismissals(s *state.State, now int64) (hosts []string, next int64) {
	type pilot struct {
		*api.Pilot
		hosts    []string
		busy     bool
		lastBusy int64
	}
	reached := func(at int64) bool { return units.Reached(at, now, &next) }
	pilots := map[string]*pilot{}
	for n, lastBusy := range s.EachNode {
		record := n.Dynamic.GetPilot()
		if record == nil {
			continue
		}
		busy := s.Ledger().JobsOn(n.Spec.Name) > 0 || s.HasRuns(n.Host) || s.HasNotificationsDue()
		left := n.Silent || n.Drain && n.Reason == node.ShutDown
		if left && !s.HasRuns(n.Host) || record.Until != 0 && reached(record.Until+s.Config().Launch.GetKillWait()+OverMargin) {
			hosts = append(hosts, n.Host)
			continue
		}
		if pilots[record.Id] == nil {
			pilots[record.Id] = &pilot{Pilot: record}
		}
		p := pilots[record.Id]
		p.hosts, p.busy, p.lastBusy = append(p.hosts, n.Host), p.busy || busy, max(p.lastBusy, lastBusy)
	}
	for _, id := range slices.Sorted(maps.Keys(pilots)) {
		if p := pilots[id]; !p.busy && p.IdleLimit > 0 && reached(p.lastBusy+p.IdleLimit) {
			hosts = append(hosts, p.hosts...)
		}
	}
	return hosts, next
}

// TendPilots makes a request to do what Dismissals says, and to dismiss the hosts that are known by other means to have ended.
// It is decided alone, so that no job starts on them meanwhile.
func TendPilots(ended ...string) *Request {
	return inOneTurn(Call{}, phaseAlone, func(t *turn) error {
		hosts, _ := Dismissals(t.state, t.now)
		hosts = slices.Compact(slices.Sorted(slices.Values(append(hosts, ended...))))
		hosts = slices.DeleteFunc(hosts, func(host string) bool { return !t.state.Member(host).GetDynamic() })
		change := &storepb.NodeChange{}
		for _, host := range hosts {
			for _, spec := range t.state.NodesOf(host) {
				change.Remove = append(change.Remove, spec.Name)
			}
		}
		t.forgetHosts(hosts, "its pilot ended while the job ran")
		t.changeNodes(change)
		return nil
	})
}
