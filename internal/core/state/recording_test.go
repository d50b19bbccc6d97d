package state_test

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// This file makes, writes and reads the recordings that recorded_test.go replays.

// recordLevel keeps a few of many random histories, which have the missing kinds of thing between them.
func recordLevel(t *testing.T, missing []string) {
	const candidates = 600
	var logs [][][]byte
	var kinds []map[string]bool
	for seed := range uint64(candidates) {
		w := newWorld(t, seed)
		if seed%2 == 1 {
			w.withRetries()
		}
		w.oneLog = true
		w.play()
		logs, kinds = append(logs, w.entries), append(kinds, kindsIn(t, w.entries))
	}
	var chosen []int
	for len(missing) > 0 {
		best, left := 0, missing
		for seed, found := range kinds {
			if rest := withoutKinds(missing, found); len(rest) < len(left) {
				best, left = seed, rest
			}
		}
		if len(left) == len(missing) {
			t.Fatalf("no history has %q", missing)
		}
		chosen, missing = append(chosen, best), left
	}
	folder := fmt.Sprint("testdata/level", storepb.FeatureLevel)
	noError(t, os.MkdirAll(folder, 0o755))
	for _, seed := range chosen {
		name := fmt.Sprint(folder, "/history", seed)
		for _, err := os.Stat(name + logSuffix); err == nil; _, err = os.Stat(name + logSuffix) {
			name += "b" // no recording is ever replaced
		}
		newRecording(t, logs[seed]).write(t, name)
	}
}

// newRecording keeps the largest of the snapshots at its digests.
func newRecording(t *testing.T, entries [][]byte) *recording {
	const entriesPerDigest = 10
	r, s := &recording{entries: entries, digests: map[uint64]string{}}, state.New()
	for _, data := range entries {
		applyData(t, s, data)
		if (len(entries)-int(s.Index()))%entriesPerDigest != 0 {
			continue
		}
		r.digests[s.Index()] = digestOf(s)
		if snapshot := snapshotBytes(t, s); len(snapshot) > len(r.snapshot) {
			r.snapshot = snapshot
		}
	}
	return r
}

// write puts each entry behind its length, and each digest on a line behind its index.
func (r *recording) write(t *testing.T, name string) {
	var log, digests []byte
	for _, data := range r.entries {
		log = protowire.AppendBytes(log, data)
	}
	for _, index := range slices.Sorted(maps.Keys(r.digests)) {
		digests = fmt.Appendln(digests, index, r.digests[index])
	}
	noError(t, os.WriteFile(name+digestsSuffix, digests, 0o644))
	writeCompressed(t, name+logSuffix, log)
	writeCompressed(t, name+snapshotSuffix, r.snapshot)
}

func readRecording(t *testing.T, name string) *recording {
	r := &recording{digests: map[uint64]string{}, snapshot: readCompressed(t, name+snapshotSuffix)}
	for log := readCompressed(t, name+logSuffix); len(log) > 0; {
		data, size := protowire.ConsumeBytes(log)
		noError(t, protowire.ParseError(size))
		r.entries, log = append(r.entries, data), log[size:]
	}
	digests, err := os.ReadFile(name + digestsSuffix)
	noError(t, err)
	for line := range strings.Lines(string(digests)) {
		var index uint64
		var digest string
		_, err := fmt.Sscan(line, &index, &digest)
		noError(t, err)
		r.digests[index] = digest
	}
	if r.digests[uint64(len(r.entries))] == "" {
		t.Fatalf("%s has no digest for its last entry", name)
	}
	return r
}

func writeCompressed(t *testing.T, path string, data []byte) {
	var compressed bytes.Buffer
	out := gzip.NewWriter(&compressed)
	_, err := out.Write(data)
	noError(t, errors.Join(err, out.Close()))
	noError(t, os.WriteFile(path, compressed.Bytes(), 0o644))
}

func readCompressed(t *testing.T, path string) []byte {
	compressed, err := os.ReadFile(path)
	noError(t, err)
	in, err := gzip.NewReader(bytes.NewReader(compressed))
	noError(t, err)
	data, err := io.ReadAll(in)
	noError(t, err)
	return data
}

func noError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
