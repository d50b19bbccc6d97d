package history

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

func environmentWith(common, own string) *Environment {
	encode := func(variable string) []byte {
		part, _ := proto.Marshal(&storepb.Environment{Variables: []string{variable}})
		return part
	}
	return new(Environment(func() (_, _ []byte) { return encode(common), encode(own) }))
}

// A part is kept in its job's row or under its hash, by its size. One as long as a hash must not be taken for one.
func TestEnvironmentsOfEverySizeAreKeptAndErased(t *testing.T) {
	s, now := open(t), time.Now().Unix()
	s.RetainEnvironments(0)
	for id := uint32(1); id < 2*smallPart; id++ {
		j, variable := ran(id, 1000, now, now), "SECRET="+strings.Repeat("x", int(id))
		s.Add(uint64(id), []Run{{Job: j, Environment: environmentWith(variable, variable+"y")}}, nil)
		if got := variablesOf(t, s, j); !slices.Equal(got, []string{variable, variable + "y"}) {
			t.Fatalf("job %d has %q", id, got)
		}
	}
	must(t, s.write(func(db *database) error { return db.eraseEnvironments(now + 1) }))
	if filesHold(t, s.path, "SECRET") {
		t.Error("an environment has outlived its time")
	}
}

// filesHold reports whether a database, or its write-ahead log, has some text anywhere.
func filesHold(t *testing.T, path, text string) bool {
	return slices.ContainsFunc([]string{path, path + "-wal"}, func(name string) bool {
		data, err := os.ReadFile(name)
		if !os.IsNotExist(err) {
			must(t, err)
		}
		return bytes.Contains(data, []byte(text))
	})
}

func variablesOf(t *testing.T, s *Store, j *api.Job) (variables []string) {
	take := func(_ int, _ *string, env *storepb.Environment) { variables = env.GetVariables() }
	must(t, s.Payloads(t.Context(), []*api.Job{j}, take))
	return variables
}

func TestEnvironmentsLeaveNoTrace(t *testing.T) {
	const jobs, day = 600, 24 * 3600
	s, now := open(t), time.Now().Unix()
	s.RetainEnvironments(0)
	// Many small rows of both ages share pages, and move among them as those split.
	var failed []*api.Job
	for id := uint32(1); id <= jobs; id++ {
		end, age := now, "FRESH"
		if id%2 == 0 {
			end, age = now-3*day, "STALE"
		}
		j := changed(ran(id, 1000, end-1, end), func(j *api.Job) { j.State = api.JobState_FAILED })
		failed = append(failed, j)
		s.Add(uint64(id), []Run{{Job: j, Environment: environmentWith("HOME="+age, fmt.Sprint("KEY=", age, id))}}, nil)
	}
	peer := open(t)
	peer.RetainEnvironments(0)
	must(t, s.Export(t.Context(), 0, jobs, peer.Import))
	if got := variablesOf(t, peer, failed[1]); !slices.Equal(got, []string{"HOME=STALE", "KEY=STALE2"}) {
		t.Errorf("another controller has %q", got)
	}
	backup := filepath.Join(t.TempDir(), "backup.db")
	must(t, s.Backup(t.Context(), backup))
	if filesHold(t, backup, "KEY=") {
		t.Error("the backup has environments")
	}

	// Job 1 is retried, and completes.
	s.Add(jobs+1, runs(changed(ran(1, 1000, now, now), func(j *api.Job) { j.Run = 1 })), nil)
	must(t, s.Sync())
	s.RetainEnvironments(2 * day)
	if got := variablesOf(t, s, failed[1]); got != nil {
		t.Errorf("an environment is given out after its time: %q", got)
	}
	must(t, s.write(func(db *database) error { return db.eraseEnvironments(now - 2*day) }))
	if filesHold(t, s.path, "STALE") || variablesOf(t, s, failed[0]) != nil {
		t.Error("an environment has outlived its time, or its job's completion")
	}
	got := variablesOf(t, s, failed[2])
	if !slices.Equal(got, []string{"HOME=FRESH", "KEY=FRESH3"}) || !filesHold(t, s.path, "FRESH3") {
		t.Errorf("a recent job has %q", got)
	}
}

// A retry must take no longer in a history of millions of jobs than in a small one.
func TestARetryScansNoTable(t *testing.T) {
	s, now := open(t), time.Now().Unix()
	s.RetainEnvironments(0)
	j := ran(1, 1000, now, now)
	s.Add(1, []Run{{Job: j, Script: []byte("#!/bin/sh"), Environment: environmentWith("A=1", "B=2")}}, nil)
	_, err := s.Family(1)
	must(t, err)
	variablesOf(t, s, j)
	planned := 0
	must(t, s.read(t.Context(), func(db *database) error {
		for sql := range db.statements {
			plan, _, err := db.Prepare("EXPLAIN QUERY PLAN " + sql)
			must(t, err)
			for ; plan.Step(); planned++ {
				if step := plan.ColumnRawText(3); bytes.HasPrefix(step, []byte("SCAN")) {
					t.Errorf("%s: %s", step, sql)
				}
			}
			must(t, plan.Close())
		}
		return nil
	}))
	if planned < 6 {
		t.Errorf("the plans have only %d steps", planned)
	}
}
