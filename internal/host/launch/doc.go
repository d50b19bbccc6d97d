// Package launch is the step helper: the process that starts one step's tasks on one node, as Slurm's slurmstepd does.
//
// To start a task is to open the files that its user named, expand their patterns, run the user's prologs, and answer the
// task's MPI library. If the keeper did that, it would do so as root and outside the job's cgroup: it could open a device that
// is hidden from the job, and a flood of requests or a crash would cost every user their jobs. So the keeper starts this
// binary again, inside the step's cgroup. The helper sets up what needs root (isolate.go), becomes the user for good, and only
// then touches anything of theirs. Its memory and its crashes are the job's. Every task of every user starts this way.
//
// The two talk over a socket (hostpb/helper.proto):
//
//	keeper                            helper
//	HelperOrder              ->       becomes the user, and opens the streams (streams.go)
//	                         <-       prepared
//	input, credit, MPI       <->      output, MPI, and the start and the end of each task (task.go)
//	stop                     ->       starts no more tasks, and writes the CANCELLED line
//	signals the cgroup       <-       stopped
//	kills what is left       <-       ended, once every task has
//	finish                   ->       flushes the output, and exits
//
// The user can stop or kill the helper. So the keeper sends every signal itself, through the cgroup, and once a step is to end
// it waits for the helper only so long.
package launch
