// Package gpuuse turns measurements of a host's GPUs into what each step has used, and tells which GPUs are idle or are used
// from outside the queue.
//
// A vendor measures a card, and not a job. Load and power are therefore divided among the jobs that compute on the card, by
// their fractions of it. Within a job, a batch script and the steps under it all have the card, so each measurement counts for
// one of them: that with the most memory there, or else the newest.
package gpuuse

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/host/hardware"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/model/step"
)

// idleLoad is the load below which a GPU counts as idle.
const idleLoad = 0.01

// A Holder is a job's, or a step's, GPUs on this host.
type Holder struct {
	Job  uint32
	GPUs []step.HeldGPU
}

// held is how many billionths of a card h has.
func (h Holder) held(card hardware.Card) uint32 {
	if at := slices.IndexFunc(h.GPUs, func(gpu step.HeldGPU) bool { return node.IsCard(gpu.Device, card.Gpu) }); at >= 0 {
		return h.GPUs[at].Billionths
	}
	return 0
}

// A Meter adds up one step's use. A nil one is that of a step with no GPU.
type Meter struct {
	Holder
	tracker *Tracker
	pids    func() []int
	since   time.Time
	usage   *api.GpuUsage
}

// Tracker follows one host. Its zero value is ready.
type Tracker struct {
	mu sync.Mutex
	// meters are oldest first.
	meters []*Meter
	last   time.Time
	// idleSince has, for each job and card, when it was last busy. strangers are the processes that were no job's last time.
	idleSince map[holding]time.Time
	strangers map[int]bool
}

type holding struct {
	job  uint32
	card string
}

// Open begins to measure a step, whose processes pids lists.
func (t *Tracker) Open(h Holder, pids func() []int, now time.Time) *Meter {
	if len(h.GPUs) == 0 {
		return nil
	}
	m := &Meter{Holder: h, tracker: t, pids: pids, since: now}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.meters = append(t.meters, m)
	return m
}

// Close ends the measuring. Usage stays.
func (m *Meter) Close() {
	if m != nil {
		m.tracker.mu.Lock()
		defer m.tracker.mu.Unlock()
		m.tracker.meters = slices.DeleteFunc(m.tracker.meters, func(other *Meter) bool { return other == m })
	}
}

// Usage is nil until a measurement has counted for the step.
func (m *Meter) Usage() *api.GpuUsage {
	if m == nil {
		return nil
	}
	m.tracker.mu.Lock()
	defer m.tracker.mu.Unlock()
	return proto.CloneOf(m.usage)
}

// An Idle is a GPU that a job holds and does not use.
type Idle struct {
	Job  uint32
	Card *api.Gpu
	For  time.Duration
}

// A Sample is one look at the cards, and at who holds them.
type Sample struct {
	At    time.Time
	Cards []hardware.Card
	Jobs  []Holder
	// Exists reports whether a pid is one of this namespace's. In a container, the vendor's tool gives the host's.
	Exists func(pid int) bool
}

// Observe charges the steps with the time since the last sample, at this one's rates.
func (t *Tracker) Observe(s Sample) (readings []*api.GpuReading, idle []Idle) {
	t.mu.Lock()
	defer t.mu.Unlock()
	o := observation{
		Tracker: t, Sample: s, owners: map[int]*Meter{}, idleNow: map[holding]time.Time{}, strangersNow: map[int]bool{},
	}
	for _, m := range t.meters {
		for _, pid := range m.pids() {
			o.owners[pid] = m
		}
	}
	for _, card := range s.Cards {
		readings = append(readings, o.read(card))
	}
	t.last, t.idleSince, t.strangers = s.At, o.idleNow, o.strangersNow
	return readings, o.idle
}

type observation struct {
	*Tracker
	Sample
	owners       map[int]*Meter
	idleNow      map[holding]time.Time
	strangersNow map[int]bool
	idle         []Idle
}

// user is a job that holds a card.
type user struct {
	job        uint32
	billionths uint32
	// computes says that it has a process there, or may have.
	computes bool
	// memory has the bytes of each of its steps.
	memory map[*Meter]int64
}

