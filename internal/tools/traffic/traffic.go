// Package traffic owns the message statistics of an MPI step: what turns the
// counter on, the file that it leaves, and the forms in which that is shown.
package traffic

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
)

// Statistics is what the ranks of one step sent.
type Statistics struct {
	Ranks int
	// Flows holds, in order, each pair of ranks that had a message.
	Flows []Flow
	// Collectives is in order of rank and name.
	Collectives []Collective
}

// Flow is the payload that went from one rank to another.
type Flow struct {
	From, To        int
	Messages, Bytes int64
}

// Collective is how often a rank made a collective call, blocking or not.
type Collective struct {
	Rank  int
	Name  string
	Calls int64
}

const (
	version  = 1
	maxRanks = 1 << 24
)

// FileName is the name under which the counter saves a step's statistics.
func FileName(job, step string) string { return "traffic-" + job + "." + step + ".txt" }

// Read parses the counter's file.
func Read(r io.Reader) (*Statistics, error) {
	s, lines := &Statistics{}, bufio.NewScanner(r)
	lines.Scan()
	var v int
	_, err := fmt.Sscanf(lines.Text(), "sluice-traffic %d %d", &v, &s.Ranks)
	if err != nil || v != version || s.Ranks < 1 || s.Ranks > maxRanks {
		return nil, cmp.Or(lines.Err(), fmt.Errorf("not message statistics of version %d", version))
	}
	for number := 2; lines.Scan(); number++ {
		if lines.Text() == "end" {
			s.order()
			return s, nil
		}
		if ok := s.parse(strings.Fields(lines.Text())); !ok {
			return nil, fmt.Errorf("line %d is damaged", number)
		}
	}
	return nil, cmp.Or(lines.Err(), errors.New("the file is cut short"))
}

func (s *Statistics) parse(words []string) (ok bool) {
	ok = true
	number := func(i int, below uint64) int64 {
		n, err := strconv.ParseUint(words[i], 10, 63)
		ok = ok && err == nil && n < below
		return int64(n)
	}
	rank := func(i int) int { return int(number(i, uint64(s.Ranks))) }
	const most = 1 << 62
	switch {
	case len(words) == 5 && words[0] == "pair":
		s.Flows = append(s.Flows, Flow{rank(1), rank(2), number(3, most), number(4, most)})
	case len(words) == 4 && words[0] == "collective" && strconv.CanBackquote(words[2]):
		s.Collectives = append(s.Collectives, Collective{rank(1), words[2], number(3, most)})
	default:
		return false
	}
	return ok
}

// order sorts, and joins the two reports of a pair: what one rank sent, and what the other fetched from it.
func (s *Statistics) order() {
	byPair := func(a, b Flow) int { return cmp.Or(a.From-b.From, a.To-b.To) }
	slices.SortFunc(s.Flows, byPair)
	joined := s.Flows[:0]
	for _, f := range s.Flows {
		if last := len(joined) - 1; last >= 0 && byPair(joined[last], f) == 0 {
			joined[last].Messages += f.Messages
			joined[last].Bytes += f.Bytes
		} else {
			joined = append(joined, f)
		}
	}
	s.Flows = joined
	slices.SortFunc(s.Collectives, func(a, b Collective) int { return cmp.Or(a.Rank-b.Rank, strings.Compare(a.Name, b.Name)) })
}
