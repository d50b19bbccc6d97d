package state

import (
	"bufio"
	"cmp"
	"io"
	"slices"

	"github.com/tidwall/btree"
	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/internal/core/account"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// A section of a snapshot is full at sectionRecords jobs or receipts, or at about sectionBytes of scripts and the like.
const (
	sectionRecords = 4096
	sectionBytes   = 4 << 20
)

const bufferSize = 64 << 10

// Snapshot is the state at one moment. Write or Digest may be called once, without the state's lock.
type Snapshot struct {
	head     *storepb.Head
	book     *account.Book
	jobs     *btree.Map[uint32, record]
	stages   []*storepb.Stage
	receipts []*keptReceipt
}

// Snapshot takes a view in time that does not grow with the queue.
func (s *State) Snapshot() *Snapshot {
	head := &storepb.Head{
		Version: Version, Level: s.level, Index: s.index, Epoch: s.epoch, Now: s.now,
		NextId: s.nextID, LastNodeId: s.nodes.lastID, HooksDone: s.hooksDone,
		Crontabs: s.crontabs, Triggers: s.triggers, LastTriggerId: s.lastTriggerID, ImportedUsage: s.importedUsage,
		Config: s.config, ConfigDigest: s.configDigest, Hosts: s.Hosts(), Reservations: s.reservations, Site: s.site,
		Scheduler: s.Habits(), ReceiptClock: s.receipts.clock, Unreviewed: s.agenda.review.Keys(),
	}
	for _, e := range s.nodes.list {
		head.Nodes = append(head.Nodes, s.nodes.stored(e))
	}
	for _, a := range s.arrays {
		head.Arrays = append(head.Arrays, cloneOutcome(a.outcome))
	}
	v := &Snapshot{head: head, book: s.book.Clone(), jobs: s.jobs.Copy(), receipts: s.receipts.queue}
	s.stages.Scan(func(id uint64, g *stage) bool {
		for _, part := range g.parts {
			v.stages = append(v.stages, &storepb.Stage{Id: id, Parts: []*storepb.Submit{part}})
		}
		return true
	})
	return v
}

// finishHead does the part of making the head that need not hold up the state.
func (v *Snapshot) finishHead() *storepb.Head {
	v.head.Accounts = v.book.Save()
	slices.SortFunc(v.head.Arrays, func(a, b *storepb.Outcome) int { return cmp.Compare(a.JobId, b.JobId) })
	return v.head
}

// Write writes the snapshot as Load reads it.
func (v *Snapshot) Write(out io.Writer) error {
	w := snapshotWriter{
		out: bufio.NewWriterSize(out, bufferSize), scripts: map[*string]uint32{}, bases: map[*environment]uint32{},
	}
	w.write(v.finishHead())
	v.jobs.Scan(func(_ uint32, r record) bool {
		w.addJob(r)
		return w.err == nil
	})
	w.flushJobs()
	for _, part := range v.stages {
		w.write(&storepb.Section{Stage: part})
	}
	for some := range slices.Chunk(v.receipts, sectionRecords) {
		section := &storepb.Section{}
		for _, kept := range some {
			section.Receipts = append(section.Receipts, kept.decode())
		}
		w.write(section)
	}
	w.write(&storepb.Section{Last: true})
	if w.err != nil {
		return w.err
	}
	return w.out.Flush()
}

type snapshotWriter struct {
	out *bufio.Writer
	err error
	// scripts and bases number those that have been written.
	scripts map[*string]uint32
	bases   map[*environment]uint32

	// The rest is of the section in hand.
	jobs   storepb.Jobs
	packer Packer
	bytes  int
}

func (w *snapshotWriter) write(m proto.Message) {
	if w.err == nil {
		_, w.err = protodelim.MarshalTo(w.out, m)
	}
}

func (w *snapshotWriter) addJob(r record) {
	stored := w.packer.Pack(r.job)
	stored.RunState, stored.NotificationDue = r.run, r.notificationDue
	if p := r.payload; p != nil {
		stored.Script, stored.Environment, stored.Variation = w.scriptRef(p.script), w.baseRef(p.base), []byte(p.encoded)
		w.bytes += len(p.encoded)
	}
	w.jobs.Jobs = append(w.jobs.Jobs, stored)
	if len(w.jobs.Jobs) == sectionRecords || w.bytes > sectionBytes {
		w.flushJobs()
	}
}

func (w *snapshotWriter) scriptRef(script *string) uint32 {
	if w.scripts[script] == 0 {
		w.scripts[script] = uint32(len(w.scripts) + 1)
		w.jobs.Scripts = append(w.jobs.Scripts, []byte(*script))
		w.bytes += len(*script)
	}
	return w.scripts[script]
}

func (w *snapshotWriter) baseRef(base *environment) uint32 {
	if w.bases[base] == 0 {
		w.bases[base] = uint32(len(w.bases) + 1)
		w.jobs.Environments = append(w.jobs.Environments, &storepb.Environment{Variables: base.variables, Limits: base.limits})
		for _, variable := range base.variables {
			w.bytes += len(variable)
		}
	}
	return w.bases[base]
}

func (w *snapshotWriter) flushJobs() {
	w.jobs.Parts = w.packer.Parts()
	w.write(&storepb.Section{Jobs: &w.jobs})
	w.jobs, w.packer, w.bytes = storepb.Jobs{}, Packer{}, 0
}
