// Package state is the cluster's deterministic machine. Apply takes a committed
// command and returns its result and what the outside world must now do; it
// reads no clock, disk or network, so every replica and every replay agree.
//
// A State is not safe for concurrent use. Its records are immutable, so a
// Selection or a Snapshot taken under the caller's lock is read without it.
package state

import (
	"github.com/tidwall/btree"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/core/account"
	"github.com/sluice-hpc/sluice/internal/core/sched"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// Version is the format of the log's commands and of snapshots.
const Version = 1

// State is all that a cluster remembers, other than its history.
type State struct {
	index, epoch uint64
	now          int64
	nextID       uint32

	config       *api.Config
	configDigest []byte
	partitions   map[string]*api.Partition
	nodes        nodeTable
	hosts        map[string]*api.Host
	reservations []*api.Reservation
	site         *storepb.SiteRecord
	book         *account.Book
	sched        *sched.Scheduler
	results      resultCache

	jobs btree.Map[uint32, record]
	// The rest follows from the jobs, and put keeps it so.
	arrays     map[uint32]*array
	dependents map[uint32]*dependents
	names      *btree.BTreeG[nameKey]
	// namesTracked holds the users whose jobs are in names.
	namesTracked map[uint32]bool
	// onHost holds the jobs with a run that the host has not reported ended.
	onHost map[string]*btree.Set[uint32]
	// alarms holds live jobs by when they next need review; ended holds the others by when they ended.
	alarms, ended timeline
	shared        sharedParts

	agenda agenda
	// watched has how some nodes stood before the command in hand.
	watched map[string]*api.NodeEvent
	effects Effects
}

// Effects is what one command asks of the world outside the state.
type Effects struct {
	Changes []Change
	// Ended, Steps and Events are for history.
	Ended  []EndedRun
	Steps  []*api.Step
	Events []*api.NodeEvent
	// Configured is set when the configuration changed.
	Configured bool
	// Nodes are the new records of those that changed, and Reservations is set when any of those did.
	Nodes        []*api.Node
	Reservations bool
	// Accounts is set when the account book changed.
	Accounts bool
}

// Change is a job's record before and after. Old is nil for a new record.
type Change struct {
	Old, New *api.Job
	// Startable is how many copies of New may start.
	Startable int
}

// EndedRun is a run that is over, or a job that ended without one.
type EndedRun struct {
	Job *api.Job
	// Script is shared between jobs, and nil for one that has none.
	Script *string
	// Whole, if not nil, gives Job the command line that it lacks if it never ran. It needs no lock.
	Whole func(*api.Job) *api.Job
}

// New returns the state of a cluster that has no configuration yet.
func New() *State {
	s := &State{
		nextID:       1,
		config:       &api.Config{},
		hosts:        map[string]*api.Host{},
		site:         &storepb.SiteRecord{},
		book:         account.New(),
		arrays:       map[uint32]*array{},
		dependents:   map[uint32]*dependents{},
		names:        btree.NewBTreeGOptions(nameKey.less, btree.Options{NoLocks: true}),
		namesTracked: map[uint32]bool{},
		watched:      map[string]*api.NodeEvent{},
		onHost:       map[string]*btree.Set[uint32]{},
	}
	s.sched = sched.New(s.config, s.book)
	return s
}

// Apply carries out the command at a log index. The effects are valid until the next call.
func (s *State) Apply(index uint64, cmd *storepb.Command) (*storepb.Result, *Effects) {
	s.index = index
	s.effects = Effects{}
	defer s.reportNodes()
	s.advance(cmd.Now)
	key := keyOf(cmd.Actor.GetUid(), cmd.Key)
	if result := s.results.get(key); result != nil {
		return result, &s.effects
	}
	result := &storepb.Result{}
	if err := s.dispatch(cmd, result); err != nil {
		result = &storepb.Result{Fault: fault.From(err).Proto()}
	}
	if s.settle(); len(s.watched) > 0 || s.effects.Configured {
		s.tendReservations()
	}
	s.results.keep(key, result)
	return result, &s.effects
}

// dispatch runs a command's action. One that returns an error has changed nothing.
func (s *State) dispatch(cmd *storepb.Command, result *storepb.Result) (err error) {
	by := actor{cmd.Actor, cmd.Role}
	switch action := cmd.Action.(type) {
	case *storepb.Command_Submit:
		result.Ids, result.Notes, err = s.submit(by, action.Submit, cmd.Outcomes)
	case *storepb.Command_Plan:
		s.carryOut(action.Plan)
	case *storepb.Command_Cancel:
		result.Jobs, err = s.cancel(by, action.Cancel)
	case *storepb.Command_Control:
		result.Jobs, err = s.control(by, action.Control)
	case *storepb.Command_Update:
		result.Jobs, err = s.update(by, action.Update, cmd.Outcomes)
	case *storepb.Command_Release:
		err = s.release(by, action.Release)
	case *storepb.Command_Hello:
		s.register(action.Hello)
	case *storepb.Command_Report:
		s.report(action.Report.Host, action.Report.Report)
	case *storepb.Command_Silence:
		s.silence(action.Silence)
	case *storepb.Command_Nodes:
		err = s.updateNodes(by, action.Nodes)
	case *storepb.Command_Partition:
		err = s.changePartition(action.Partition)
	case *storepb.Command_Reservation:
		result.Name, err = s.changeReservation(action.Reservation)
	case *storepb.Command_Configure:
		err = s.configure(action.Configure)
	case *storepb.Command_Accounts:
		result.Accounts, err = s.book.Change(action.Accounts, cmd.Actor, by.level(), s.now)
		s.effects.Accounts = err == nil
	case *storepb.Command_Site:
		err = s.changeSite(action.Site)
	case *storepb.Command_Restore:
		s.restore(action.Restore)
	}
	return err
}

// Index is the log index of the latest command.
func (s *State) Index() uint64 { return s.index }

// Epoch changes when the cluster is restored from a backup.
func (s *State) Epoch() uint64 { return s.epoch }

// Config is the configuration in force.
func (s *State) Config() *api.Config { return s.config }

// Book is the accounts, for reading.
func (s *State) Book() *account.Book { return s.book }

// Scheduler is for planning and explaining; only the state tells it what happened.
func (s *State) Scheduler() *sched.Scheduler { return s.sched }

// Site is the record of hosts, tokens and controllers.
func (s *State) Site() *storepb.SiteRecord { return s.site }
