package state_test

import (
	"bytes"
	"encoding/hex"
	"flag"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// A log means the same in every release: an upgraded controller replays it, and works beside others that are not upgraded yet.
// So testdata has logs that the simulation wrote, in a folder for each feature level, with the digests that they came to.
//
// Never record a released level again. If a test here fails, undo the change to Apply, or make it depend on a
// new feature level. For a new level, record its folder with
//
//	go test ./internal/core/state -run TestRecorded -record

var record = flag.Bool("record", false, "add to the newest feature level logs of what no recorded log has")

// These end the names of a recording's files.
const (
	logSuffix      = ".log.gz"
	digestsSuffix  = ".digests"
	snapshotSuffix = ".snapshot.gz"
)

// recording is a log whose first entry has index 1.
type recording struct {
	entries [][]byte
	// digests has those after some of the entries, by index.
	digests map[uint64]string
	// snapshot was written after one of those.
	snapshot []byte
}

func digestOf(s *state.State) string { return hex.EncodeToString(s.Snapshot().Digest()) }

// replay applies the entries that s lacks, and compares each digest. With restarts, it goes through a snapshot at each.
func (r *recording) replay(t *testing.T, s *state.State, restarts bool) {
	for {
		if want := r.digests[s.Index()]; want != "" {
			if restarts {
				s = reload(t, s)
			}
			if got := digestOf(s); got != want {
				t.Fatalf("after entry %d the digest is %s, and it was recorded as %s", s.Index(), got, want)
			}
		}
		if s.Index() == uint64(len(r.entries)) {
			return
		}
		applyData(t, s, r.entries[s.Index()])
	}
}

func TestRecordedLogs(t *testing.T) {
	paths, err := filepath.Glob("testdata/level*/*" + logSuffix)
	if err != nil {
		t.Fatal(err)
	}
	missing := everyKind()
	for _, path := range paths {
		name := strings.TrimSuffix(path, logSuffix)
		r := readRecording(t, name)
		t.Run(name+"/whole", func(t *testing.T) { r.replay(t, state.New(), false) })
		t.Run(name+"/with restarts", func(t *testing.T) { r.replay(t, state.New(), true) })
		t.Run(name+"/from its snapshot", func(t *testing.T) {
			s, err := state.Load(bytes.NewReader(r.snapshot))
			if err != nil || r.digests[s.Index()] == "" {
				t.Fatalf("the snapshot does not load to an entry that has a digest: %v", err)
			}
			r.replay(t, s, false)
		})
		missing = withoutKinds(missing, kindsIn(t, r.entries))
	}
	if len(missing) > 0 && *record {
		recordLevel(t, missing)
	} else if len(missing) > 0 {
		t.Errorf("no recorded log has %q; have the simulation do that, and record a new feature level", missing)
	}
}

// everyKind lists what the logs must have between them: each part of a decision, each condition,
// and each change of a job's state.
func everyKind() []string {
	kinds := []string{
		"PENDING to RUNNING", "PENDING to CANCELLED", "PENDING to DEADLINE", "RUNNING to SUSPENDED", "SUSPENDED to RUNNING",
		"RUNNING to COMPLETING", "SUSPENDED to COMPLETING", "COMPLETING to PENDING", "COMPLETING to CANCELLED",
		"RUNNING to COMPLETED", "RUNNING to FAILED", "RUNNING to TIMEOUT", "RUNNING to NODE_FAIL", "COMPLETING to PREEMPTED",
		"COMPLETED to PENDING", "CANCELLED to PENDING",
	}
	for _, m := range []proto.Message{
		&storepb.Action{}, &storepb.Submit{}, &storepb.StageChange{}, &storepb.JobEdits{}, &storepb.JobEdit{}, &storepb.Ending{},
		&storepb.Plan{}, &storepb.Preemption{}, &storepb.HostNews{}, &storepb.RunFate{}, &storepb.NodeChange{},
		&storepb.ReservationChange{}, &storepb.SetAside{}, &storepb.Retry{},
	} {
		fields := m.ProtoReflect().Descriptor().Fields()
		for i := range fields.Len() {
			kinds = append(kinds, string(fields.Get(i).FullName()))
		}
	}
	for _, enum := range []protoreflect.EnumDescriptor{storepb.AfterRun(0).Descriptor(), api.ConditionKind(0).Descriptor()} {
		// An entry does not spell out the first value.
		for i := 1; i < enum.Values().Len(); i++ {
			kinds = append(kinds, string(enum.Values().Get(i).FullName()))
		}
	}
	return kinds
}

func withoutKinds(kinds []string, found map[string]bool) []string {
	return slices.DeleteFunc(slices.Clone(kinds), func(kind string) bool { return found[kind] })
}

// kindsIn finds the fields and enum values in a log, and the changes of state that it makes.
func kindsIn(t *testing.T, entries [][]byte) map[string]bool {
	found, s := map[string]bool{}, state.New()
	for _, data := range entries {
		entry, effects := applyData(t, s, data)
		addFields(found, entry.ProtoReflect())
		for _, change := range effects.Changes {
			if change.Old != nil {
				found[fmt.Sprint(job.Shown(change.Old), " to ", job.Shown(change.New))] = true
			}
		}
	}
	return found
}

func addFields(found map[string]bool, m protoreflect.Message) {
	for field, value := range m.Range {
		found[string(field.FullName())] = true
		switch v := value.Interface().(type) {
		case protoreflect.EnumNumber:
			found[string(field.Enum().Values().ByNumber(v).FullName())] = true
		case protoreflect.Message:
			addFields(found, v)
		case protoreflect.List:
			for i := 0; i < v.Len() && field.Message() != nil; i++ {
				addFields(found, v.Get(i).Message())
			}
		}
	}
}
