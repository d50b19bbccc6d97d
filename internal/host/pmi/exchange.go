package pmi

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
)

// exchange is what a step's nodes agree on. The step's lock guards it.
//
// A fence is gathered twice: each node waits for its own members, then tells the
// fence's first node, which releases all when every node has. PMI's keys travel with
// the fence. PMIx data stays with its rank's node until another node asks for it.
type exchange struct {
	fences       map[string]*fence
	groups       int // counts the fences that this node has released, to number PMIx groups
	fetched      map[int][]byte
	fetchedBytes int
	fetches      map[int][]func([]byte)

	keys     map[string]string
	newKeys  []pair // put here since the last fence
	keyBytes int

	nodeAttributes map[string]string
	attributeWaits map[string][]func(string)

	// gone is the first rank known to have ended. No fence of all ranks can complete after that. But a rank may end straight
	// after the last such fence, before another node has had the release. So the news goes by way of node 0, which sends those
	// releases, and cannot overtake one.
	gone         *int
	reportedGone bool
}

// pair is one of PMI's keys. It is bytes because a value need not be UTF-8.
type pair struct{ Key, Value []byte }

// fenceID names a fence: no ranks means all of them.
type fenceID struct {
	Name  []byte `json:",omitempty"`
	Ranks []int  `json:",omitempty"`
}

type fence struct {
	// nodes is nil for a fence of all ranks. parties counts the nodes, and first is the one that gathers them.
	nodes          []int
	first, parties int

	members  int // on this node
	arrived  rounds[func(id int)]
	reported [][]func(id int) // rounds that wait for the release
	reports  rounds[[]pair]   // at the first node
}

// rounds holds arrivals at a fence, by rank or by node. One may enter the same fence again before the others have entered it
// once, so each has a queue.
type rounds[T any] map[int][]T

// add returns one arrival of each party once all have come.
func (g rounds[T]) add(party int, arrival T, parties int) (round []T) {
	g[party] = append(g[party], arrival)
	if len(g) < parties {
		return nil
	}
	for party, queue := range g {
		round = append(round, queue[0])
		g[party] = queue[1:]
		if len(queue) == 1 {
			delete(g, party)
		}
	}
	return round
}

const messageVersion = 1

type messageKind string

const (
	kindGone    messageKind = "gone"
	kindArrived messageKind = "arrived"
	kindRelease messageKind = "release"
	kindFetch   messageKind = "fetch"
	kindData    messageKind = "data"
)

type message struct {
	Version   int
	Kind      messageKind
	From      int
	Fence     fenceID `json:",omitzero"`
	Keys      []pair  `json:",omitempty"`
	GroupID   int     `json:",omitempty"`
	Rank      int     `json:",omitempty"`
	Immediate bool    `json:",omitempty"`
	Data      []byte  // nil if not found
}

func (st *Step) send(m message, nodes ...int) {
	m.Version, m.From = messageVersion, st.Node
	var encoded []byte
	for _, node := range nodes {
		if node == st.Node {
			continue
		}
		if encoded == nil {
			encoded, _ = json.Marshal(m) // it holds nothing that cannot be encoded
		}
		st.Send(node, encoded)
	}
	if slices.Contains(nodes, st.Node) {
		st.receive(m)
	}
}

// sendAll sends a message to every node, this one too.
func (st *Step) sendAll(m message) {
	m.Version, m.From = messageVersion, st.Node
	if len(st.Nodes) > 1 {
		encoded, _ := json.Marshal(m) // it holds nothing that cannot be encoded
		st.sendToOthers(encoded)
	}
	st.receive(m)
}

func (st *Step) sendToOthers(encoded []byte) {
	if st.SendAll != nil {
		st.SendAll(encoded)
		return
	}
	for node := range st.Nodes {
		if node != st.Node {
			st.Send(node, encoded)
		}
	}
}

// Deliver takes a message that another node's Step sent to this one.
func (st *Step) Deliver(encoded []byte) error {
	var m message
	if err := json.Unmarshal(encoded, &m); err != nil {
		return fmt.Errorf("MPI wire-up message: %w", err)
	}
	if m.Version != messageVersion {
		return fmt.Errorf("MPI wire-up message has version %d, not %d", m.Version, messageVersion)
	}
	if m.From < 0 || m.From >= len(st.Nodes) || !st.hasRanks(m.Rank) || !st.hasRanks(m.Fence.Ranks...) {
		return errors.New("MPI wire-up message names a node or rank outside the step")
	}
	if m.From == st.Node {
		return nil
	}
	st.mu.Lock()
	defer st.mu.Unlock()
	st.receive(m)
	return nil
}

func (st *Step) hasRanks(numbers ...int) bool {
	return !slices.ContainsFunc(numbers, func(n int) bool { return n < 0 || n >= len(st.NodeOfRank) })
}

