package step

import (
	"bytes"
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// How far srun reads its input ahead of the slowest task. A keeper drops a caller that goes twice as far. Each piece costs the
// keeper memory for every task, so input that comes a few bytes at a time must be limited by their number too.
const (
	// StdinWindow is in bytes.
	StdinWindow = 8 << 20
	// StdinPieces is in messages.
	StdinPieces = 8192
)

// Untaken tracks the pieces of a step's input that not every task has taken. The zero value is empty.
type Untaken struct {
	// Sent and Taken count bytes from the start of the input.
	Sent, Taken uint64
	// ends holds the offset just past each piece.
	ends []uint64
}

// Send notes a piece.
func (u *Untaken) Send(size int) {
	u.Sent += uint64(size)
	if u.Sent > u.Taken {
		u.ends = append(u.ends, u.Sent)
	}
}

// Take notes that every task has taken the input up to an offset.
func (u *Untaken) Take(offset uint64) {
	u.Taken = offset
	for len(u.ends) > 0 && u.ends[0] <= offset {
		u.ends = u.ends[1:]
	}
}

// Exceeds reports whether more than so many windows are untaken.
func (u *Untaken) Exceeds(windows int) bool {
	return u.Sent > u.Taken+uint64(windows)*StdinWindow || len(u.ends) > windows*StdinPieces
}

// Route says where one of a step's standard streams leads.
type Route struct {
	// Pattern names a file, if the stream is one.
	Pattern string
	// OnNodes is set if the file differs by task or node, so that the nodes open it and not srun.
	OnNodes bool
	// Emptied is set if the nodes share the file. srun has emptied it, as one node could wipe out what another has written.
	Emptied bool
	none    bool
	// only is the one rank that is connected, or -1.
	only int
}

// Routes reads --input, --output and --error. Errors go where output does, unless they have a place of their own.
func Routes(spec *hostpb.StepSpec) (stdin, stdout, stderr Route) {
	p := spec.Program
	routes := [3]Route{}
	for i, text := range [3]string{p.GetStdin(), p.GetStdout(), cmp.Or(p.GetStderr(), p.GetStdout())} {
		r := Route{only: -1}
		switch n, err := strconv.ParseUint(text, 10, 31); {
		case spec.Terminal != nil:
			r.only = 0
		case strings.EqualFold(text, "none"), text == "/dev/null":
			r.none = true
		case spec.Kind == hostpb.StepKind_STEP_BATCH && i == 2 && (text == "/dev/stdout" || text == "/dev/stderr"):
			r = routes[1]
		case spec.Kind == hostpb.StepKind_STEP_BATCH:
			r.Pattern, r.OnNodes, r.none = text, true, text == ""
		case spec.Async && i == 0 && !NamesFile(text):
			r.none = true
		case spec.Async:
			r.Pattern, r.OnNodes = text, true
			if !NamesFile(text) {
				r.Pattern = asyncOutput
			}
			r.Emptied = i > 0 && !variesByPlace(r.Pattern)
		case text == "", text == "-", strings.EqualFold(text, "all"):
		case err == nil:
			r.only = int(n)
		default:
			r.Pattern, r.OnNodes = text, variesByPlace(text)
		}
		routes[i] = r
	}
	return routes[0], routes[1], routes[2]
}

// asyncOutput is where an asynchronous step writes unless it names a file.
const asyncOutput = "slurm-%J.out"

// NamesFile reports whether the value of --input, --output or --error is other than srun's own stream.
func NamesFile(text string) bool {
	_, err := strconv.ParseUint(text, 10, 31)
	return err != nil && text != "" && text != "-" && !strings.EqualFold(text, "all")
}

func variesByPlace(pattern string) bool {
	for _, symbol := range strings.Split(strings.ReplaceAll(pattern, "%%", ""), "%")[1:] {
		if symbol = strings.TrimLeft(symbol, "0123456789"); symbol != "" && strings.ContainsAny(symbol[:1], "tnN") {
			return true
		}
	}
	return false
}

// Connects reports whether a task has the stream at all.
func (r Route) Connects(rank int) bool { return !r.none && (r.only < 0 || r.only == rank) }

// Relayed reports whether the stream passes through srun.
func (r Route) Relayed() bool { return !r.none && !r.OnNodes }

// Labeller puts a task's rank before each line of one of its streams.
type Labeller struct {
	prefix  string
	midLine bool
}

// NewLabeller pads the rank to the width of the highest among so many tasks.
func NewLabeller(rank, tasks int) *Labeller {
	return &Labeller{prefix: fmt.Sprintf("%*d: ", len(strconv.Itoa(tasks-1)), rank)}
}

// Append adds data, labelled, to out.
func (l *Labeller) Append(out, data []byte) []byte {
	for line := range bytes.Lines(data) {
		if !l.midLine {
			out = append(out, l.prefix...)
		}
		out = append(out, line...)
		l.midLine = line[len(line)-1] != '\n'
	}
	return out
}
