package keeper

import (
	"fmt"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/net/wire"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// startRecordDelay is how long the start of an array task's script is held back, in case its end comes first.
const startRecordDelay = 20 * time.Millisecond

// noUser is charged with the items that no step of a user's adds: the ends of runs, troubles, and a predecessor's items.
const noUser = ^uint32(0)

// reporter numbers what the controller must learn, and keeps it until that is acknowledged.
//
// Items gather in one open report for as long as the link is busy or down. So an item is sent at once on an idle host,
// and a burst shares a report, and with it an entry of the controller's log.
type reporter struct {
	mu      sync.Mutex
	changed sync.Cond
	conn    *wire.Conn
	// open has no number yet. kept are numbered, in order, and not acknowledged.
	open     *report
	kept     []*report
	sequence uint64
	// sent is the last sequence number written to conn.
	sent uint64
	// linked is set while conn has brought an order, which shows that it leads to a leader.
	linked bool
	// heartbeat is set while one is due.
	heartbeat bool
	// gpus go with each heartbeat.
	gpus []*api.GpuReading
	// delayed holds the start items that are still held back.
	delayed map[runID]*api.Step
	// backlog is about how many bytes each user's items take in open and kept.
	backlog map[uint32]int
}

type report struct {
	hostpb.Report
	items, bytes int
	began        time.Time
	// charges is what it adds to each user's backlog.
	charges map[uint32]int
}

func newReporter() *reporter {
	r := &reporter{delayed: map[runID]*api.Step{}, backlog: map[uint32]int{}}
	r.changed.L = &r.mu
	return r
}

// add queues some items, which stay together, and charges a user with them. The lock is held.
func (r *reporter) add(uid uint32, some *hostpb.Report) {
	items, bytes := len(some.Steps)+len(some.Notified)+len(some.Ends)+len(some.Troubles), some.SizeVT()
	items += len(some.Cleared) + len(some.Memory)
	if r.open != nil && (r.open.items+items > maxItems || r.open.bytes+bytes > maxReportBytes) {
		r.seal()
	}
	if r.open == nil {
		r.open = &report{began: time.Now(), charges: map[uint32]int{}}
	}
	r.open.Steps = append(r.open.Steps, some.Steps...)
	r.open.Ends = append(r.open.Ends, some.Ends...)
	r.open.Notified = append(r.open.Notified, some.Notified...)
	r.open.Troubles = append(r.open.Troubles, some.Troubles...)
	r.open.Cleared = append(r.open.Cleared, some.Cleared...)
	r.open.Memory = append(r.open.Memory, some.Memory...)
	r.open.items += items
	r.open.bytes += bytes
	charge := bytes + items*itemOverhead
	r.open.charges[uid] += charge
	r.backlog[uid] += charge
	r.changed.Broadcast()
}

// seal gives the open report its number, after which it never changes.
func (r *reporter) seal() {
	if r.open != nil {
		r.sequence++
		r.open.Sequence = r.sequence
		r.kept = append(r.kept, r.open)
		r.open = nil
	}
}

// step reports the start or the end of a user's step. The start of a script that was held back goes first.
func (r *reporter) step(uid uint32, s *api.Step) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.release(runID{s.JobId, s.Run})
	r.add(uid, &hostpb.Report{Steps: []*api.Step{s}})
}

// backlogged reports whether a user's new steps must wait for a controller to acknowledge the earlier ones.
func (r *reporter) backlogged(uid uint32) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.backlog[uid] > maxUnacknowledged
}

// delayedStep reports the start of a script only if it does not end first, which halves the items of an array of short jobs.
func (r *reporter) delayedStep(s *api.Step) {
	id := runID{s.JobId, s.Run}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.delayed[id] = s
	time.AfterFunc(startRecordDelay, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.release(id)
	})
}

func (r *reporter) release(id runID) {
	if s := r.delayed[id]; s != nil {
		delete(r.delayed, id)
		r.add(noUser, &hostpb.Report{Steps: []*api.Step{s}})
	}
}

