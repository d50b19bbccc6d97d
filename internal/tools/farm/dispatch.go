package farm

import (
	"container/heap"
	"maps"
	"slices"
)

// Balance is a way to divide tasks among nodes.
type Balance string

// The ways to balance.
const (
	// Dynamic gives each task to the next CPU that falls idle.
	Dynamic Balance = "dynamic"
	// Weighted divides the tasks beforehand, in proportion to each node's slots.
	Weighted Balance = "weighted"
	// RoundRobin divides them beforehand, evenly among the nodes.
	RoundRobin Balance = "round-robin"
)

// Node is a node of the allocation, and the number of tasks that it runs at once.
type Node struct {
	Name  string
	Slots int
}

// Limit deals at most so many slots to the nodes in turn, and leaves out those that get none.
func Limit(nodes []Node, slots int) (dealt []Node) {
	for _, n := range nodes[:min(len(nodes), slots)] {
		dealt = append(dealt, Node{Name: n.Name})
	}
	for before := 0; slots != before; {
		before = slots
		for i := range dealt {
			if slots > 0 && dealt[i].Slots < nodes[i].Slots {
				dealt[i].Slots++
				slots--
			}
		}
	}
	return dealt
}

// report is what a worker says. The first, which is empty, says that it is ready.
type report struct {
	Ended []Result `json:",omitempty"`
	// Returned holds the lines of tasks that waited too long on the node.
	Returned []int `json:",omitempty"`
	// Ahead is how many tasks it wants beyond its slots, to hide the time that asking takes.
	Ahead int `json:",omitempty"`
}

// dispatcher decides who runs what. It does no I/O.
type dispatcher struct {
	Tally
	balance Balance
	retries int
	shared  []Task // for any node
	nodes   []*share
}

// share is one node's part of the work.
type share struct {
	Node
	own    []Task // set aside for it, and not yet sent
	sent   map[int]Task
	window int // how many it may hold
}

func newDispatcher(tasks []Task, tally Tally, nodes []Node, balance Balance, retries int) *dispatcher {
	d := &dispatcher{Tally: tally, balance: balance, retries: retries}
	for _, node := range nodes {
		d.nodes = append(d.nodes, &share{Node: node, sent: map[int]Task{}})
	}
	if balance == Dynamic {
		d.shared = tasks
		return d
	}
	order := &byLoad{slices.Clone(d.nodes), balance == Weighted}
	heap.Init(order)
	for _, t := range tasks {
		order.nodes[0].own = append(order.nodes[0].own, t)
		heap.Fix(order, 0)
	}
	return d
}

// byLoad is a heap with the node on top that would be least loaded by one more task.
type byLoad struct {
	nodes    []*share
	weighted bool
}

func (h *byLoad) Less(i, j int) bool {
	a, b := h.nodes[i], h.nodes[j]
	if h.weighted {
		return (len(a.own)+1)*b.Slots < (len(b.own)+1)*a.Slots
	}
	return len(a.own) < len(b.own)
}
func (h *byLoad) Len() int      { return len(h.nodes) }
func (h *byLoad) Swap(i, j int) { h.nodes[i], h.nodes[j] = h.nodes[j], h.nodes[i] }

// The heap never changes size.
func (h *byLoad) Push(any) {}
func (h *byLoad) Pop() any { return nil }

// next returns the tasks to send to a node now.
func (d *dispatcher) next(node int) (tasks []Task) {
	s := d.nodes[node]
	for _, queue := range []*[]Task{&s.own, &d.shared} {
		for len(*queue) > 0 && len(s.sent) < s.window {
			t := (*queue)[0]
			*queue = (*queue)[1:]
			s.sent[t.Line] = t
			tasks = append(tasks, t)
		}
	}
	return tasks
}

func (d *dispatcher) takeReport(node int, r report) {
	s := d.nodes[node]
	s.window = s.Slots + r.Ahead
	for _, result := range r.Ended {
		t, ok := s.sent[result.Line]
		if !ok {
			continue
		}
		delete(s.sent, t.Line)
		t.Attempts, t.Stale = t.Attempts+1, true
		switch {
		case result.Status == 0:
			d.Succeeded++
		case t.Attempts > d.retries:
			d.Failed++
		default:
			d.shared = append(d.shared, t)
		}
	}
	for _, line := range r.Returned {
		t, ok := s.sent[line]
		delete(s.sent, line)
		if ok && d.balance == Dynamic {
			d.shared = append(d.shared, t)
		} else if ok {
			s.own = append(s.own, t)
		}
	}
}

// lost hands a node's tasks to the rest, but for those that its log shows to have ended.
func (d *dispatcher) lost(node int, logged []Result) {
	s := d.nodes[node]
	// An earlier failure of a task that is now being retried is in the log too, so only a success counts.
	d.takeReport(node, report{Ended: slices.DeleteFunc(logged, func(r Result) bool { return r.Status != 0 })})
	for _, line := range slices.Sorted(maps.Keys(s.sent)) {
		t := s.sent[line]
		t.Stale = true
		d.shared = append(d.shared, t)
	}
	d.shared = append(d.shared, s.own...)
	s.own, s.sent, s.window = nil, nil, 0
}
