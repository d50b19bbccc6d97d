package state

import (
	"github.com/tidwall/btree"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/core/account"
	"github.com/sluice-hpc/sluice/internal/core/ledger"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// State is all that a cluster remembers, other than its history.
type State struct {
	index, epoch uint64
	level        uint32
	now          int64
	nextID       uint32

	config       *api.Config
	configDigest []byte
	partitions   map[string]*api.Partition
	// withDynamicNodes is nil until it is needed.
	withDynamicNodes *api.Config
	nodes            nodeTable
	hosts            map[string]*api.Host
	// reservations is in order of start, and is replaced whole, never changed.
	reservations  []*api.Reservation
	site          *storepb.SiteRecord
	book          *account.Book
	habits        map[uint32][]*storepb.Habit
	receipts      receipts
	crontabs      []*api.Crontab
	triggers      []*api.Trigger
	lastTriggerID uint32
	// hooksDone is replaced whole, never changed.
	hooksDone *storepb.HooksDone
	// importedUsage is what Slurm had at the last import, and is replaced whole too.
	importedUsage *storepb.ImportedUsage

	jobs   btree.Map[uint32, record]
	stages btree.Map[uint64, *stage]
	agenda agenda

	// The rest follows from the jobs, and put keeps it so.
	ledger     ledger.Ledger
	arrays     map[uint32]*array
	dependents map[uint32]*dependents
	// stranded has the waiting jobs with a condition that failed, each under that condition's job, which may be forgotten.
	stranded dependents
	// notifications holds the jobs whose --notify command is due, by owner.
	notifications btree.Set[uint64]
	// conditions has the ConditionLoad of each user's jobs.
	conditions map[uint32]int
	// names orders the live jobs of the users in namesTracked, for singleton dependencies.
	names        *btree.BTreeG[nameKey]
	namesTracked map[uint32]bool
	// onHost holds the jobs with a run that the host has not reported ended.
	onHost map[string]*btree.Set[uint32]
	// alarms holds live jobs by when they next need review; ended holds the others by when they ended.
	alarms, ended timeline
	shared        sharedParts

	// nodesBefore has how some nodes stood before the entry that is being applied.
	nodesBefore map[string]*api.NodeEvent
	effects     Effects
}

// New returns the state of a cluster that has no configuration yet.
func New() *State {
	return &State{
		level:        firstLevel,
		nextID:       1,
		config:       &api.Config{},
		hosts:        map[string]*api.Host{},
		site:         &storepb.SiteRecord{},
		book:         account.New(),
		habits:       map[uint32][]*storepb.Habit{},
		arrays:       map[uint32]*array{},
		dependents:   map[uint32]*dependents{},
		conditions:   map[uint32]int{},
		names:        btree.NewBTreeGOptions(nameKey.less, btree.Options{NoLocks: true}),
		namesTracked: map[uint32]bool{},
		onHost:       map[string]*btree.Set[uint32]{},
	}
}

// Index is the log index of the latest entry.
func (s *State) Index() uint64 { return s.index }

// Epoch changes when the cluster is restored from a backup.
func (s *State) Epoch() uint64 { return s.epoch }

// NextID is the lowest job id that has never been given out.
func (s *State) NextID() uint32 { return s.nextID }

// Book is the accounts, for reading.
func (s *State) Book() *account.Book { return s.book }

// Ledger is what running jobs hold, for reading.
func (s *State) Ledger() *ledger.Ledger { return &s.ledger }
