package hooks

import (
	"os"
	"path/filepath"
	"testing"
)

func TestALineThatAnEarlierLeaderWroteIsNotWrittenAgain(t *testing.T) {
	path := filepath.Join(t.TempDir(), "jobs.txt")
	write := func(f *completionFile, inherited bool, lines ...string) {
		for _, line := range lines {
			if err := f.append(path, line+"\n", inherited); err != nil {
				t.Fatal(err)
			}
		}
	}
	write(&completionFile{}, false, "1", "2")
	next := &completionFile{}
	write(next, true, "1", "2", "2", "3") // two runs of a job can have the same line
	write(next, false, "1")
	if got, _ := os.ReadFile(path); string(got) != "1\n2\n2\n3\n1\n" {
		t.Errorf("the file has %q", got)
	}
}

func TestADeposedLeaderRepeatsNoLineOfTheNext(t *testing.T) {
	path := filepath.Join(t.TempDir(), "jobs.txt")
	deposed, next := &completionFile{}, &completionFile{}
	for _, turn := range []struct {
		leader    *completionFile
		line      string
		inherited bool
	}{
		{deposed, "1", false},
		{next, "1", true}, {next, "2", true}, {next, "3", true},
		{deposed, "2", false}, {deposed, "3", false}, {deposed, "4", false},
		{next, "4", true}, {next, "5", false},
	} {
		if err := turn.leader.append(path, turn.line+"\n", turn.inherited); err != nil {
			t.Fatal(err)
		}
	}
	if got, _ := os.ReadFile(path); string(got) != "1\n2\n3\n4\n5\n" {
		t.Errorf("the file has %q", got)
	}
}
