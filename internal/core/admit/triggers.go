package admit

import (
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// A trigger could listen for changes as they are applied, but a change that came just before a new leader would then be missed.
// Instead each trigger stores what it last saw, and fires when the state differs. That is looked at no more than once a
// second, which also gathers the nodes of a rack into one call.

const (
	maxTriggers       = 1000
	maxTriggerProgram = 4096
	maxTriggerOffset  = 366 * 24 * 3600
)

func watchesJob(t *api.Trigger) bool {
	return t.Event == api.TriggerEvent_TRIGGER_END || t.Event == api.TriggerEvent_TRIGGER_TIME_LIMIT
}

// SetTriggers makes a request to add triggers for the caller.
func SetTriggers(call Call, req *api.TriggerList) *Request {
	return newRequest(call, phaseAlone, func(t *turn) (bool, error) {
		if len(t.state.Triggers())+len(req.Triggers) > maxTriggers {
			return true, fault.Hintf(fault.TooLarge, "a cluster has at most %d triggers", maxTriggers)
		}
		change, look := &storepb.AutomationChange{}, &triggerLook{batch: t.batch}
		for i, asked := range req.Triggers {
			trigger := &api.Trigger{
				Id: t.state.LastTriggerID() + uint32(i) + 1, Owner: call.Owner, Event: asked.GetEvent(), JobId: asked.GetJobId(),
				Nodes: asked.GetNodes(), Offset: asked.GetOffset(), Program: asked.GetProgram(), Permanent: asked.GetPermanent(),
			}
			if err := t.checkTrigger(trigger); err != nil {
				return true, err
			}
			// What is so already is no event. Idleness is a state, though, and not a change.
			if !watchesJob(trigger) && trigger.Event != api.TriggerEvent_TRIGGER_IDLE {
				trigger.Seen = hostlist.Fold(look.matching(trigger))
				look.followJob(trigger)
			}
			change.Triggers = append(change.Triggers, trigger)
		}
		t.spend(1)
		t.add(automationAction(change))
		return true, nil
	})
}

func (b *batch) checkTrigger(t *api.Trigger) error {
	if t.Nodes != "" {
		names, err := b.state.FindNodes(t.Nodes)
		if err != nil {
			return err
		}
		t.Nodes = hostlist.Fold(names)
	}
	same := func(o *api.Trigger) bool {
		return o.Owner.Uid == t.Owner.Uid && o.Event == t.Event && o.JobId == t.JobId && o.Offset == t.Offset &&
			o.Program == t.Program && (o.Nodes == t.Nodes || t.JobId != 0)
	}
	_, knownEvent := api.TriggerEvent_name[int32(t.Event)]
	outcome, knownJob := b.state.Outcome(t.JobId)
	switch {
	case !knownEvent, t.JobId != 0 && t.Nodes != "":
		return fault.Hintf(fault.BadRequest, "a trigger has a known event, and a job or nodes but not both")
	case !strings.HasPrefix(t.Program, "/") || len(t.Program) > maxTriggerProgram || strings.ContainsRune(t.Program, 0):
		return fault.Hintf(fault.BadRequest, "a trigger's program is an absolute path, in at most %d bytes", maxTriggerProgram)
	case t.Offset > maxTriggerOffset || t.Offset < -maxTriggerOffset:
		return fault.Hintf(fault.BadRequest, "a trigger's offset is at most a year")
	case t.Offset < 0 && t.Event != api.TriggerEvent_TRIGGER_TIME_LIMIT:
		return fault.Hintf(fault.BadRequest, "only a time limit is known beforehand, so only --time takes a negative offset")
	case (t.JobId != 0 || watchesJob(t)) && (!knownJob || outcome != nil):
		return fault.New(fault.InvalidJob)
	case slices.ContainsFunc(b.state.Triggers(), same):
		return fault.New("Duplicate event trigger")
	}
	return nil
}

// ClearTriggers makes a request to remove the triggers that match.
func ClearTriggers(call Call, filter *api.TriggerFilter) *Request {
	return newRequest(call, phaseAlone, func(t *turn) (bool, error) {
		if filter.Id == 0 && filter.JobId == 0 && filter.Uid == nil {
			return true, fault.Hintf(fault.BadRequest, "name a trigger, a job or a user")
		}
		change := &storepb.AutomationChange{}
		for _, trigger := range t.state.Triggers() {
			if job.MatchesTrigger(filter, trigger) {
				change.RemovedTriggers = append(change.RemovedTriggers, trigger.Id)
			}
		}
		if len(change.RemovedTriggers) == 0 {
			return true, fault.Hintf(job.NoSuchTrigger, "no trigger matches")
		}
		t.spend(1)
		t.add(automationAction(change))
		return true, nil
	})
}

// triggerLook is one look at what the triggers watch.
type triggerLook struct {
	*batch
	// next is when something will have happened though nothing changes, or 0.
	next int64
}

// tendTriggers fires the triggers whose time has come.
func (b *batch) tendTriggers() {
	q := b.queue
	if q.triggersAt == 0 || b.now < q.triggersAt {
		return
	}
	change, look := &storepb.AutomationChange{}, &triggerLook{batch: b}
	for _, old := range b.state.Triggers() {
		t := proto.CloneOf(old)
		outcome, known := b.state.Outcome(t.JobId)
		over := t.JobId != 0 && (outcome != nil || !known)
		if watchesJob(t) {
			look.atJob(t, over)
		} else {
			look.atNodes(t)
			look.followJob(t)
		}
		fires := t.Due != 0 && look.reached(t.Due)
		if fires {
			change.Fired = append(change.Fired, proto.CloneOf(t))
			t.Due, t.Argument = 0, ""
		}
		switch {
		case fires && (!t.Permanent || watchesJob(t)), over && t.Due == 0:
			change.RemovedTriggers = append(change.RemovedTriggers, t.Id)
		case !proto.Equal(t, old):
			change.Triggers = append(change.Triggers, t)
		}
	}
	q.triggersLooked, q.triggersAt = b.now, look.next
	if proto.Size(change) > 0 {
		b.decide(automationAction(change))
	}
}

func (l *triggerLook) reached(at int64) bool { return units.Reached(at, l.now, &l.next) }

func (l *triggerLook) atJob(t *api.Trigger, over bool) {
	j := l.state.Job(t.JobId)
	switch {
	case t.Due != 0:
		return
	case over && (t.Event == api.TriggerEvent_TRIGGER_END || j.GetState() == api.JobState_TIMEOUT):
		t.Due = l.now + max(0, t.Offset)
	case t.Event == api.TriggerEvent_TRIGGER_END || j.GetState() != api.JobState_RUNNING || j.TimeLimit <= 0:
		return
	// The limit may yet be changed, so the time is not stored until it has come.
	case l.reached(l.now + j.TimeLimit - job.Elapsed(j, l.now) + t.Offset):
		t.Due = l.now
	default:
		return
	}
	t.Argument = fmt.Sprint(t.JobId)
}

func (l *triggerLook) atNodes(t *api.Trigger) {
	matching := l.matching(t)
	seen := map[string]bool{}
	for _, name := range expand(t.Seen) {
		seen[name] = true
	}
	t.Seen = hostlist.Fold(matching)
	fresh := slices.DeleteFunc(matching, func(name string) bool { return seen[name] })
	if len(fresh) == 0 {
		return
	}
	if t.Due == 0 && t.Event == api.TriggerEvent_TRIGGER_IDLE {
		t.Due = l.now // its offset has been waited for
	} else if t.Due == 0 {
		t.Due = l.now + t.Offset
	}
	if t.JobId != 0 {
		t.Argument = fmt.Sprint(t.JobId)
		return
	}
	all := slices.Concat(fresh, expand(t.Argument))
	slices.SortFunc(all, hostlist.Compare)
	t.Argument = hostlist.Fold(slices.Compact(all))
}

// expand is for a host list that was folded here.
func expand(list string) []string {
	names, _ := hostlist.Expand(list)
	return names
}

// followJob has a job's trigger watch the nodes that the job has now, of which nothing is news yet. It keeps them when the job
// loses them, as the very failure that it waits for does that.
func (l *triggerLook) followJob(t *api.Trigger) {
	if j := l.state.Job(t.JobId); j != nil && job.Active(j) && j.Allocation.Nodes != t.Nodes {
		t.Nodes = j.Allocation.Nodes
		t.Seen = hostlist.Fold(l.matching(t))
	}
}

// matching returns the watched nodes of which a trigger's event is true.
func (l *triggerLook) matching(t *api.Trigger) (names []string) {
	nodes := l.state.NodeRecords()
	if t.Nodes != "" || t.JobId != 0 {
		nodes = nil
		for _, name := range expand(t.Nodes) {
			if n := l.state.Node(name); n != nil {
				nodes = append(nodes, n)
			}
		}
	}
	for _, n := range nodes {
		if l.isTrueOf(t, n) {
			names = append(names, n.Spec.Name)
		}
	}
	return names
}

func (l *triggerLook) isTrueOf(t *api.Trigger, n *api.Node) bool {
	busy, down := l.state.Ledger().JobsOn(n.Spec.Name) > 0, n.Down || n.Silent
	switch t.Event {
	case api.TriggerEvent_TRIGGER_DOWN:
		return down
	case api.TriggerEvent_TRIGGER_UP:
		return !down
	case api.TriggerEvent_TRIGGER_DRAINING:
		return n.Drain && busy
	case api.TriggerEvent_TRIGGER_DRAINED:
		return n.Drain && !busy
	}
	return !down && !busy && n.Host != "" && l.reached(l.state.StoredNode(n.Spec.Name).LastBusy+t.Offset)
}

// followAutomation notes when an entry has given the crontabs or the triggers something to do.
func (q *Queue) followAutomation(s *state.State, effects *state.Effects) {
	if len(s.Triggers()) > 0 && (effects.Automated || len(effects.Nodes)+len(effects.Changes) > 0) {
		q.triggersAt = units.Earliest(q.triggersAt, q.triggersLooked+1)
	}
	q.cronEnded = q.cronEnded || len(s.Crontabs()) > 0 && slices.ContainsFunc(effects.Changes, func(c state.Change) bool {
		return c.New.Queueing.GetCron() != "" && job.Ended(c.New)
	})
}
