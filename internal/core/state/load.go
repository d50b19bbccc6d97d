package state

import (
	"bufio"
	"cmp"
	"fmt"
	"io"

	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// Load reads a snapshot.
func Load(in io.Reader) (*State, error) {
	l := loader{State: New(), in: bufio.NewReaderSize(in, bufferSize)}
	head := &storepb.Head{}
	if err := l.read(head); err != nil {
		return nil, damaged(err)
	}
	if err := checkFormat(head.Version, head.Level); err != nil {
		return nil, fmt.Errorf("the snapshot is of another release: %w", err)
	}
	if err := l.loadHead(head); err != nil {
		return nil, damaged(err)
	}
	for last := false; !last; {
		section := &storepb.Section{}
		if err := l.read(section); err != nil {
			return nil, damaged(err)
		}
		if err := l.loadSection(section); err != nil {
			return nil, damaged(err)
		}
		last = section.Last
	}
	l.rebuild(head)
	return l.State, nil
}

func damaged(err error) error { return fmt.Errorf("the snapshot is damaged: %w", err) }

type loader struct {
	*State
	in      *bufio.Reader
	scripts []*string
	bases   []*environment
}

func (l *loader) read(m proto.Message) error {
	return protodelim.UnmarshalOptions{MaxSize: -1}.UnmarshalFrom(l.in, m)
}

func (l *loader) loadHead(head *storepb.Head) error {
	l.index, l.epoch, l.now, l.nextID = head.Index, head.Epoch, head.Now, head.NextId
	l.level, l.nodes.lastID, l.receipts.clock = max(firstLevel, head.Level), head.LastNodeId, head.ReceiptClock
	l.reservations, l.site = head.Reservations, cmp.Or(head.Site, l.site)
	for _, host := range head.Hosts {
		l.hosts[host.Name] = host
	}
	l.keepHabits(&storepb.Plan{Habits: head.Scheduler.GetHabits()})
	l.book.Load(head.Accounts)
	l.configure(&storepb.Configure{Config: head.Config, Digest: head.ConfigDigest})
	l.crontabs, l.triggers, l.lastTriggerID = head.Crontabs, head.Triggers, head.LastTriggerId
	l.importedUsage = head.ImportedUsage
	l.hooksDone = head.HooksDone
	return l.changeNodes(&storepb.NodeChange{Put: head.Nodes})
}

func (l *loader) loadSection(section *storepb.Section) error {
	for _, receipt := range section.Receipts {
		l.receipts.add(receipt, receipt.Time)
	}
	if section.Stage != nil {
		return l.stage(section.Stage)
	}
	list := section.Jobs
	for _, script := range list.GetScripts() {
		l.scripts = append(l.scripts, l.shared.script(script))
	}
	for _, env := range list.GetEnvironments() {
		l.bases = append(l.bases, &environment{env.Variables, env.Limits})
	}
	l.shared.adoptAll(list.GetParts())
	jobs, err := unpackJobs(list, len(l.scripts), len(l.bases))
	if err != nil {
		return err
	}
	for i, j := range jobs {
		stored := list.Jobs[i]
		r := record{job: j, run: stored.RunState, ended: job.Ended(j), notificationDue: stored.NotificationDue}
		if stored.Script > 0 {
			r.payload = &payload{l.scripts[stored.Script-1], l.bases[stored.Environment-1], string(stored.Variation)}
		}
		l.jobs.Load(j.Id, r)
		l.reindex(record{}, r)
	}
	return nil
}

// rebuild makes what follows from the jobs, once they are all there.
func (l *loader) rebuild(head *storepb.Head) {
	for _, outcome := range head.Arrays {
		if a := l.arrays[outcome.JobId]; a != nil {
			a.outcome, a.quotas = outcome, l.deal(a)
		}
	}
	for r := range l.live {
		l.trackNames(r.job)
		l.watch(r.job)
		l.book.Observe(nil, r.job, l.now)
	}
	l.agenda, l.nodesBefore, l.effects = agenda{}, nil, Effects{}
	// Which of their targets moved is not stored, and to judge a condition once more does no harm.
	for _, id := range head.Unreviewed {
		l.agenda.review.Insert(id)
		for _, c := range l.Job(id).GetDependency().GetConditions() {
			l.noteMoved(c.JobId)
		}
	}
}
