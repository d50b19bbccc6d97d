package planner

import (
	"sync"

	"github.com/sluice-hpc/sluice/internal/core/account"
	"github.com/sluice-hpc/sluice/internal/core/sched"
	"github.com/sluice-hpc/sluice/internal/model/node"
)

// maxBacklog bounds the changes that wait for one scheduler. Past it they are dropped, and it is built afresh from a view.
const maxBacklog = 200_000

// size counts an update's changes.
func (u *Update) size() int {
	n := len(u.Jobs) + len(u.Nodes) + len(u.RemovedNodes)
	if u.Reset || u.reachable != nil {
		n++
	}
	if u.ReservationsChanged {
		n += 1 + len(u.Reservations)/16
	}
	for _, a := range u.Accounts {
		n += 1 + len(a.Associations) + len(a.DeletedAssociations) + len(a.Users) + len(a.Accounts) + len(a.Qos) + len(a.Usage)
	}
	return n
}

// An inbox has the updates that a scheduler has yet to follow.
type inbox struct {
	mu      sync.Mutex
	updates []*Update
	backlog int
	// index is that of the latest entry, whether or not it changed anything.
	index uint64
	// following says that updates has every change since the scheduler's view. If not, it needs a new one.
	following bool
}

// put returns the backlog.
func (in *inbox) put(u *Update) int {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.index = max(in.index, u.Index)
	switch size := u.size(); {
	case size == 0 || !in.following:
	case u.Reset || in.backlog+size > maxBacklog:
		in.updates, in.backlog, in.following = nil, 0, false
	default:
		in.updates, in.backlog = append(in.updates, u), in.backlog+size
	}
	return in.backlog
}

func (in *inbox) take() (updates []*Update, index uint64, following bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	updates, in.updates, in.backlog = in.updates, nil, 0
	return updates, in.index, in.following
}

// restart empties the inbox, and says whether it is to collect updates from now on.
func (in *inbox) restart(following bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.updates, in.backlog, in.following = nil, 0, following
}

// A mirror is a scheduler, with its own account book, that follows the state.
// Only its inbox may be touched by more than one goroutine at a time.
type mirror struct {
	planner *Planner
	inbox   inbox

	scheduler *sched.Scheduler
	book      *account.Book
	// index is the last entry of the log that the scheduler knows of.
	index uint64
	// savesPower is of the scheduler's configuration.
	savesPower bool
}

// catchUp brings the scheduler up to date.
func (m *mirror) catchUp() {
	updates, index, following := m.inbox.take()
	if following {
		m.follow(updates, index)
		return
	}
	view := m.takeView()
	m.begin(view, m.learning(view))
	m.addJobs(view)
}

// learning is what the scheduler knows of run times, to be kept when it is built again. It is nil if there is none yet.
func (m *mirror) learning(view *View) *sched.Learning {
	if m.scheduler == nil {
		return nil
	}
	return m.scheduler.Learning(view.Now)
}

func (m *mirror) takeView() (view *View) {
	m.planner.options.View(func(v *View) {
		view = v
		m.inbox.restart(true)
	})
	return view
}

// begin makes a scheduler that has all of a view but its jobs. With no learning, it starts from the stored habits.
func (m *mirror) begin(view *View, learning *sched.Learning) {
	if view.Staged != nil {
		// They come as new jobs once they are queued, or never, so the book must not count them yet.
		for j := range view.Staged {
			view.Book.Observe(j, nil, view.Now)
		}
	}
	s := sched.New(view.Config, view.Book)
	if learning != nil {
		s.Inherit(learning)
	} else {
		s.Remember(view.Habits)
	}
	for host, ok := range m.planner.reachableHosts() {
		s.SetReachable(host, ok)
	}
	for _, n := range view.Nodes {
		s.SetNode(n)
	}
	s.SetReservations(view.Reservations)
	m.scheduler, m.book, m.index, m.savesPower = s, view.Book, view.Index, node.SavesPower(view.Config)
}

func (m *mirror) addJobs(view *View) {
	for j, startable := range view.Jobs {
		m.scheduler.Observe(nil, j, view.Now)
		m.scheduler.Offer(j, startable)
	}
}

func (m *mirror) follow(updates []*Update, index uint64) {
	var reservations *Update // only the last list matters
	for _, u := range updates {
		for _, records := range u.Accounts {
			m.book.Put(records, u.Now)
		}
		for _, n := range u.Nodes {
			m.scheduler.SetNode(n)
		}
		for _, change := range u.Jobs {
			m.book.Observe(change.Old, change.New, u.Now)
			m.scheduler.Observe(change.Old, change.New, u.Now)
			m.scheduler.Offer(change.New, change.Startable)
		}
		for _, name := range u.RemovedNodes {
			m.scheduler.RemoveNode(name)
		}
		if u.reachable != nil {
			m.scheduler.SetReachable(u.reachable.host, u.reachable.ok)
		}
		if u.ReservationsChanged {
			reservations = u
		}
	}
	if reservations != nil {
		m.scheduler.SetReservations(reservations.Reservations)
	}
	m.index = max(m.index, index)
}

// drop frees the scheduler.
func (m *mirror) drop() {
	m.inbox.restart(false)
	m.scheduler, m.book = nil, nil
}
