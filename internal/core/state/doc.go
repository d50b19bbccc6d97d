// Package state is what a cluster remembers, and the one function that changes it. Apply takes a committed
// entry of the log, and says what the outside world must now do. It reads no clock, disk or network, so every
// controller, and every replay after a crash, arrives at the same state.
//
// # Decisions, not requests
//
// If the log held users' requests, each replay would judge them again, and a release with one stricter rule would
// lose jobs that an earlier one had acknowledged. So the leader judges a request once (package admit) and logs the
// outcome: "queue this job as number 7", "end run 0 of job 7 as CANCELLED". Nothing here knows who may do what,
// what a valid job is, or where it should run, and this package imports nothing that does.
//
// What is left here is part of the log's format: how a job moves between states (transition.go), when a
// dependency is met (dependency.go), how an array's tasks get records (array.go), and a few preconditions, such
// as that a start takes no CPU twice (start.go). A change to any of it would change what old logs mean, so it
// needs a new feature level (storepb.FeatureLevel). A recorded log in testdata guards that.
//
// # One entry
//
// Suppose job 8 waits with afterok:7, and a host reports that 7 has exited with 0.
//
//  1. The leader logs HostNews: run 0 of job 7 is over, as COMPLETED.
//  2. Apply calls runOver, which stores a new record of job 7 through put. Every change to a job goes through put,
//     which keeps the indexes, the ledger and the accounts in step, and lists the change among the effects.
//  3. put sees that job 8 watches job 7, and puts 8 on the agenda.
//  4. After the entry's last action, settle works the agenda off. Job 8's condition is met, so it is put again
//     with no reason to wait.
//  5. The effects say that 7 has ended, for history, and that 8 may start, for the planner.
//
// # Concurrency
//
// A State is not safe for concurrent use. Its records are never changed once stored, so a Selection or
// a Snapshot that was taken under the caller's lock can be read without it.
package state
