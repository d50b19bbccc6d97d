package state

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"

	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/logpb"
)

// TestRecordingsReplay holds this copy to what release 0.1.0 itself did. The recordings were made inside that release's Apply,
// under its seeded simulation (sim), random requests for GPUs, accounts, reservations and topologies (random), and real commands (real).
//
// A recording is a snapshot and then, for each entry: its index, the command, the result, a digest of what went to history,
// and either a snapshot or nothing. Each is a message behind its length.
func TestRecordingsReplay(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.gz")
	if err != nil || len(paths) == 0 {
		t.Fatalf("no recordings: %v", err)
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) { replay(t, open(t, path)) })
	}
}

func replay(t *testing.T, in *bufio.Reader) {
	s, err := Load(bytes.NewReader(read[wrapperspb.BytesValue](t, in).Value))
	if err != nil {
		t.Fatal(err)
	}
	for !exhausted(in) {
		index, cmd := read[wrapperspb.UInt64Value](t, in).Value, read[logpb.Command](t, in)
		got, effects := s.Apply(index, proto.CloneOf(cmd))
		if want := read[logpb.Result](t, in); !proto.Equal(withoutAdvice(got), withoutAdvice(want)) {
			t.Fatalf("entry %d: %v\ngot  %v\nwant %v", index, cmd, got, want)
		}
		if !bytes.Equal(historyDigest(effects), read[wrapperspb.BytesValue](t, in).Value) {
			t.Fatalf("entry %d: %v\nhistory differs: %v", index, cmd, effects)
		}
		if want := read[wrapperspb.BytesValue](t, in).Value; len(want) > 0 {
			compareSnapshot(t, s, want)
		}
	}
}

func compareSnapshot(t *testing.T, s *State, recorded []byte) {
	var written bytes.Buffer
	if err := s.Snapshot().Write(&written); err != nil {
		t.Fatal(err)
	}
	ours, theirs := bufio.NewReader(&written), bufio.NewReader(bytes.NewReader(recorded))
	if got, want := read[logpb.SnapshotHead](t, ours), read[logpb.SnapshotHead](t, theirs); !proto.Equal(got, want) {
		t.Fatalf("the snapshot at %d begins\n%v\nwant\n%v", s.index, got, want)
	}
	for !exhausted(theirs) {
		if got, want := readPart(t, ours), readPart(t, theirs); !proto.Equal(got, want) {
			t.Fatalf("the snapshot at %d has\n%v\nwant\n%v", s.index, got, want)
		}
	}
}

func readPart(t *testing.T, in *bufio.Reader) *logpb.SnapshotPart {
	part := read[logpb.SnapshotPart](t, in)
	for _, stored := range part.Results {
		result := &logpb.Result{}
		err := proto.Unmarshal(stored.Result, result)
		if err == nil {
			stored.Result, err = proto.Marshal(withoutAdvice(result))
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return part
}

// withoutAdvice keeps of each refusal its kind, and of the notes whether there are any.
// This copy does not work out why no node suits a job, nor which other partition would.
func withoutAdvice(result *logpb.Result) *logpb.Result {
	result = proto.CloneOf(result)
	faults := []*api.Fault{result.Fault}
	for _, refused := range result.Jobs.GetFaults() {
		faults = append(faults, refused.Fault)
	}
	for _, f := range faults {
		if f != nil {
			f.Preface, f.Hints = nil, nil
		}
	}
	result.Notes = make([]string, min(1, len(result.Notes)))
	return result
}

func historyDigest(e *Effects) []byte {
	sum := sha256.New()
	add := func(m proto.Message) { _, _ = protodelim.MarshalTo(sum, m) } // a hash takes everything
	for _, run := range e.Ended {
		if run.Whole == nil {
			add(run.Job)
			continue
		}
		add(run.Whole(run.Job))
		sum.Write([]byte(*run.Script))
	}
	for _, step := range e.Steps {
		add(step)
	}
	for _, event := range e.Events {
		add(event)
	}
	return sum.Sum(nil)
}

func open(t *testing.T, path string) *bufio.Reader {
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	in, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		t.Fatal(err)
	}
	return bufio.NewReader(in)
}

func exhausted(in *bufio.Reader) bool {
	_, err := in.Peek(1)
	return errors.Is(err, io.EOF)
}

func read[T any, P interface {
	*T
	proto.Message
}](t *testing.T, in *bufio.Reader) P {
	t.Helper()
	m := P(new(T))
	if err := (protodelim.UnmarshalOptions{MaxSize: -1}).UnmarshalFrom(in, m); err != nil {
		t.Fatal(err)
	}
	return m
}
