package importer

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
)

// endStates are those in which a run can have ended, as sacct takes them.
const endStates = "BF,CA,CD,DL,F,NF,OOM,PR,RQ,RS,RV,TO"

// maxFieldBytes is above the longest command line that Slurm keeps.
const maxFieldBytes = 16 << 20

// A runTable reads sacct's lines.
type runTable struct {
	slurm Slurm
	// columns has the place of each of runFields that this release of Slurm has.
	columns map[string]int
	names   []string
}

func (s Slurm) runTable(ctx context.Context) (*runTable, error) {
	out, err := s.output(ctx, "sacct", "--helpformat")
	t, known := &runTable{slurm: s, columns: map[string]int{}}, strings.Fields(out)
	for name := range strings.FieldsSeq(runFields) {
		if slices.Contains(known, name) {
			t.columns[name], t.names = len(t.names), append(t.names, name)
		}
	}
	return t, err
}

// A row is one line of sacct.
type row struct {
	columns map[string]int
	values  []string
}

func (r row) text(name string) string {
	if i, ok := r.columns[name]; ok {
		return r.values[i]
	}
	return ""
}

// number is 0 for a word such as Unknown or None.
func (r row) number(name string) int64 {
	n, _ := strconv.ParseInt(r.text(name), 10, 64)
	return n
}

// each yields the runs that ended from one time until just before another.
func (t *runTable) each(ctx context.Context, from, to time.Time, yield func(*api.JobRun) error) error {
	const layout = "2006-01-02T15:04:05"
	var run *api.JobRun
	finish := func() error {
		if run == nil || run.Job.EndTime < from.Unix() || run.Job.EndTime >= to.Unix() {
			return nil
		}
		return yield(run)
	}
	err := t.slurm.rows(ctx, t.names, func(values []string) (err error) {
		r := row{t.columns, values}
		if _, step, isStep := strings.Cut(r.text("JobIDRaw"), "."); !isStep {
			if err = finish(); err == nil {
				run, err = runIn(r)
			}
		} else if run != nil {
			addStep(run, step, r)
		}
		return err
	}, "--duplicates", "--noconvert", "--state="+endStates,
		"--starttime="+from.UTC().Format(layout), "--endtime="+to.UTC().Format(layout))
	if err != nil {
		return err
	}
	return finish()
}

// rows yields the values of each line of sacct. The slice is reused.
//
// Names, comments and command lines can hold any character, a line break included. So each field is ended by a word that
// no user can have foreseen, and a line is known by its number of fields.
func (s Slurm) rows(ctx context.Context, fields []string, yield func([]string) error, args ...string) error {
	delimiter := []byte("|" + rand.Text()[:10])
	read := func(out io.Reader) error {
		scanner := bufio.NewScanner(out)
		scanner.Buffer(make([]byte, 256<<10), maxFieldBytes)
		scanner.Split(func(data []byte, _ bool) (int, []byte, error) {
			if field, _, found := bytes.Cut(data, delimiter); found {
				return len(field) + len(delimiter), field, nil
			}
			return 0, nil, nil
		})
		values := make([]string, 0, len(fields))
		for scanner.Scan() {
			if values = append(values, scanner.Text()); len(values) == len(fields) {
				values[0] = strings.TrimPrefix(values[0], "\n")
				if err := yield(values); err != nil {
					return err
				}
				values = values[:0]
			}
		}
		if scanner.Err() == nil && len(values) > 0 {
			return fault.Hintf(unreadable, "sacct stopped in the middle of a line")
		}
		return scanner.Err()
	}
	return s.stream(ctx, read, "sacct", append(args,
		"--allusers", "--noheader", "--parsable", "--delimiter="+string(delimiter), "--format="+strings.Join(fields, ","))...)
}
