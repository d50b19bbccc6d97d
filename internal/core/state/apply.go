package state

import (
	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// Effects is what one entry asks of the world outside the state.
type Effects struct {
	// Stale says that the entry was decided on another state than this, and changed nothing.
	Stale   bool
	Changes []Change
	// Nodes holds the records that were put. No entry both puts a node and removes it.
	Nodes        []*api.Node
	RemovedNodes []string
	// Rearranged names the hosts that have gained or lost a node, and GoneHosts those that have left the cluster.
	Rearranged, GoneHosts []string
	// Accounts holds the changes to accounts, in order.
	Accounts []*storepb.AccountRecords
	// Configured and Reserved are set when the configuration, or the reservations, changed.
	Configured, Reserved bool
	// Automated is set when a crontab or a trigger changed. Fired holds the triggers whose programs are to run.
	Automated bool
	Fired     []*api.Trigger
	// Digest is the leader's request to take a digest, or the one that it took.
	Digest *storepb.Digest

	// The rest is for history.
	Ended        []EndedRun
	Steps        []*api.Step
	Events       []*api.NodeEvent
	Transactions []*api.Transaction
	Amendments   []*storepb.AmendRuns
	// Imported holds runs that ended in Slurm. They are apart from Ended, so that no mail or hook follows them.
	Imported []*api.JobRun
}

// Change is a job's record before and after. Old is nil for a new record.
type Change struct {
	Old, New *api.Job
	// Startable is how many jobs the scheduler may now start from the record: 0 or 1, or more for an array.
	Startable int
}

// EndedRun is a run that is over, or a job that ended without one.
type EndedRun struct {
	Job *api.Job
	// Last says that the job is not being requeued.
	Last    bool
	Payload Payload
	// WithCommandLine, if not nil, gives Job the command line that it lacks if it never ran. It needs no lock.
	WithCommandLine func(*api.Job) *api.Job
}

// Apply carries out the entry at a log index, and keeps parts of it. The effects are valid until the next call.
// After an error the state may be half changed, and must not be used.
func (s *State) Apply(index uint64, entry *storepb.Entry) (*Effects, error) {
	if err := Readable(entry); err != nil {
		return nil, err
	}
	s.effects = Effects{Stale: entry.Base != 0 && entry.Base != s.index}
	s.index = index
	if s.effects.Stale {
		return &s.effects, nil
	}
	s.receipts.age(entry.Now - s.now)
	s.now = s.Clock(entry.Now)
	s.nextID = max(s.nextID, entry.NextId)
	for _, decision := range entry.Decisions {
		for _, action := range decision.Actions {
			if err := s.act(action); err != nil {
				return nil, err
			}
		}
		s.receipts.keep(decision.Receipt)
		s.reportTransactions(decision.Transactions)
	}
	s.settle(int(entry.ReviewLimit))
	s.reportNodes()
	return &s.effects, nil
}

func (s *State) act(action *storepb.Action) error {
	switch a := action.Kind.(type) {
	case *storepb.Action_Submit:
		return s.submit(a.Submit)
	case *storepb.Action_Stage:
		return s.stage(a.Stage)
	case *storepb.Action_StageChange:
		return s.changeStage(a.StageChange)
	case *storepb.Action_Edits:
		return s.editJobs(a.Edits)
	case *storepb.Action_Retry:
		return s.retry(a.Retry)
	case *storepb.Action_Plan:
		s.carryOut(a.Plan)
	case *storepb.Action_Host:
		s.hear(a.Host)
	case *storepb.Action_Forget:
		s.forget(a.Forget.Ids)
	case *storepb.Action_Nodes:
		return s.changeNodes(a.Nodes)
	case *storepb.Action_Configure:
		s.configure(a.Configure)
	case *storepb.Action_Partitions:
		s.setPartitions(a.Partitions.Partitions)
	case *storepb.Action_Reservations:
		s.changeReservations(a.Reservations)
	case *storepb.Action_Accounts:
		s.book.Put(a.Accounts, s.now)
		s.effects.Accounts = append(s.effects.Accounts, a.Accounts)
	case *storepb.Action_Site:
		s.changeSite(a.Site)
	case *storepb.Action_Restore:
		return s.restore(a.Restore)
	case *storepb.Action_SetAside:
		return s.setAside(a.SetAside)
	case *storepb.Action_RaiseLevel:
		s.level = max(s.level, a.RaiseLevel)
	case *storepb.Action_AmendRuns:
		s.effects.Amendments = append(s.effects.Amendments, a.AmendRuns)
	case *storepb.Action_HooksDone:
		s.advanceHooks(a.HooksDone)
	case *storepb.Action_Automation:
		s.changeAutomation(a.Automation)
	case *storepb.Action_Import:
		s.takeImport(a.Import)
	case *storepb.Action_Digest:
		s.effects.Digest = a.Digest
	default:
		return errUnknownAction
	}
	return nil
}

// clockTolerance is how many seconds two leaders' clocks plausibly differ by.
const clockTolerance = 3600

// Clock is the cluster's time after an entry that a leader stamps with now. It does not go back for a leader
// whose clock is a little behind, but it does when one that was far ahead has been set right.
func (s *State) Clock(now int64) int64 {
	if now > s.now || now < s.now-clockTolerance {
		return now
	}
	return s.now
}