func (st *Step) receive(m message) {
	switch m.Kind {
	case kindGone:
		st.rankGone(m.Rank)
	case kindArrived:
		st.nodeArrived(m)
	case kindRelease:
		st.release(m)
	case kindFetch:
		if r := st.ranks[m.Rank]; r != nil {
			reply := func(data []byte) { st.send(message{Kind: kindData, Rank: m.Rank, Data: data}, m.From) }
			r.read(scopeRemote, m.Immediate, reply)
		}
	case kindData:
		if m.Data != nil && st.fetchedBytes+len(m.Data) <= maxFetched {
			st.fetchedBytes += len(m.Data)
			put(&st.fetched, m.Rank, m.Data)
		}
		for _, done := range st.fetches[m.Rank] {
			done(m.Data)
		}
		delete(st.fetches, m.Rank)
	}
}

// put makes a map at its first use: most steps never need one.
func put[K comparable, V any](m *map[K]V, key K, value V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = value
}

func (st *Step) reportGone(number int) {
	if !st.reportedGone && st.gone == nil {
		st.reportedGone = true
		st.send(message{Kind: kindGone, Rank: number}, 0)
	}
}

func (st *Step) rankGone(number int) {
	if st.gone != nil {
		return
	}
	st.gone = &number
	if st.Node == 0 {
		st.sendAll(message{Kind: kindGone, Rank: number})
	}
	st.abortIfStranded()
}

// abortIfStranded ends the step if ranks here wait in a fence for one that has ended.
func (st *Step) abortIfStranded() {
	if f := st.fences[fenceID{}.key()]; st.gone != nil && f != nil && len(f.arrived)+len(f.reported) > 0 {
		go st.abort(*st.gone, 1, "it ended while the other ranks wait for it in MPI")
	}
}

func (id fenceID) key() string { return fmt.Sprint(id.Ranks) + string(id.Name) }

func (st *Step) fenceFor(id fenceID) *fence {
	if f := st.fences[id.key()]; f != nil {
		return f
	}
	f := &fence{arrived: rounds[func(int)]{}, reports: rounds[[]pair]{}, members: len(st.local), parties: len(st.Nodes)}
	if len(id.Ranks) > 0 {
		f.members = 0
		for _, number := range id.Ranks {
			f.nodes = append(f.nodes, st.NodeOfRank[number])
			if st.ranks[number] != nil {
				f.members++
			}
		}
		slices.Sort(f.nodes)
		f.nodes = slices.Clone(slices.Compact(f.nodes))
		f.first, f.parties = f.nodes[0], len(f.nodes)
	}
	put(&st.fences, id.key(), f)
	return f
}

// enterFence calls done, with a number that is new to the step, when all members have entered.
func (r *rank) enterFence(id fenceID, done func(groupID int)) {
	st := r.step
	st.mu.Lock()
	defer st.mu.Unlock()
	f := st.fenceFor(id)
	defer st.abortIfStranded()
	round := f.arrived.add(r.number, done, f.members)
	if round == nil {
		return
	}
	f.reported = append(f.reported, round)
	m := message{Kind: kindArrived, Fence: id}
	if len(id.Ranks) == 0 {
		m.Keys, st.newKeys = st.newKeys, nil
	}
	st.send(m, f.first)
}

func (st *Step) nodeArrived(m message) {
	f := st.fenceFor(m.Fence)
	round := f.reports.add(m.From, m.Keys, f.parties)
	if round == nil {
		return
	}
	st.groups++
	groupID := st.groups*len(st.Nodes) + st.Node // no other node can make the same
	release := message{Kind: kindRelease, Fence: m.Fence, Keys: slices.Concat(round...), GroupID: groupID}
	if len(m.Fence.Ranks) == 0 {
		st.sendAll(release)
	} else {
		st.send(release, f.nodes...)
	}
}

func (st *Step) release(m message) {
	f := st.fences[m.Fence.key()]
	if f == nil || len(f.reported) == 0 {
		return
	}
	for _, p := range m.Keys {
		put(&st.keys, string(p.Key), string(p.Value))
	}
	st.fetched, st.fetchedBytes = nil, 0 // ranks may have committed anew
	for _, done := range f.reported[0] {
		done(m.GroupID)
	}
	f.reported = f.reported[1:]
	if len(f.reported)+len(f.arrived)+len(f.reports) == 0 {
		delete(st.fences, m.Fence.key())
	}
}

// fetch calls done with what a rank has committed for this node, or nil. Unless
// immediate, it waits for the rank's first commit.
func (st *Step) fetch(number int, immediate bool, done func([]byte)) {
	st.mu.Lock()
	defer st.mu.Unlock()
	if r := st.ranks[number]; r != nil {
		r.read(scopeLocal, immediate, done)
		return
	}
	if data, ok := st.fetched[number]; ok {
		done(data)
		return
	}
	put(&st.fetches, number, append(st.fetches[number], done))
	if len(st.fetches[number]) == 1 {
		st.send(message{Kind: kindFetch, Rank: number, Immediate: immediate}, st.NodeOfRank[number])
	}
}

func (r *rank) read(scope byte, immediate bool, done func([]byte)) {
	if r.committed != nil || immediate || r.exited {
		done(r.committed[scope])
		return
	}
	r.readers = append(r.readers, func() { done(r.committed[scope]) })
}

func (r *rank) wakeReaders() {
	for _, reader := range r.readers {
		reader()
	}
	r.readers = nil
}
