package state

import (
	"bufio"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/tidwall/btree"
	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/job"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/logpb"
)

// partSize is how many jobs or results go in one part of a snapshot.
const partSize = 4096

const bufferSize = 64 << 10

// Snapshot is the state at one moment.
type Snapshot struct {
	head    *logpb.SnapshotHead
	jobs    *btree.Map[uint32, record]
	results []keptResult
}

// Snapshot takes a view in time that does not grow with the queue.
func (s *State) Snapshot() *Snapshot {
	head := &logpb.SnapshotHead{
		Version: Version, Index: s.index, Epoch: s.epoch, Now: s.now, NextId: s.nextID, ResultClock: s.results.clock,
		Config: s.config, ConfigDigest: s.configDigest, Nodes: s.nodes.copies(), Hosts: s.Hosts(),
		Reservations: s.reservations, Accounts: s.book.Save(), Scheduler: s.sched.Memory(), Site: s.site,
	}
	for _, id := range slices.Sorted(maps.Keys(s.arrays)) {
		head.Arrays = append(head.Arrays, cloneOutcome(s.arrays[id].outcome))
	}
	return &Snapshot{head, s.jobs.Copy(), s.results.queue}
}

// Write writes the snapshot as Load reads it.
func (v *Snapshot) Write(out io.Writer) error {
	return v.Walk(func(m proto.Message) error {
		_, err := protodelim.MarshalTo(out, m)
		return err
	})
}

// Walk passes the SnapshotHead and then each SnapshotPart to emit, which must neither change nor keep them.
func (v *Snapshot) Walk(emit func(proto.Message) error) error {
	w := snapshotWriter{emit: emit, scripts: map[*string]uint32{}, bases: map[*environment]uint32{}}
	size := min(partSize, v.jobs.Len())
	w.copies, w.details = make([]api.Job, size), make([]logpb.StoredJob, size)
	w.write(v.head)
	var batch []record
	v.jobs.Scan(func(_ uint32, r record) bool {
		if batch = append(batch, r); len(batch) == partSize {
			w.writeJobs(batch)
			batch = batch[:0]
		}
		return w.err == nil
	})
	w.writeJobs(batch)
	for results := range slices.Chunk(v.results, partSize) {
		part := &logpb.SnapshotPart{}
		for _, kept := range results {
			part.Results = append(part.Results, &logpb.StoredResult{Key: kept.key[:], Time: kept.time, Result: []byte(kept.encoded)})
		}
		w.write(part)
	}
	w.write(&logpb.SnapshotPart{Last: true})
	return w.err
}

type snapshotWriter struct {
	emit    func(proto.Message) error
	err     error
	scripts map[*string]uint32
	bases   map[*environment]uint32
	// These are used again for each part.
	copies  []api.Job
	details []logpb.StoredJob
}

func (w *snapshotWriter) write(m proto.Message) {
	if w.err == nil {
		w.err = w.emit(m)
	}
}

func (w *snapshotWriter) writeJobs(records []record) {
	part := &logpb.SnapshotPart{}
	jobs := make([]*api.Job, len(records))
	for i, r := range records {
		jobs[i] = job.CopyTo(&w.copies[i], r.job)
		stored := &w.details[i]
		*stored = logpb.StoredJob{Run: r.run}
		if p := r.payload; p != nil {
			if w.scripts[p.script] == 0 {
				w.scripts[p.script] = uint32(len(w.scripts) + 1)
				part.Scripts = append(part.Scripts, []byte(*p.script))
			}
			if w.bases[p.base] == 0 {
				w.bases[p.base] = uint32(len(w.bases) + 1)
				part.Environments = append(part.Environments, &logpb.Variables{Variables: p.base.variables, Limits: p.base.limits})
			}
			stored.Script, stored.Environment, stored.Particulars = w.scripts[p.script], w.bases[p.base], []byte(p.encoded)
		}
		part.Details = append(part.Details, stored)
	}
	part.Jobs = job.Pack(jobs)
	w.write(part)
}