// end reports the end of a run, with the record of its script if it had one.
func (r *reporter) end(end *hostpb.RunEnd, script *api.Step) {
	// A cause may quote the script's first line, which can be all of the script.
	end = &hostpb.RunEnd{
		Id: end.Id, State: end.State, Exit: end.Exit, Reason: end.Reason, Cause: clip(end.Cause), Elapsed: end.Elapsed,
		Warned: end.Warned, Unstarted: end.Unstarted, Trouble: end.Trouble, Joined: end.Joined,
	}
	items := &hostpb.Report{Ends: []*hostpb.RunEnd{end}}
	if script != nil {
		items.Steps = []*api.Step{script}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.delayed, runID{end.Id.JobId, end.Id.Run})
	r.add(noUser, items)
}

func (r *reporter) trouble(node, reason string, over bool) {
	r.troubles(&hostpb.Trouble{Node: node, Reason: clip(reason), Over: over})
}

// troubles reports several that the leader must take together.
func (r *reporter) troubles(some ...*hostpb.Trouble) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.add(noUser, &hostpb.Report{Troubles: some})
}

// ordered notes that the link has brought an order.
func (r *reporter) ordered() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.linked = r.conn != nil
}

// linkTrouble says what keeps reports from the leader, if anything does.
func (r *reporter) linkTrouble() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.linked {
		return "has no link to the leader"
	}
	if len(r.kept) > 0 && time.Since(r.kept[0].began) > reportPatience {
		return fmt.Sprintf("has waited %v for the leader to take a report", time.Since(r.kept[0].began).Round(time.Second))
	}
	return ""
}

// adopt takes the items of a predecessor's report.
func (r *reporter) adopt(other *hostpb.Report) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.add(noUser, other)
}

// awaitSpaceToAdopt keeps a predecessor's items with it while no controller takes ours, so that its own limit holds.
func (r *reporter) awaitSpaceToAdopt() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.backlog[noUser] > maxUnacknowledged {
		r.changed.Wait()
	}
}

func (r *reporter) beat() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.heartbeat = true
	r.changed.Broadcast()
}

// acknowledge forgets the reports up to a number. It returns the ends that were in them, and whether a user who was
// backlogged no longer is.
func (r *reporter) acknowledge(sequence uint64) (ends []*hostpb.RunEnd, relieved bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for len(r.kept) > 0 && r.kept[0].Sequence <= sequence {
		oldest := r.kept[0]
		r.kept[0] = nil
		r.kept = r.kept[1:]
		ends = append(ends, oldest.Ends...)
		for uid, charge := range oldest.charges {
			wasOver := r.backlog[uid] > maxUnacknowledged
			r.backlog[uid] -= charge
			if wasOver && r.backlog[uid] <= maxUnacknowledged {
				relieved = true
			}
		}
		r.changed.Broadcast()
	}
	return ends, relieved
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
		r.conn, r.linked = nil, false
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
			if err := conn.Send(report); err != nil {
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
		unsent := int(min(r.sequence-r.sent, uint64(len(r.kept))))
		for _, kept := range r.kept[len(r.kept)-unsent:] {
			batch = append(batch, &kept.Report)
		}
		if r.heartbeat {
			batch = append(batch, &hostpb.Report{Vitals: vitals(r.gpus)})
		}
		r.sent, r.heartbeat = r.sequence, false
		if len(batch) > 0 {
			break
		}
		r.changed.Wait()
	}
	return batch
}

func vitals(gpus []*api.GpuReading) *api.Vitals {
	v := &api.Vitals{Clock: time.Now().Unix(), Gpus: gpus}
	var info unix.Sysinfo_t
	if unix.Sysinfo(&info) == nil {
		v.Load = float64(info.Loads[1]) / (1 << unix.SI_LOAD_SHIFT)
		v.FreeMemoryMib = int64(info.Freeram) * int64(info.Unit) >> 20
	}
	return v
}
