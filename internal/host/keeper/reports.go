package keeper

import (
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/net/wire"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

const (
	// lazyDelay is how long a record that is in no hurry waits for its successor.
	lazyDelay = 20 * time.Millisecond
	// maxRecords bounds one report, and so one entry of the controller's log.
	maxRecords = 1000
)

// reporter numbers what the controller must learn, and keeps it until that is acknowledged.
type reporter struct {
	mu      sync.Mutex
	changed sync.Cond
	conn    *wire.Conn
	// open gathers records until the link is ready for them. kept are numbered and not acknowledged.
	open     *hostpb.Report
	kept     []*hostpb.Report
	sequence uint64
	// sent is the last sequence number written to conn.
	sent      uint64
	heartbeat bool
	// lazy holds the start records that are still held back.
	lazy map[runID]*api.Step
}

func newReporter() *reporter {
	r := &reporter{lazy: map[runID]*api.Step{}}
	r.changed.L = &r.mu
	return r
}

func (r *reporter) add(change func(*hostpb.Report)) {
	if r.open != nil && len(r.open.Steps)+len(r.open.Ends) >= maxRecords {
		r.seal()
	}
	if r.open == nil {
		r.open = &hostpb.Report{}
	}
	change(r.open)
	r.changed.Broadcast()
}

func (r *reporter) seal() {
	if r.open != nil {
		r.sequence++
		r.open.Sequence = r.sequence
		r.kept, r.open = append(r.kept, r.open), nil
	}
}

// step reports a step's start or end. The start of a script that was held back goes first.
func (r *reporter) step(s *api.Step) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.release(runID{s.JobId, s.Run})
	r.add(func(report *hostpb.Report) { report.Steps = append(report.Steps, s) })
}

// lazyStep reports the start of a script only if it does not end first, which halves the records of an array of short jobs.
func (r *reporter) lazyStep(s *api.Step) {
	id := runID{s.JobId, s.Run}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lazy[id] = s
	time.AfterFunc(lazyDelay, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.release(id)
	})
}

func (r *reporter) release(id runID) {
	if s := r.lazy[id]; s != nil {
		delete(r.lazy, id)
		r.add(func(report *hostpb.Report) { report.Steps = append(report.Steps, s) })
	}
}

// end reports the end of a run, with the record of its script if it had one.
func (r *reporter) end(end *hostpb.RunEnd, script *api.Step) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.lazy, runID{end.Id.JobId, end.Id.Run})
	r.add(func(report *hostpb.Report) {
		if script != nil {
			report.Steps = append(report.Steps, script)
		}
		report.Ends = append(report.Ends, end)
	})
}

func (r *reporter) trouble(t *hostpb.Trouble) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.add(func(report *hostpb.Report) { report.Troubles = append(report.Troubles, t) })
}

// adopt takes the records of another keeper's report.
func (r *reporter) adopt(other *hostpb.Report) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.add(func(report *hostpb.Report) {
		report.Steps, report.Ends = append(report.Steps, other.Steps...), append(report.Ends, other.Ends...)
		report.Troubles = append(report.Troubles, other.Troubles...)
	})
}

func (r *reporter) beat() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.heartbeat = true
	r.changed.Broadcast()
}

// acknowledge forgets the reports up to a number, and returns the ends that were in them.
func (r *reporter) acknowledge(sequence uint64) (ends []*hostpb.RunEnd) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for len(r.kept) > 0 && r.kept[0].Sequence <= sequence {
		ends = append(ends, r.kept[0].Ends...)
		r.kept[0], r.kept = nil, r.kept[1:]
	}
	return ends
}

// attach makes conn the link, in place of any other.
func (r *reporter) attach(conn *wire.Conn, hello *hostpb.Hello) {
	r.detach(nil)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.conn, r.sent = conn, 0
	go r.write(conn, hello)
}

// detach closes the link if it is conn, or whichever it is if conn is nil.
func (r *reporter) detach(conn *wire.Conn) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.conn != nil && (conn == nil || conn == r.conn) {
		r.conn.Close()
		r.conn = nil
		r.changed.Broadcast()
	}
}

func (r *reporter) attached(conn *wire.Conn) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.conn == conn
}

func (r *reporter) write(conn *wire.Conn, hello *hostpb.Hello) {
	defer r.detach(conn)
	for batch := []*hostpb.Report{{Hello: hello}}; len(batch) > 0; batch = r.next(conn) {
		for _, report := range batch {
			if conn.Send(report) != nil {
				return
			}
		}
	}
}

// next waits for something to send on conn. It returns nothing once conn has been replaced.
func (r *reporter) next(conn *wire.Conn) (batch []*hostpb.Report) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.conn == conn {
		r.seal()
		if unsent := min(r.sequence-r.sent, uint64(len(r.kept))); unsent > 0 {
			batch = slices.Clone(r.kept[len(r.kept)-int(unsent):])
		}
		if r.heartbeat {
			batch = append(batch, &hostpb.Report{Vitals: vitals()})
		}
		r.sent, r.heartbeat = r.sequence, false
		if len(batch) > 0 {
			break
		}
		r.changed.Wait()
	}
	return batch
}

func vitals() *api.Vitals {
	v := &api.Vitals{Clock: time.Now().Unix()}
	var info unix.Sysinfo_t
	if unix.Sysinfo(&info) == nil {
		v.Load = float64(info.Loads[1]) / (1 << unix.SI_LOAD_SHIFT)
		v.FreeMemoryMib = int64(info.Freeram) * int64(info.Unit) >> 20
	}
	return v
}
