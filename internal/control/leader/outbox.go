package leader

import (
	"context"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// An order is full at about orderBytes. A run takes about runBytes, and shareBytes for each node, beside its request,
// script and environment.
const (
	orderBytes = 1 << 20
	runBytes   = 1000
	shareBytes = 100
)

// A host that has taken no order for outboxPatience, with more than outboxBytes waiting, is hung up on. It loses nothing
// but signals by that, as its next hello is answered with all that it should have.
const (
	outboxBytes    = 16 << 20
	outboxPatience = 30 * time.Second
)

// outbox holds the orders that wait for a host's link. The leader's lock guards it.
//
// An order is drafted under the state's lock, so that it fits its place in the log. What is slow or large is added just before
// it is sent: a signature, and a script and environment, of which a large array would otherwise queue thousands of copies.
type outbox struct {
	drafts []*draft
	// bytes is the sum of the drafts', and moved when the link last took one or had none to take.
	bytes int
	moved time.Time
	// due says that there are drafts.
	due chan struct{}
}

type draft struct {
	order *hostpb.Order
	bytes int
	// briefs holds those of some of the order's runs, and launches the runs that need their script and environment.
	briefs   map[*hostpb.Run]*brief
	launches map[*hostpb.Run]bool
}

// last returns the draft that is being added to, with room for so many more bytes.
func (o *outbox) last(bytes int) *draft {
	if len(o.drafts) == 0 {
		o.moved = time.Now()
	}
	if len(o.drafts) == 0 || o.drafts[len(o.drafts)-1].bytes+bytes > orderBytes {
		o.drafts = append(o.drafts, &draft{order: &hostpb.Order{}})
	}
	d := o.drafts[len(o.drafts)-1]
	d.bytes += bytes
	o.bytes += bytes
	nudge(o.due)
	return d
}

// take removes the oldest draft, or returns nil.
func (o *outbox) take() *draft {
	if len(o.drafts) == 0 {
		return nil
	}
	d := o.drafts[0]
	o.drafts[0] = nil
	o.drafts, o.bytes, o.moved = o.drafts[1:], o.bytes-d.bytes, time.Now()
	return d
}

func (o *outbox) full() bool { return o.bytes > outboxBytes }

func (o *outbox) stuck() bool { return o.full() && time.Since(o.moved) > outboxPatience }

// add puts a run in the draft. b is nil if it needs no brief.
func (d *draft) add(run *hostpb.Run, launch bool, b *brief) {
	d.order.Runs = append(d.order.Runs, run)
	if d.launches == nil {
		d.launches, d.briefs = map[*hostpb.Run]bool{}, map[*hostpb.Run]*brief{}
	}
	if launch {
		d.launches[run] = true
	}
	if b != nil {
		d.briefs[run] = b
	}
}

// transmit sends a host's orders until the session ends.
func (l *Leader) transmit(ctx context.Context, s *session, link Link) error {
	for ctx.Err() == nil {
		l.mu.Lock()
		d := s.outbox.take()
		l.mu.Unlock()
		if d != nil {
			if err := l.send(s, d, link); err != nil {
				return err
			}
			continue
		}
		select {
		case <-s.outbox.due:
		case <-ctx.Done():
		}
	}
	return context.Cause(ctx)
}

// noContainers stands in for a script that wants a container, on a host whose keeper would run it without one.
const noContainers = `#!/bin/sh
echo "slurmstepd: error: $SLURMD_NODENAME still runs Sluice 0.1.0, which has no containers; restart its agent" >&2
exit 1
`

// send completes a draft, and sends it in as many orders as its requests, scripts and environments fill.
// The configuration goes first, and signals and the acknowledgement last, as they would in one order.
func (l *Leader) send(s *session, d *draft, link Link) error {
	whole := d.order
	order := &hostpb.Order{
		Epoch: whole.Epoch, Index: whole.Index, Config: whole.Config, Complete: whole.Complete, Troubles: whole.Troubles,
	}
	for unsent := whole.Runs; ; {
		order.Runs = firstOrderOf(unsent)
		if len(d.launches) > 0 {
			l.replica.Read(func(st *state.State) { order.Runs = d.withPayloads(st, s.name, order.Runs) })
		}
		for i, run := range order.Runs {
			if b := d.briefs[unsent[i]]; b != nil {
				b.tailor(run, s)
			}
			if s.firstRelease && len(run.Script) > 0 && run.Job.Program.GetContainer() != nil {
				run.Script = []byte(noContainers)
			}
		}
		unsent = unsent[len(order.Runs):]
		if len(unsent) == 0 {
			order.Signals, order.Notifications, order.Acknowledged = whole.Signals, whole.Notifications, whole.Acknowledged
			order.Reboot = whole.Reboot
			return link.Send(order)
		}
		if err := link.Send(order); err != nil {
			return err
		}
		order = &hostpb.Order{Epoch: whole.Epoch, Index: whole.Index}
	}
}

// firstOrderOf returns the first of the runs, up to an order's worth of their requests.
func firstOrderOf(runs []*hostpb.Run) []*hostpb.Run {
	var sizer job.Sizer
	count := 0
	for bytes := 0; count < len(runs) && bytes < orderBytes; count++ {
		bytes += sizer.Size(runs[count].Job)
	}
	return runs[:count]
}

// withPayloads returns the first of the runs, up to an order's worth, with the script and environment of each launch.
func (d *draft) withPayloads(st *state.State, hostName string, runs []*hostpb.Run) (filled []*hostpb.Run) {
	for bytes := 0; len(filled) < len(runs) && bytes < orderBytes; {
		run := runs[len(filled)]
		if d.launches[run] {
			run = withPayload(st, hostName, run)
			bytes += len(run.Script)
			for _, variable := range run.Environment {
				bytes += len(variable)
			}
		}
		filled = append(filled, run)
	}
	return filled
}

// withPayload returns a launch with its script and environment. If the run has ended since the launch was drafted,
// the state no longer gives those, and the host is told to end the run instead.
func withPayload(st *state.State, hostName string, drafted *hostpb.Run) *hostpb.Run {
	if now := st.Job(drafted.Job.Id); now == nil || now.Run != drafted.Job.Run || !job.Active(now) {
		ending := endOf(drafted.Job)
		ending.Job.State, ending.Job.Completing = api.JobState_CANCELLED, true
		return ending
	}
	run := st.Run(drafted.Job.Id, hostName, true)
	run.Job, run.Components = drafted.Job, drafted.Components
	return run
}
