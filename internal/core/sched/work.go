package sched

// The scheduler has no clock, so it measures its effort in probes. A probe is about what it costs to test one node for
// one job, some tens of nanoseconds. Counting probes bounds a request in the same way on a fast machine and a busy one.

// workMeter counts probes.
type workMeter struct {
	probes int64
	// probeLimit, unless 0, is the count at which every search gives up.
	probeLimit int64
	// alarm, unless nil, is called once when the count reaches alarmAt.
	alarm   func()
	alarmAt int64
}

func (m *workMeter) charge(probes int) {
	m.probes += int64(probes)
	if m.alarm != nil && m.probes >= m.alarmAt {
		m.ring()
	}
}

func (m *workMeter) ring() {
	alarm := m.alarm
	m.alarm = nil
	alarm()
}

// Probes is how much work has been done in all.
func (m *workMeter) Probes() int64 { return m.probes }

// LimitProbes makes searches give up after so many more probes. 0 lifts the limit.
// A search that gave up looks like one that found nothing, so a scheduler that is Exhausted must be thrown away.
func (m *workMeter) LimitProbes(probes int64) {
	m.probeLimit = 0
	if probes > 0 {
		m.probeLimit = m.probes + probes
	}
}

// Exhausted reports whether the limit on probes has been reached.
func (m *workMeter) Exhausted() bool { return m.probeLimit > 0 && m.probes >= m.probeLimit }

// AfterProbes has alarm called, in the middle of the work, once so many more probes have been taken.
func (m *workMeter) AfterProbes(probes int64, alarm func()) {
	m.alarm, m.alarmAt = alarm, m.probes+probes
}