func (o *observation) read(card hardware.Card) *api.GpuReading {
	reading := &api.GpuReading{
		Id: cmp.Or(card.Uuid, card.Device.GetFile()), Type: card.Type,
		Load: card.Load, UsedMemory: card.UsedMemory, Watts: card.Watts,
	}
	users, attributed := o.usersOf(card, reading)
	var all, computing float64
	for _, u := range users {
		all += float64(u.billionths)
		if u.computes {
			computing += float64(u.billionths)
		}
	}
	for i, u := range users {
		// An idle card's power is still the doing of those who hold it.
		part, load := float64(u.billionths)/all, 0.0
		switch {
		case u.computes:
			part = float64(u.billionths) / computing
			load = min(1, card.Load*part*job.WholeGPU/float64(u.billionths))
		case computing > 0:
			part = 0
		}
		o.charge(card, u, part, load, attributed)
		idleFor := o.noteIdle(card, u, reading.Id)
		if i == 0 || idleFor < reading.IdleFor {
			reading.IdleFor = idleFor
		}
		reading.Jobs = append(reading.Jobs, u.job)
	}
	return reading
}

// usersOf lists a card's holders, and notes any other user in its reading. attributed says that all its processes are known.
func (o *observation) usersOf(card hardware.Card, reading *api.GpuReading) (users []*user, attributed bool) {
	for _, h := range o.Jobs {
		if held := h.held(card); held > 0 {
			users = append(users, &user{job: h.Job, billionths: held, memory: map[*Meter]int64{}})
		}
	}
	attributed = card.Processes != nil
	for pid, bytes := range card.Processes {
		owner := o.owners[pid]
		switch at := slices.IndexFunc(users, func(u *user) bool { return owner != nil && u.job == owner.Job }); {
		case at >= 0:
			users[at].computes = true
			users[at].memory[owner] += bytes
		case len(users) > 0 && !o.Exists(pid):
			attributed = false
		default:
			// It must be seen twice, as a job's process may have been ending.
			o.strangersNow[pid], reading.UsedOutside = true, reading.UsedOutside || o.strangers[pid]
		}
	}
	for _, u := range users {
		u.computes = u.computes || !attributed
	}
	return users, attributed
}

// charge adds a job's part of a card's power, and its load on what it holds of the card, to one of its steps.
func (o *observation) charge(card hardware.Card, u *user, part, load float64, attributed bool) {
	var chosen *Meter
	for _, m := range o.meters {
		if m.Job == u.job && m.held(card) > 0 && (chosen == nil || u.memory[m] >= u.memory[chosen]) {
			chosen = m
		}
	}
	if chosen == nil || card.Load == hardware.Unknown && card.Watts == hardware.Unknown && card.UsedMemory == hardware.Unknown {
		return
	}
	chosen.usage = cmp.Or(chosen.usage, &api.GpuUsage{})
	var memory int64
	for m, bytes := range u.memory {
		m.usage = cmp.Or(m.usage, &api.GpuUsage{})
		m.usage.PeakMemory, memory = max(m.usage.PeakMemory, bytes), memory+bytes
	}
	if memory == 0 && !attributed && u.billionths == job.WholeGPU {
		chosen.usage.PeakMemory = max(chosen.usage.PeakMemory, card.UsedMemory)
	}
	millis := float64(max(0, min(o.At.Sub(o.last), o.At.Sub(chosen.since)).Milliseconds()))
	if card.Load != hardware.Unknown {
		chosen.usage.MeasuredMillis += int64(millis)
		chosen.usage.BusyMillis += int64(millis * load)
	}
	if card.Watts != hardware.Unknown {
		chosen.usage.Millijoules += int64(millis * card.Watts * part)
	}
}

// noteIdle returns for how many seconds a job has left a card idle.
func (o *observation) noteIdle(card hardware.Card, u *user, id string) int64 {
	if u.computes && (card.Load == hardware.Unknown || card.Load >= idleLoad) {
		return 0
	}
	key := holding{u.job, id}
	o.idleNow[key] = cmp.Or(o.idleSince[key], o.At)
	idle := Idle{u.job, card.Gpu, o.At.Sub(o.idleNow[key])}
	o.idle = append(o.idle, idle)
	return int64(idle.For / time.Second)
}
