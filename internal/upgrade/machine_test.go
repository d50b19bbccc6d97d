package upgrade

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/control/history"
	"github.com/sluice-hpc/sluice/internal/control/journal"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/job"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/logpb"
)

// today is the bare state machine of this release.
type today struct{ *state.State }

func (m *today) Apply(e journal.Entry) (*state.Effects, error) {
	entry := &storepb.Entry{}
	if err := proto.Unmarshal(e.Data, entry); err != nil {
		return nil, err
	}
	return m.State.Apply(e.Index, entry)
}

func (m *today) Snapshot() func(io.Writer) error { return m.State.Snapshot().Write }

func (m *today) Restore(snapshot io.Reader) (err error) {
	m.State, err = state.Load(snapshot)
	return err
}

// replica is today's machine inside the wrapper.
type replica struct {
	journal.Machine[*state.Effects]
	t     *testing.T
	inner *today
	past  *history.Store
}

func newReplica(t *testing.T) *replica {
	past, err := history.Open(filepath.Join(t.TempDir(), "history.db"))
	check(t, err)
	t.Cleanup(func() { check(t, past.Close()) })
	r := &replica{t: t, past: past}
	r.forget()
	return r
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (r *replica) forget() {
	r.inner = &today{state.New()}
	r.Machine = Wrap(r.inner, r.past)
}

func (r *replica) restart() {
	var snapshot bytes.Buffer
	check(r.t, r.Snapshot()(&snapshot))
	r.forget()
	check(r.t, r.Restore(&snapshot))
}

func (r *replica) try(index uint64, m proto.Message) error {
	data, err := proto.Marshal(m)
	check(r.t, err)
	_, err = r.Apply(journal.Entry{Index: index, Data: data})
	return err
}

func (r *replica) apply(index uint64, m proto.Message) {
	r.t.Helper()
	check(r.t, r.try(index, m))
}

// firstEntry is what a new leader commits.
func firstEntry(now int64) *storepb.Entry { return &storepb.Entry{Version: state.Version, Now: now} }

// A recorded entry has the snapshot that release 0.1.0 took after it, if it took one.
type recorded struct {
	index    uint64
	command  *logpb.Command
	snapshot []byte
}

// readRecording reads a file that internal/state/replay_test.go describes.
func readRecording(t *testing.T, path string) (start []byte, entries []recorded) {
	data, err := os.ReadFile(path)
	check(t, err)
	unzipped, err := gzip.NewReader(bytes.NewReader(data))
	check(t, err)
	in, first := bufio.NewReader(unzipped), &wrapperspb.BytesValue{}
	check(t, protodelim.UnmarshalFrom(in, first))
	for {
		if _, err := in.Peek(1); err != nil {
			return first.Value, entries
		}
		index, command, snapshot := &wrapperspb.UInt64Value{}, &logpb.Command{}, &wrapperspb.BytesValue{}
		for _, m := range []proto.Message{index, command, &logpb.Result{}, &wrapperspb.BytesValue{}, snapshot} {
			check(t, protodelim.UnmarshalFrom(in, m))
		}
		entries = append(entries, recorded{index.Value, command, snapshot.Value})
	}
}

// One controller replays a whole log, one restarts from its own snapshots on the way, and one is sent the last snapshot.
func TestEveryWayToAStateConvertsAlike(t *testing.T) {
	paths, err := filepath.Glob("internal/state/testdata/*.gz")
	if err != nil || len(paths) == 0 {
		t.Fatalf("no recordings: %v", err)
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			start, entries := readRecording(t, path)
			// The simulation's queue is empty in the end.
			for entries = entries[:len(entries)*3/4]; len(entries[len(entries)-1].snapshot) == 0; {
				entries = entries[:len(entries)-1]
			}
			last := entries[len(entries)-1]
			replayer, restarter, newcomer := newReplica(t), newReplica(t), newReplica(t)
			check(t, replayer.Restore(bytes.NewReader(start)))
			check(t, restarter.Restore(bytes.NewReader(start)))
			check(t, newcomer.Restore(bytes.NewReader(last.snapshot)))
			for i, e := range entries {
				replayer.apply(e.index, e.command)
				restarter.apply(e.index, e.command)
				if i%40 == 20 {
					restarter.restart()
				}
			}
			for _, r := range []*replica{replayer, restarter, newcomer} {
				r.apply(last.index+1, firstEntry(last.command.Now))
				r.restart()
				compareJobs(t, r.inner.State, last.snapshot)
				if !bytes.Equal(r.inner.State.Snapshot().Digest(), replayer.inner.State.Snapshot().Digest()) {
					t.Error("the digests differ")
				}
			}
		})
	}
}

