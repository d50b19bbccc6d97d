package journal

import "github.com/hashicorp/raft"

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
		learner := server.Suffrage != raft.Voter
		members = append(members, Member{Name: string(server.ID), Address: string(server.Address), Learner: learner})
	}
	return members
}

func (j *Journal[R]) alone() bool {
	servers := j.raft.GetConfiguration().Configuration().Servers
	return len(servers) == 1 && string(servers[0].ID) == j.self.Name
}

// Term rises with each election.
func (j *Journal[R]) Term() uint64 { return j.raft.CurrentTerm() }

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
