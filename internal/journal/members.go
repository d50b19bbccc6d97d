package journal

import (
	"sync"

	"github.com/hashicorp/raft"
)

// Member is a controller.
type Member struct {
	Name    string
	Address string
	// Learner marks one that takes the log but has no vote yet.
	Learner bool
}

func (m Member) alone() raft.Configuration {
	return raft.Configuration{Servers: []raft.Server{{ID: raft.ServerID(m.Name), Address: raft.ServerAddress(m.Address)}}}
}

// Members lists the controllers, as this one knows them.
func (j *Journal[R]) Members() []Member {
	var members []Member
	for _, server := range j.raft.GetConfiguration().Configuration().Servers {
		members = append(members, Member{Name: string(server.ID), Address: string(server.Address), Learner: server.Suffrage != raft.Voter})
	}
	return members
}

func (j *Journal[R]) alone() bool {
	servers := j.raft.GetConfiguration().Configuration().Servers
	return len(servers) == 1 && string(servers[0].ID) == j.self.Name
}

// Leader returns the name of the leader, or "" if none is known, and its term. A later term outranks an earlier one.
func (j *Journal[R]) Leader() (name string, term uint64) {
	// Read first, so that a deposed leader is never named with its successor's term.
	term = j.raft.CurrentTerm()
	_, id := j.raft.LeaderWithID()
	return string(id), term
}

// Add makes a controller a member, or changes its address, or gives a learner its vote.
func (j *Journal[R]) Add(m Member) error {
	add := j.raft.AddVoter
	if m.Learner {
		add = j.raft.AddNonvoter
	}
	return j.await(func() raft.Future { return add(raft.ServerID(m.Name), raft.ServerAddress(m.Address), 0, 0) })
}

// Remove takes a controller out of the cluster.
func (j *Journal[R]) Remove(name string) error {
	return j.await(func() raft.Future { return j.raft.RemoveServer(raft.ServerID(name), 0, 0) })
}

// Abdicate hands leadership to another voter, if this controller has it and there is one.
func (j *Journal[R]) Abdicate() error { return j.await(j.raft.LeadershipTransfer) }

// Changed returns a channel that is closed when the leader next changes, or, on the leader, the members.
func (j *Journal[R]) Changed() <-chan struct{} { return j.changes.next() }

func (j *Journal[R]) observe() {
	// The filter sees every observation, in order, so no channel is needed.
	j.raft.RegisterObserver(raft.NewObserver(nil, false, func(o *raft.Observation) bool {
		switch o.Data.(type) {
		case raft.LeaderObservation, raft.PeerObservation:
			j.changes.signal()
		}
		return false
	}))
}

type changes struct {
	mu      sync.Mutex
	waiting chan struct{}
}

func (c *changes) next() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.waiting == nil {
		c.waiting = make(chan struct{})
	}
	return c.waiting
}

func (c *changes) signal() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.waiting != nil {
		close(c.waiting)
		c.waiting = nil
	}
}
