package sched

// The scheduler has no clock, so it measures its effort in steps. A step is about what it costs to test one node for
// one job, some tens of nanoseconds. Counting steps bounds a request in the same way on a fast machine and a busy one.

// workMeter counts steps.
type workMeter struct {
	steps int64
	// stepLimit, unless 0, is the count at which every search gives up.
	stepLimit int64
	// alarm, unless nil, is called once when the count reaches alarmAt.
	alarm   func()
	alarmAt int64
}

func (m *workMeter) charge(steps int) {
	m.steps += int64(steps)
	if m.alarm != nil && m.steps >= m.alarmAt {
		m.ring()
	}
}

func (m *workMeter) ring() {
	alarm := m.alarm
	m.alarm = nil
	alarm()
}

// Steps is how much work has been done in all.
func (m *workMeter) Steps() int64 { return m.steps }

// LimitSteps makes searches give up after so many more steps. 0 lifts the limit.
// A search that gave up looks like one that found nothing, so a scheduler that is Exhausted must be thrown away.
func (m *workMeter) LimitSteps(steps int64) {
	m.stepLimit = 0
	if steps > 0 {
		m.stepLimit = m.steps + steps
	}
}

// Exhausted reports whether the limit on steps has been reached.
func (m *workMeter) Exhausted() bool { return m.stepLimit > 0 && m.steps >= m.stepLimit }

// AfterSteps has alarm called, in the middle of the work, once so many more steps have been taken.
func (m *workMeter) AfterSteps(steps int64, alarm func()) { m.alarm, m.alarmAt = alarm, m.steps+steps }
