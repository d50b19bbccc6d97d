package repair

import (
	"cmp"
	"fmt"
)

func (p Part) String() string {
	return fmt.Sprintf("%s, for %s", p.What, cmp.Or(p.User, "the cluster"))
}

// Consequences says in sentences what the plan costs.
func (p *Plan) Consequences() (lines []string) {
	say := func(applies bool, pattern string, args ...any) {
		if applies {
			lines = append(lines, fmt.Sprintf(pattern, args...))
		}
	}
	say(p.Unread, "Whatever it held is lost, though it may have been acknowledged: submissions, cancellations, other changes.")
	for _, part := range p.Lost {
		say(true, "Lost, though it may have been acknowledged: %v.", part)
	}
	for _, part := range p.Dropped {
		say(true, "Lost whole, so that no part of it is queued: %s%s.", part.What, ofUser(part.User))
	}
	say(len(lines) == 0, "No submission or change is lost.")
	say(p.KeepsEnds, "The ends of runs in it still count, so those jobs do not run again.")
	say(p.HoldsAll, "Every job that was in the queue then is held, as the entry may have started or cancelled it.")
	say(p.Held != "", "Held, as they may have run, or been cancelled or changed, or wait for a lost job: %s.", p.Held)
	say(p.HoldsAll || p.Held != "", "A job whose start is lost is ended on its host, if it still runs there.")
	say(p.NewEpoch, "A job whose end is lost ends as NODE_FAIL.")
	say(p.JumpsTo != 0, "Job ids go on from %d, so that none is given twice.", p.JumpsTo)
	say(p.MayRenumber, "If the entries after it were ever applied, their jobs may get other ids, or run again.")
	say(len(p.Amended()) > 0, "Later entries that rested on it are amended, with copies kept: %s.",
		Few(p.Amended(), func(index uint64) string { return fmt.Sprint(index) }))
	say(p.Controllers > 1, "The cluster has %d controllers. Stop them all, and do the same on each, "+
		"or on a majority and replace the others.", p.Controllers)
	say(p.Next != nil, "That is not enough: %v.", p.Next)
	return lines
}

func ofUser(user string) string {
	if user == "" {
		return ""
	}
	return ", of " + user
}

// NextSteps says what is left to do once the plan has been carried out.
func (p *Plan) NextSteps() (lines []string) {
	if p.Next != nil {
		lines = append(lines, fmt.Sprintf("Deal with entry %d before you start the controller.", p.Next.Index))
	}
	if p.Controllers > 1 {
		lines = append(lines, "Start no controller that still has the entry: do the same there, or replace it.")
	}
	if p.Unread || len(p.Lost)+len(p.Dropped) > 0 {
		lines = append(lines, "Tell the users what is lost, so that they can ask again.")
	}
	if p.HoldsAll || p.Held != "" {
		lines = append(lines, "After the start, see from sacct and their output which held jobs have run. "+
			"Cancel those, and `scontrol release` the rest.")
	}
	return lines
}
