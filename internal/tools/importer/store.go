package importer

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/model/jobenv"
)

const noStateFolder fault.Kind = "Slurm's state folder cannot be read"

// A jobStore reads two things from Slurm's StateSaveLocation that no command gives exactly. `sacct --env-vars` needs a setting,
// and cannot tell a variable from the second line of another. And every listing joins a script's arguments with blanks.
type jobStore struct {
	dir string
	// state is the file in which Slurm saves its jobs.
	state []byte
	// following has, for each script, the places in state after its name, by the string that comes next.
	following map[string]map[string][]int
}

// environment reads a job's, which is a count of four bytes and then that many strings, each ended by a NUL.
func (s *jobStore) environment(id uint32) (jobenv.Env, error) {
	if _, err := os.ReadDir(s.dir); err != nil {
		return nil, fault.Hintf(noStateFolder, "%v", err).
			Hintf("it holds the environments of waiting jobs, so run --waiting as root on a host that has it")
	}
	path := filepath.Join(s.dir, fmt.Sprint("hash.", id%10), fmt.Sprint("job.", id), "environment")
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if len(data) >= 4 {
		entries := strings.Split(string(data[4:]), "\x00")
		if count := int(binary.NativeEndian.Uint32(data)); count == len(entries)-1 {
			return entries[:count], nil
		}
	}
	return nil, fmt.Errorf("%s does not have the form that is expected", path)
}

// stringAt reads a string of the state file: its length in four bytes, which counts the NUL that ends it.
func (s *jobStore) stringAt(at int) (_ string, end int, ok bool) {
	if at+4 > len(s.state) {
		return "", 0, false
	}
	end = at + 4 + int(binary.BigEndian.Uint32(s.state[at:]))
	if end == at+4 || end > len(s.state) || s.state[end-1] != 0 {
		return "", 0, false
	}
	return string(s.state[at+4 : end-1]), end, true
}

// arguments returns the words that were joined to make a script's arguments. Nothing else of the file's layout is assumed than
// that they follow the script's name, and they count only if they come to the same text.
func (s *jobStore) arguments(ctx context.Context, script, joined string) ([]string, error) {
	// Slurm saves its jobs a few seconds after a change.
	const patience = 10 * time.Second
	for deadline := time.Now().Add(patience); ; {
		switch found := s.divisions(script, joined); {
		case len(found) == 1:
			return found[0], nil
		case len(found) > 1:
			return nil, errors.New("two jobs have its arguments, with other quotes")
		case time.Now().After(deadline):
			return nil, errors.New("its arguments are not in Slurm's state folder, and listings have them without quotes")
		case s.state != nil:
			select {
			case <-time.After(time.Second):
			case <-ctx.Done():
				return nil, ctx.Err()
			}
		}
		var err error
		if s.state, err = os.ReadFile(filepath.Join(s.dir, "job_state")); err != nil {
			return nil, err
		}
		s.following = map[string]map[string][]int{}
	}
}

// divisions lists the different lists of words that follow a script's name and come to joined.
func (s *jobStore) divisions(script, joined string) (found [][]string) {
	if s.state == nil {
		return nil
	}
	places := s.index(script)
	for cut := 0; cut <= len(joined); cut++ {
		if cut < len(joined) && joined[cut] != ' ' {
			continue
		}
		for _, at := range places[joined[:cut]] {
			var words []string
			for word, end, ok := s.stringAt(at); ok && strings.HasPrefix(joined, strings.Join(words, " ")); word, end,
				ok = s.stringAt(end) {
				if words = append(words, word); strings.Join(words, " ") == joined {
					found = append(found, words)
					break
				}
			}
		}
	}
	slices.SortFunc(found, slices.Compare)
	return slices.CompactFunc(found, slices.Equal)
}

func (s *jobStore) index(script string) map[string][]int {
	if s.following[script] == nil {
		places, name := map[string][]int{}, []byte(script+"\x00")
		for at := 0; ; {
			i := bytes.Index(s.state[at:], name)
			if i < 0 {
				break
			}
			at += i + len(name)
			if next, _, ok := s.stringAt(at); ok {
				places[next] = append(places[next], at)
			}
		}
		s.following[script] = places
	}
	return s.following[script]
}
