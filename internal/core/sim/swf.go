package sim

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-hpc/sluice/api"
)

// MaxProcessors is the largest machine that a trace may describe.
const MaxProcessors = 1 << 20

// The fields of a line that a replay reads, counted from 0.
const (
	numberField = iota
	submitField
	_
	runField
	allocatedField
	_
	_
	requestedField
	limitField
	_
	_
	userField
	fieldsNeeded
)

// A Trace is a log in the Standard Workload Format of the Parallel Workloads Archive.
type Trace struct {
	// Processors is the header's MaxProcs, or 0.
	Processors int
	// Entries are in order of submission. Empty counts those left out because they have no run time or no size.
	Entries []Entry
	Empty   int
}

// An Entry is one job of a trace. Run is cut to Limit.
type Entry struct {
	Number, Submit, Run, Limit, User int64
	Width                            uint32
}

// ReadTrace reads a log. An error names the line.
func ReadTrace(r io.Reader) (*Trace, error) {
	t, lines, n := &Trace{}, bufio.NewScanner(r), 0
	for lines.Scan() {
		n++
		line := strings.TrimSpace(strings.TrimPrefix(lines.Text(), "\ufeff"))
		if err := t.readLine(line); err != nil {
			return nil, cmp.Or(lines.Err(), fmt.Errorf("line %d: %w", n, err))
		}
	}
	if err := lines.Err(); err != nil {
		return nil, fmt.Errorf("line %d: %w", n+1, err)
	}
	if len(t.Entries) == 0 {
		return nil, errors.New("no line holds a job with a run time and a size")
	}
	slices.SortStableFunc(t.Entries, func(a, b Entry) int {
		return cmp.Or(cmp.Compare(a.Submit, b.Submit), cmp.Compare(a.Number, b.Number))
	})
	return t, nil
}

func (t *Trace) readLine(line string) error {
	if comment, ok := strings.CutPrefix(line, ";"); ok || line == "" {
		return t.readHeader(comment)
	}
	var f [fieldsNeeded]int64
	count := 0
	for word := range strings.FieldsSeq(line) {
		value, err := strconv.ParseFloat(word, 64)
		if err != nil || math.IsNaN(value) || count < fieldsNeeded && math.Abs(value) > 1<<40 {
			return fmt.Errorf("field %d is %.40q, which is not a number in range", count+1, word)
		}
		if count < fieldsNeeded {
			f[count] = int64(value)
		}
		count++
	}
	if count < fieldsNeeded {
		return fmt.Errorf("a job has 18 fields, and this line has %d", count)
	}
	width, limit := cmp.Or(max(0, f[requestedField]), f[allocatedField]), cmp.Or(max(0, f[limitField]), f[runField])
	if f[runField] <= 0 || width <= 0 {
		t.Empty++
		return nil
	}
	t.Entries = append(t.Entries, Entry{
		Number: f[numberField], Submit: f[submitField], Run: min(f[runField], limit), Limit: limit,
		User: f[userField], Width: uint32(min(width, math.MaxInt32)),
	})
	return nil
}

func (t *Trace) readHeader(comment string) error {
	_, value, ok := strings.Cut(comment, "MaxProcs:")
	if words := strings.Fields(value); ok && t.Processors == 0 && len(words) > 0 {
		n, err := strconv.Atoi(words[0])
		if err != nil || n > MaxProcessors {
			return fmt.Errorf("MaxProcs is %.40q, which is not a whole number of at most %d", words[0], MaxProcessors)
		}
		t.Processors = max(0, n)
	}
	return nil
}

// Machine returns the trace's own machine: one pool of processors.
func (t *Trace) Machine() (*api.Config, error) {
	if t.Processors == 0 {
		return nil, errors.New("the header has no MaxProcs line")
	}
	layout := &api.Layout{Sockets: 1, CoresPerSocket: uint32(t.Processors), ThreadsPerCore: 1}
	return &api.Config{
		Nodes:      []*api.NodeSpec{{Name: "machine", Layout: layout}},
		Partitions: []*api.Partition{{Name: "all", Nodes: "machine", Default: true, MaxTime: -1}},
		Scheduling: &api.SchedulingPolicy{}, Priority: &api.PriorityPolicy{}, Jobs: &api.JobPolicy{},
	}, nil
}

// Workload turns each entry into a job of one-CPU tasks, with no account, in the default partition.
func (t *Trace) Workload(cfg *api.Config) (*Workload, error) {
	i := slices.IndexFunc(cfg.Partitions, func(p *api.Partition) bool { return p.Default })
	if i < 0 {
		return nil, errors.New("the configuration has no default partition")
	}
	w := &Workload{Config: cfg, Jobs: make([]Job, len(t.Entries))}
	queueing := &api.Queueing{Partitions: []string{cfg.Partitions[i].Name}}
	owners, requests := map[int64]*api.Owner{}, map[uint32]*api.Resources{}
	for i, e := range t.Entries {
		if owners[e.User] == nil {
			owners[e.User] = &api.Owner{Uid: uint32(len(owners) + 1), User: "user" + strconv.FormatInt(e.User, 10)}
		}
		if requests[e.Width] == nil {
			requests[e.Width] = &api.Resources{Tasks: e.Width}
		}
		w.Jobs[i] = Job{
			Number: e.Number, Submit: e.Submit, Run: e.Run, Limit: e.Limit,
			Owner: owners[e.User], Resources: requests[e.Width], Queueing: queueing,
		}
	}
	return w, nil
}