// Load reads a snapshot.
func Load(in io.Reader) (*State, error) {
	l := loader{State: New(), in: bufio.NewReaderSize(in, bufferSize)}
	head := &logpb.SnapshotHead{}
	if err := l.read(head); err != nil {
		return nil, err
	}
	if head.Version != Version {
		return nil, fmt.Errorf("the snapshot has format version %d, and this release reads version %d", head.Version, Version)
	}
	l.loadHead(head)
	for part := (&logpb.SnapshotPart{}); !part.Last; {
		part = &logpb.SnapshotPart{}
		if err := l.read(part); err != nil {
			return nil, err
		}
		if err := l.loadPart(part); err != nil {
			return nil, fmt.Errorf("the snapshot is damaged: %w", err)
		}
	}
	l.finish(head)
	return l.State, nil
}

type loader struct {
	*State
	in      *bufio.Reader
	scripts []*string
	bases   []*environment
}

func (l *loader) read(m proto.Message) error {
	if err := (protodelim.UnmarshalOptions{MaxSize: -1}).UnmarshalFrom(l.in, m); err != nil {
		return fmt.Errorf("the snapshot is damaged: %w", err)
	}
	return nil
}

func (l *loader) loadHead(head *logpb.SnapshotHead) {
	l.index, l.epoch, l.now, l.nextID = head.Index, head.Epoch, head.Now, head.NextId
	l.results.clock = head.ResultClock
	l.setConfig(own(head.Config))
	l.configDigest, l.reservations, l.site = head.ConfigDigest, head.Reservations, own(head.Site)
	l.nodes = newNodeTable(l.config, head.Nodes)
	for _, host := range head.Hosts {
		l.hosts[host.Name] = host
	}
	l.book.Load(head.Accounts)
	l.book.Configure(l.config)
}

func (l *loader) loadPart(part *logpb.SnapshotPart) error {
	for _, stored := range part.Results {
		kept := keptResult{time: stored.Time, encoded: string(stored.Result)}
		copy(kept.key[:], stored.Key)
		l.results.add(kept)
	}
	for _, script := range part.Scripts {
		l.scripts = append(l.scripts, l.shared.script(script))
	}
	for _, variables := range part.Environments {
		l.bases = append(l.bases, &environment{variables.Variables, variables.Limits})
	}
	l.shared.adoptLists(part.Jobs)
	jobs, err := job.Unpack(part.Jobs)
	if err != nil {
		return err
	}
	if len(jobs) != len(part.Details) {
		return fmt.Errorf("%d jobs have %d details", len(jobs), len(part.Details))
	}
	for i, j := range jobs {
		stored := part.Details[i]
		r := record{job: j, run: stored.Run, ended: job.Ended(j)}
		if int(stored.Script) > len(l.scripts) || int(stored.Environment) > len(l.bases) || (stored.Script == 0) != (stored.Environment == 0) {
			return fmt.Errorf("job %d has lost its script or environment", j.Id)
		}
		if stored.Script > 0 {
			r.payload = &payload{l.scripts[stored.Script-1], l.bases[stored.Environment-1], string(stored.Particulars)}
		}
		l.jobs.Load(j.Id, r)
		l.reindex(record{}, r)
	}
	return nil
}

// finish rebuilds what follows from the jobs, once they are all there.
func (l *loader) finish(head *logpb.SnapshotHead) {
	for _, outcome := range head.Arrays {
		if a := l.arrays[outcome.JobId]; a != nil {
			a.outcome, a.room = outcome, l.deal(a)
		}
	}
	for r := range l.live {
		l.trackNames(r.job)
		l.watch(r.job)
		l.book.Observe(nil, r.job, l.now)
	}
	l.rebuildScheduler(head.Scheduler)
	l.agenda = agenda{}
}
