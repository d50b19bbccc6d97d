package sched

import (
	"cmp"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/core/account"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// An accrue limit lets only so many waiting jobs gain priority with age, so that nobody gets ahead by filling the queue.
// The others stand in line, and each begins to accrue when a place falls free. An array takes a place for each task that
// fits, and goes to the back of the line once that many have started.
//
// The places are not in the log. A scheduler that is built afresh gives them to the oldest jobs, with their whole age.

// accrual is the scheduler's side of that.
type accrual struct {
	// lines has the submitters that have jobs in line.
	lines map[*submitter]bool
	// placeless counts, for an accruing array that did not fit whole, the tasks that have no place.
	placeless map[uint32]int
	// due says that a place may have fallen free, or a job joined a line, since places were dealt under version of the book.
	due, dealt bool
	version    uint64
}

// submitterAccrual is one submitter's side.
type submitterAccrual struct {
	limits []account.AccrueLimit
	// limitsRead is one more than the version of the book that limits are from.
	limitsRead uint64
	places     int64
	// line is oldest first. It may hold withdrawn jobs, of which there were none when its length was lineKept.
	line     []*waiter
	lineKept int
}

// A tenure is what a job keeps of its places while its record changes.
type tenure struct {
	submitter *submitter
	since     int64
	placeless int
}

func (s *Scheduler) accrueLimitsOf(who *submitter) []account.AccrueLimit {
	if version := s.book.Version() + 1; who.limitsRead != version && len(who.terms) > 0 && !s.priority.GetAccrueAlways() {
		who.limits, who.limitsRead = s.book.AccrueLimits(who.terms[0].who, who.terms[0].partition.Name), version
	}
	return who.limits
}

// tenureOf is empty if the job holds no place. w may be nil.
func (s *Scheduler) tenureOf(w *waiter) tenure {
	if w == nil || w.accrues.Load() == never {
		return tenure{}
	}
	return tenure{w.class.submitter, w.accrues.Load(), s.accrual.placeless[w.id]}
}

// vacate frees the places of a job that is withdrawn, or whose record is about to be replaced.
func (s *Scheduler) vacate(w *waiter) {
	if t := s.tenureOf(w); t.submitter != nil {
		t.submitter.places -= int64(job.Count(w.job) - t.placeless)
		delete(s.accrual.placeless, w.id)
	}
	s.accrual.due = true
}

// enrol has an offered job accrue if it may, and else puts it in line.
func (s *Scheduler) enrol(w *waiter, earlier tenure) {
	who := w.class.submitter
	switch {
	case s.priority.GetAccrueAlways():
		s.seat(w, w.job.SubmitTime, 0)
	case earlier.submitter == who && job.Count(w.job) > earlier.placeless:
		s.seat(w, max(earlier.since, w.since), earlier.placeless)
	case len(s.accrueLimitsOf(who)) == 0:
		s.seat(w, w.since, 0)
	case w.accrues.Swap(never) != never:
		if len(who.line) > 2*who.lineKept+64 {
			who.line = slices.DeleteFunc(who.line, func(w *waiter) bool { return !inLine(w) })
			who.lineKept = len(who.line)
		}
		if s.accrual.lines == nil {
			s.accrual.lines, s.accrual.placeless = map[*submitter]bool{}, map[uint32]int{}
		}
		who.line, s.accrual.lines[who], s.accrual.due = append(who.line, w), true, true
	}
}

func inLine(w *waiter) bool { return w.job != nil && w.accrues.Load() == never }

func (s *Scheduler) seat(w *waiter, since int64, placeless int) {
	w.accrues.Store(since)
	w.class.submitter.places += int64(job.Count(w.job) - placeless)
	if placeless > 0 {
		s.accrual.placeless[w.id] = placeless
	}
}

// dealPlaces gives the free places to the jobs that have been in line longest.
func (s *Scheduler) dealPlaces(now int64) {
	a := &s.accrual
	afresh, due := !a.dealt, a.due || a.version != s.book.Version()
	a.due, a.dealt, a.version = false, true, s.book.Version()
	if !due || len(a.lines) == 0 {
		return
	}
	s.charge(len(s.submitters) + 4*len(a.lines))
	taken := map[account.AccrualGroup]int64{}
	for _, who := range s.submitters {
		for _, limit := range s.accrueLimitsOf(who) {
			taken[limit.Group] += who.places
		}
	}
	var firsts []*waiter // of each line, the oldest last
	newer := func(a, b *waiter) int { return cmp.Or(cmp.Compare(b.since, a.since), b.compare(a.seniority)) }
	for who := range a.lines {
		if w := a.firstOf(who); w != nil {
			firsts = append(firsts, w)
		}
	}
	slices.SortFunc(firsts, newer)
	for len(firsts) > 0 {
		w := firsts[len(firsts)-1]
		firsts = firsts[:len(firsts)-1]
		who, places, since := w.class.submitter, int64(job.Count(w.job)), now
		for _, limit := range who.limits {
			places = min(places, limit.Jobs-taken[limit.Group])
		}
		if places <= 0 {
			continue
		}
		for _, limit := range who.limits {
			taken[limit.Group] += places
		}
		if afresh {
			since = w.since
		}
		s.seat(w, since, job.Count(w.job)-int(places))
		if next := a.firstOf(who); next != nil {
			at, _ := slices.BinarySearchFunc(firsts, next, newer)
			firsts = slices.Insert(firsts, at, next)
		}
	}
}

// firstOf returns the first job in a submitter's line, or nil.
func (a *accrual) firstOf(who *submitter) *waiter {
	for len(who.line) > 0 && !inLine(who.line[0]) {
		who.line[0], who.line = nil, who.line[1:]
	}
	if len(who.line) == 0 {
		delete(a.lines, who)
		return nil
	}
	return who.line[0]
}

// accrueTimeOf is a job's accrue_time in a listing.
func (v *Standings) accrueTimeOf(j *api.Job) int64 {
	w, offered := v.waiters.Get(j.Id)
	switch {
	case v.priority.GetAccrueAlways():
		return j.SubmitTime
	case !offered || w.accrues.Load() == w.since:
		return 0
	case w.accrues.Load() == never:
		return job.NotAccruing
	}
	return w.accrues.Load()
}
