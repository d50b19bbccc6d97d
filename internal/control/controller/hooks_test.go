package controller_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/control/sitetest"
	"github.com/sluice-hpc/sluice/internal/core/state"
)

// gatedHook writes a program that notes its job in NAME.began, waits for the file NAME.go, and notes the job in NAME.ended.
func gatedHook(t *testing.T, dir, name string) (path string) {
	path = filepath.Join(dir, name)
	const text = "#!/bin/sh\necho $SLURM_JOB_ID >>$0.began\n" +
		"until [ -e $0.go ]; do sleep 0.02; done\necho $SLURM_JOB_ID >>$0.ended\n"
	if err := os.WriteFile(path, []byte(text), 0o700); err != nil {
		t.Fatal(err)
	}
	return path
}

func wordsIn(path string) []string {
	text, _ := os.ReadFile(path) // until it is there, it has none
	return strings.Fields(string(text))
}

func TestHooksGoOnUnderTheNextLeader(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	prolog, epilog, lines := gatedHook(t, dir, "prolog"), gatedHook(t, dir, "epilog"), filepath.Join(dir, "later", "jobs.txt")
	site := sitetest.New(t, twoNodes+fmt.Sprintf(
		"PrologSlurmctld=%s\nEpilogSlurmctld=%s\nJobCompType=jobcomp/filetxt\nJobCompLoc=%s", prolog, epilog, lines))
	site.AddController("c2")
	site.AddController("c3")
	keeper, user := site.AddCompute("n1").Keeper, site.As(alice)
	await := func(path string, want ...string) {
		t.Helper()
		site.Await(fmt.Sprint(path, " to have ", want), func() bool { return slices.Equal(wordsIn(path), want) })
	}
	do := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	failOver := func(meanwhile func()) {
		former := site.Leader()
		former.Stop()
		meanwhile()
		former.Start()
	}

	// A prolog that is cut short runs again, and the job waits for that.
	id := user.Submit(sitetest.Job())
	var before uint64
	site.Leader().Replica().Read(func(s *state.State) { before = s.Index() })
	await(prolog+".began", "1")
	failOver(func() {})
	await(prolog+".began", "1", "1")
	if launches := keeper.Launches(id); len(launches) > 0 {
		t.Fatal("the job was launched before its prolog had passed")
	}
	do(os.WriteFile(prolog+".go", nil, 0o600))
	keeper.AwaitRun(id)

	// One that has passed does not. An epilog that is cut short does, and a line that could not be written is not lost.
	failOver(func() {})
	keeper.Finish(id)
	await(epilog+".began", "1")
	failOver(func() { do(os.Mkdir(filepath.Dir(lines), 0o700)) })
	await(epilog+".began", "1", "1")
	do(os.WriteFile(epilog+".go", nil, 0o600))
	await(epilog+".ended", "1")
	await(prolog+".began", "1", "1")

	// What is recorded as done is not done again.
	site.Await("the hooks to be recorded as done", func() (done bool) {
		site.Leader().Replica().Read(func(s *state.State) {
			done = min(s.HooksDone().Epilog, s.HooksDone().Completion) > before
		})
		return done
	})
	failOver(func() {})
	second := user.Submit(sitetest.Job())
	keeper.AwaitRun(second)
	keeper.Finish(second)
	if got := user.Wait(second); got != api.JobState_COMPLETED {
		t.Fatalf("the second job is %v", got)
	}
	await(epilog+".ended", "1", "2")
	site.Await("a line for each job", func() bool {
		ids := slices.DeleteFunc(wordsIn(lines), func(word string) bool { return !strings.HasPrefix(word, "JobId=") })
		return slices.Equal(ids, []string{"JobId=1", "JobId=2"})
	})
}
