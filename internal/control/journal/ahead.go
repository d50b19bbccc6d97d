package journal

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"
)

// Raft has the leader store an entry before it sends it to anyone, so a commit waits for two disks in turn. The protocol does
// not need that: an entry may be sent at once, as long as the leader does not count itself among those that have it until it has.
// So here a copy goes to the followers while the leader writes. Raft knows nothing of it, and then sends the entry as usual.
// A follower that has it by then answers without writing, and one that refused or missed the copy is no worse off.
//
// If the leader's write fails, Raft steps down, so that no other entry can get the same index and term.

const (
	// slowWrite is the time of the last write from which a copy saves more than it costs.
	slowWrite = 2 * time.Millisecond
	// aheadBytes bounds what is sent twice.
	aheadBytes = 256 << 10
)

// sendingAhead is the log as Raft sees it where there can be followers.
type sendingAhead struct {
	*logStore
	peers *transport
	self  Member
	// raft is nil until it has started.
	raft atomic.Pointer[raft.Raft]
	// sending has the id of each follower that has not answered its last copy.
	sending sync.Map
}

func (s *sendingAhead) StoreLogs(logs []*raft.Log) error {
	if s.slow.Load() {
		s.sendAhead(logs)
	}
	began := time.Now()
	err := s.logStore.StoreLogs(logs)
	s.slow.Store(time.Since(began) > slowWrite)
	return err
}

// sendAhead does not wait for the followers.
func (s *sendingAhead) sendAhead(logs []*raft.Log) {
	r, bytes := s.raft.Load(), 0
	for _, log := range logs {
		bytes += len(log.Data)
	}
	var previous raft.Log
	if r == nil || r.State() != raft.Leader || bytes > aheadBytes || !s.cache.get(logs[0].Index-1, &previous) ||
		slices.ContainsFunc(logs, func(log *raft.Log) bool { return log.Type != raft.LogCommand }) {
		return
	}
	// It says nothing of what is committed.
	request := &raft.AppendEntriesRequest{
		RPCHeader: raft.RPCHeader{
			ProtocolVersion: raft.ProtocolVersionMax, ID: []byte(s.self.Name),
			Addr: s.peers.EncodePeer(raft.ServerID(s.self.Name), s.peers.LocalAddr()),
		},
		Term: logs[0].Term, PrevLogEntry: previous.Index, PrevLogTerm: previous.Term,
	}
	for _, log := range logs {
		request.Entries = append(request.Entries, new(*log))
	}
	for _, server := range r.GetConfiguration().Configuration().Servers {
		if server.Suffrage != raft.Voter || string(server.ID) == s.self.Name {
			continue
		}
		if _, busy := s.sending.LoadOrStore(server.ID, nil); !busy {
			go func() {
				defer s.sending.Delete(server.ID)
				// Raft's own request will meet any trouble too.
				_ = s.peers.NetworkTransport.AppendEntries(server.ID, server.Address, request, &raft.AppendEntriesResponse{})
			}()
		}
	}
}