func compareJobs(t *testing.T, s *state.State, oldSnapshot []byte) {
	in, count := bufio.NewReader(bytes.NewReader(oldSnapshot)), 0
	check(t, protodelim.UnmarshalFrom(in, &logpb.SnapshotHead{}))
	for part := (&logpb.SnapshotPart{}); !part.Last; {
		check(t, protodelim.UnmarshalFrom(in, part))
		jobs, err := job.Unpack(part.Jobs)
		check(t, err)
		count += len(jobs)
		for _, want := range jobs {
			got := s.Job(want.Id)
			if lacksMemory(got.GetResources()) {
				t.Errorf("job %d has no memory: %v", got.Id, got.Resources)
			}
			if lacksMemory(want.Resources) {
				want.Resources = got.GetResources()
			}
			if !proto.Equal(got, want) {
				t.Errorf("got  %v\nwant %v", got, want)
			}
		}
	}
	if all, _ := s.Size(); all != count || count == 0 {
		t.Errorf("%d jobs became %d", count, all)
	}
}

func oldCommand(cmd *logpb.Command) *logpb.Command {
	cmd.Version, cmd.Now, cmd.Actor = 1, 1_800_000_000, &api.Owner{Uid: 1000}
	return cmd
}

func oldCluster(t *testing.T) *replica {
	r, layout := newReplica(t), &api.Layout{Sockets: 1, CoresPerSocket: 1, ThreadsPerCore: 1}
	r.apply(1, oldCommand(&logpb.Command{Action: &logpb.Command_Configure{Configure: &api.Config{
		Nodes:      []*api.NodeSpec{{Name: "n1", MemoryMib: 100, Layout: layout}},
		Partitions: []*api.Partition{{Name: "all", Nodes: "n1", Default: true}},
	}}}))
	return r
}

func oldSubmission() *logpb.Command {
	return oldCommand(&logpb.Command{Action: &logpb.Command_Submit{Submit: &api.SubmitRequest{Jobs: []*api.JobSpec{{}}}}})
}

func TestAnOldEntryCanBeSetAside(t *testing.T) {
	r := oldCluster(t)
	r.apply(2, oldSubmission())
	aside := &storepb.Action{Kind: &storepb.Action_SetAside{SetAside: &storepb.SetAside{HoldAll: true}}}
	r.apply(3, &storepb.Entry{Version: state.Version, Decisions: []*storepb.Decision{{Actions: []*storepb.Action{aside}}}})
	r.apply(4, oldSubmission())
	r.apply(5, firstEntry(oldSubmission().Now))
	if before, after := r.inner.Job(1), r.inner.Job(2); before.GetHold() != api.Hold_HELD_BY_ADMIN || after == nil {
		t.Errorf("the jobs are %v and %v", before, after)
	}
}

func TestAnOldEntryAfterANewOneStopsTheReplica(t *testing.T) {
	r := oldCluster(t)
	r.apply(2, firstEntry(oldSubmission().Now))
	for range 2 {
		if err := r.try(3, oldSubmission()); err == nil || !strings.Contains(err.Error(), "format 1") {
			t.Errorf("got %v", err)
		}
		r.restart()
	}
}
