package state_test

import (
	"bytes"
	"fmt"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/core/admit"
	"github.com/sluice-hpc/sluice/internal/core/sched"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

type fataler interface {
	Fatalf(format string, args ...any)
}

// cluster drives a state as a leader would: it has requests decided, applies their entries, and keeps a scheduler.
type cluster struct {
	*state.State
	t     fataler
	clock int64
	// work is how much a batch does.
	work      int
	queue     *admit.Queue
	finished  map[*admit.Request]bool
	sched     *sched.Scheduler
	reachable map[string]bool
	// changes and ended are the effects since the latest command was given.
	changes []state.Change
	ended   []state.EndedRun
	// applied, if set, is told of each entry, as the log has it.
	applied func(data []byte, entry *storepb.Entry, effects *state.Effects)
}

// blankCluster has an empty log.
func blankCluster(t fataler) *cluster {
	c := &cluster{t: t, clock: epoch0, work: admit.DefaultWork, reachable: map[string]bool{}}
	c.lead(state.New())
	return c
}

func newCluster(t fataler, cfg *api.Config) *cluster {
	c := blankCluster(t)
	c.must(configureCommand(cfg))
	for _, spec := range cfg.Nodes {
		c.must(helloCommand(spec.Name, "first"))
		c.setReachable(spec.Name, true)
	}
	return c
}

// lead begins a new leader's term. Requests that were waiting are lost.
func (c *cluster) lead(s *state.State) {
	c.State, c.queue, c.finished = s, admit.NewQueue(c.work), map[*admit.Request]bool{}
	c.newScheduler()
}

// setWork has batches do so little that even small requests take several.
func (c *cluster) setWork(work int) {
	c.work = work
	c.lead(c.State)
}

func (c *cluster) restart() { c.lead(reload(c.t, c.State)) }

func (c *cluster) read(f func(*state.State)) { f(c.State) }

func (c *cluster) setReachable(host string, ok bool) {
	c.reachable[host] = ok
	c.sched.SetReachable(host, ok)
}

func (c *cluster) newScheduler() {
	c.sched = sched.New(c.Config(), c.Book())
	for host, ok := range c.reachable {
		c.sched.SetReachable(host, ok)
	}
	for _, n := range c.NodeRecords() {
		c.sched.SetNode(n)
	}
	c.sched.SetReservations(c.Reservations())
	for j, startable := range c.LiveJobs() {
		c.sched.Observe(nil, j, c.clock)
		c.sched.Offer(j, startable)
	}
}

func (c *cluster) tellScheduler(effects *state.Effects) {
	if effects.Configured {
		c.newScheduler()
		return
	}
	for _, n := range effects.Nodes {
		c.sched.SetNode(n)
	}
	for _, change := range effects.Changes {
		c.sched.Observe(change.Old, change.New, c.clock)
		c.sched.Offer(change.New, change.Startable)
	}
	for _, name := range effects.RemovedNodes {
		c.sched.RemoveNode(name)
	}
	if effects.Reserved {
		c.sched.SetReservations(c.Reservations())
	}
}

func applyData(t fataler, s *state.State, data []byte) (*storepb.Entry, *state.Effects) {
	entry := &storepb.Entry{}
	if err := proto.Unmarshal(data, entry); err != nil {
		t.Fatalf("%v", err)
	}
	effects, err := s.Apply(s.Index()+1, entry)
	if err != nil {
		t.Fatalf("%v: %v", entry, err)
	}
	return entry, effects
}

// commit gives the state a copy of an entry, as the log would.
func (c *cluster) commit(entry *storepb.Entry) *state.Effects {
	data, err := proto.Marshal(entry)
	if err != nil {
		c.t.Fatalf("%v", err)
	}
	entry, effects := applyData(c.t, c.State, data)
	c.queue.Applied(c.State, effects)
	c.tellScheduler(effects)
	c.changes, c.ended = append(c.changes, effects.Changes...), append(c.ended, effects.Ended...)
	if c.applied != nil {
		c.applied(data, entry, effects)
	}
	return effects
}

// step decides and commits one batch.
func (c *cluster) step() {
	round := c.queue.Next(c.State, c.clock, func() bool { return false })
	if round.Entry != nil && c.commit(round.Entry).Stale {
		c.t.Fatalf("%v was stale", round.Entry)
	}
	for _, request := range round.Finished {
		c.finished[request] = true
	}
}

// settle commits batches until there is nothing more to decide at this time.
func (c *cluster) settle() {
	const tooMany = 1_000_000
	for range tooMany {
		c.step()
		if due := c.queue.Due(c.State); due == 0 || due > c.clock {
			return
		}
	}
	c.t.Fatalf("the leader never rests")
}

// tick has time take its effect.
func (c *cluster) tick() {
	c.changes, c.ended = nil, nil
	c.commit(&storepb.Entry{Version: state.Version, Now: c.clock})
	c.settle()
}

// send puts a command in the queue, where it waits for a step.
func (c *cluster) send(cmd *command) *admit.Request {
	request, err := cmd.request(c, cmd.by)
	if err != nil {
		request = &admit.Request{Err: err}
		c.finished[request] = true
		return request
	}
	c.queue.Add(request)
	return request
}

// await commits batches until a request has been answered.
func (c *cluster) await(request *admit.Request) (*storepb.Result, error) {
	for !c.finished[request] {
		c.step()
	}
	return request.Result, request.Err
}

// apply gives a command, and returns once all that follows from it has happened.
func (c *cluster) apply(cmd *command) (*storepb.Result, error) {
	c.changes, c.ended = nil, nil
	request := c.send(cmd)
	c.settle()
	defer delete(c.finished, request)
	return c.await(request)
}

func (c *cluster) must(cmd *command) *storepb.Result {
	result, err := c.apply(cmd)
	if err != nil || len(result.Jobs.GetFaults()) > 0 {
		c.t.Fatalf("a command was refused: %v, %#v", result, err)
	}
	return result
}

func (c *cluster) submit(edits ...func(*api.JobSpec)) uint32 {
	return c.must(submitCommand(1000, batch(edits...))).FirstId
}

func (c *cluster) plan() *storepb.Plan {
	plan, _ := c.sched.Plan(c.clock)
	return plan
}

func planCommand(plan *storepb.Plan) *command {
	return fromCluster(func() *admit.Request { return admit.Plan(plan) })
}

func (c *cluster) schedule() { c.must(planCommand(c.plan())) }

// end has the hosts of the named runs report them ended.
func (c *cluster) end(refs string, outcome api.JobState) {
	selection, _ := c.Select(filterOf(refs), false)
	for entry := range selection.All() {
		id := &hostpb.RunId{JobId: entry.Job.Id, Run: entry.Job.Run}
		for _, host := range c.Awaited(id.JobId) {
			c.must(reportCommand(host, &hostpb.RunEnd{Id: id, State: outcome, Elapsed: c.clock}))
		}
	}
}

func snapshotBytes(t fataler, s *state.State) []byte {
	var data bytes.Buffer
	if err := s.Snapshot().Write(&data); err != nil {
		t.Fatalf("%v", err)
	}
	return data.Bytes()
}

func reload(t fataler, s *state.State) *state.State {
	loaded, err := state.Load(bytes.NewReader(snapshotBytes(t, s)))
	if err != nil {
		t.Fatalf("%v", err)
	}
	return loaded
}

// expect compares the live jobs, as "label state reason", with what they should be.
func (c *cluster) expect(t *testing.T, want ...string) {
	t.Helper()
	var got []string
	for j := range c.Live {
		line := job.Label(j) + " " + job.StateCode(job.Shown(j))
		if j.State == api.JobState_PENDING && j.Reason != "" {
			line += " " + j.Reason
		}
		got = append(got, line)
	}
	if fmt.Sprintf("%q", got) != fmt.Sprintf("%q", want) {
		t.Fatalf("the queue is %q, want %q", got, want)
	}
}
