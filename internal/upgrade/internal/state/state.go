// Package state is release 0.1.0's state machine. Apply judges a raw request as that release did, and
// reads no clock, disk or network. A State is not safe for concurrent use, but a Snapshot of it is.
package state

import (
	"github.com/tidwall/btree"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/account"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/logpb"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/sched"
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
	site         *logpb.SiteRecord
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
	// parsed has the last dependency that the command in hand spelled out.
	parsed map[string]*api.Dependency
}

// Effects is what one command asks of the world outside the state.
type Effects struct {
	// Ended, Steps and Events are for history.
	Ended  []EndedRun
	Steps  []*api.Step
	Events []*api.NodeEvent
	// Configured is set when the configuration changed.
	Configured bool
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
		site:         &logpb.SiteRecord{},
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
func (s *State) Apply(index uint64, cmd *logpb.Command) (*logpb.Result, *Effects) {
	s.index = index
	s.effects, s.parsed = Effects{}, nil
	defer s.reportNodes()
	s.advance(cmd.Now)
	key := keyOf(cmd.Actor.GetUid(), cmd.Key)
	if result := s.results.get(key); result != nil {
		return result, &s.effects
	}
	result := &logpb.Result{}
	if err := s.dispatch(cmd, result); err != nil {
		result = &logpb.Result{Fault: fault.From(err).Proto()}
	}
	if s.settle(); len(s.watched) > 0 || s.effects.Configured {
		s.tendReservations()
	}
	s.results.keep(key, result)
	return result, &s.effects
}

// dispatch runs a command's action. One that returns an error has changed nothing.
func (s *State) dispatch(cmd *logpb.Command, result *logpb.Result) (err error) {
	by := actor{cmd.Actor, cmd.Role}
	switch action := cmd.Action.(type) {
	case *logpb.Command_Submit:
		result.Ids, result.Notes, err = s.submit(by, action.Submit, cmd.Outcomes)
	case *logpb.Command_Plan:
		s.carryOut(action.Plan)
	case *logpb.Command_Cancel:
		result.Jobs, err = s.cancel(by, action.Cancel)
	case *logpb.Command_Control:
		result.Jobs, err = s.control(by, action.Control)
	case *logpb.Command_Update:
		result.Jobs, err = s.update(by, action.Update, cmd.Outcomes)
	case *logpb.Command_Release:
		err = s.release(by, action.Release)
	case *logpb.Command_Hello:
		s.register(action.Hello)
	case *logpb.Command_Report:
		s.report(action.Report.Host, action.Report.Report)
	case *logpb.Command_Silence:
		s.silence(action.Silence)
	case *logpb.Command_Nodes:
		err = s.updateNodes(by, action.Nodes)
	case *logpb.Command_Partition:
		err = s.changePartition(action.Partition)
	case *logpb.Command_Reservation:
		result.Name, err = s.changeReservation(action.Reservation)
	case *logpb.Command_Configure:
		err = s.configure(action.Configure)
	case *logpb.Command_Accounts:
		result.Accounts, err = s.book.Change(action.Accounts, cmd.Actor, by.level(), s.now)
	case *logpb.Command_Site:
		err = s.changeSite(action.Site)
	case *logpb.Command_Restore:
		s.restore(action.Restore)
	}
	return err
}

// Index is the log index of the latest command.
func (s *State) Index() uint64 { return s.index }

// Config is the configuration in force.
func (s *State) Config() *api.Config { return s.config }

// Now is the cluster's time as of the latest command.
func (s *State) Now() int64 { return s.now }
