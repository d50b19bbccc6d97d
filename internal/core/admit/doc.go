// Package admit decides what requests do. It has the rules that may change from release to release: who may do
// what, which jobs the accounts and the nodes allow, what a host's report means. It reads the state and changes
// nothing. What it decides goes into the log, and package state carries that out without judging it again.
//
// # One at a time, in batches
//
// Two submissions that are each within a limit may pass it together, so requests cannot be decided side by side.
// To decide one, wait for its commit, and only then decide the next would allow a few hundred a second.
// So the leader has one Queue. Next decides all the requests that are waiting, as one entry of the log; the leader
// commits that entry and applies it; and only then calls Next again. Within a batch, the state does not yet show
// the earlier decisions, and three things make up for that:
//
//   - The batch counts the jobs that it has admitted, and gives out the ids.
//   - A request that edits a job claims it, and another that wants the same job waits for the next batch.
//   - A change to the cluster itself, such as to its partitions or accounts, gets an entry of its own.
//
// # Nobody waits for long
//
// A batch does a bounded amount of work, and users take turns in it. A request for more, such as to cancel a
// million jobs, is decided in turns over many batches, so another user's sbatch waits for one entry and not for all.
// What takes long and needs no lock, such as searching the queue, is done when the Request is made.
package admit
