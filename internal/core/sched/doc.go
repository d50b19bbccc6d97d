// Package sched decides which waiting jobs start, where, and why the others wait. It has no clock, disk or network,
// so the live cluster, the forecasts and the simulator all drive this same code.
//
// A [Fitter] says at submission whether a job could ever run. A [Scheduler] is told of every node and job, and
// [Scheduler.Plan] makes one pass over the queue. A pass changes nothing for good: it returns a plan, and the
// scheduler hears that a job has started only when the log has agreed and [Scheduler.Observe] is called.
//
// # How the queue is kept
//
// A million waiting jobs are mostly copies of a few. Jobs with the same resources, submitter and options form a job class
// (queue.go). They differ only in age, so if the oldest cannot start, none can. A class has one class queue for each
// partition that it names, and the scheduler keeps those sorted by the rank of their oldest job (priority.go).
// What a request comes to in one partition, such as which nodes could take it, is worked out once as a shape (shape.go).
//
// # A pass
//
// A pass (pass.go) gives each class queue a turn, in order of rank. The job whose turn it is meets one of four ends:
//
//  1. Something other than busy nodes keeps it waiting, such as a limit or a drained node. That is a blocker (blocker.go).
//  2. It fits now (choose.go) without delaying any backfill reservation. It takes its CPUs for the rest of the pass and
//     goes in the plan (attempt.go), and the next job of its class gets a turn when its own rank comes.
//  3. It fits if some running jobs are preempted, and it may preempt them (preempt.go).
//  4. It waits. The first few such jobs, and the first of each partition, get a backfill reservation (backfill.go):
//     the earliest time and nodes at which they fit, if running jobs use their whole time limits.
//
// An advance reservation is something else: an operator makes it with scontrol (reservation.go, calendar.go).
//
// # An example
//
// It is 9:00 on two nodes. Job A has n1 until 10:00, and n2 is idle. These wait, in order of priority:
//
//	B  2 nodes, 1 hour
//	C  1 node, 2 hours    (and C2, its twin)
//	D  1 node, 30 minutes
//
// B does not fit, and gets a backfill reservation of both nodes from 10:00 to 11:00. C would fit on n2 now, but would
// still be there at 10:00, so it waits; if it is among the first few it gets n1 from 11:00. Once no more backfill
// reservations are to be given, C2 is not even looked at. D ends on n2 by 9:30 and delays nobody, so the plan starts it.
// squeue shows Resources for B, the head of its partition, and Priority for C and C2.
//
// # What a pass keeps for the next
//
// Each class queue keeps its verdict, which is why it waits, and the backfill reservations are kept too. Both stay true
// until resources that they counted as taken are freed. To know which, passes and starts are numbered by a counter, the
// tick. When a run ends, only what was decided from the tick of its start onward is thrown away. In the example, the end
// of D leaves the backfill reservations of B and C standing, as they came before it, but the end of A does not.
// So a stream of short jobs beside a deep queue costs few searches of the nodes.
//
// The reasons that listings show (standings.go) and the answers of sluice why (outlook.go, suggest.go) come from
// passes like any other, whose plans are thrown away.
package sched
