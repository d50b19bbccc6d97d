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
