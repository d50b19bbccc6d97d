// Package keeper runs the jobs of one host. It does the work of Slurm's slurmd, and leaves that of slurmstepd to package launch.
//
// Running work must outlive the controller and the agent, which may crash, be upgraded or be cut off at any moment. So all that
// a running job needs is here: its processes, its steps, their input and output, its time limit, and the record of how it
// ended. The keeper listens on one unix socket, and everything from other hosts reaches it through the agent.
//
// # Orders and reports
//
// A run is one start of a job; a job that is requeued has a second. The leader sends orders, and the keeper sends reports
// (hostpb/link.proto). Either can be lost when a link breaks, and neither side can tell which were. If an order said "start
// job 7", to repeat it could start the job twice, and not to could lose it. So an order says what should be: "this host has run
// 0 of job 7, and here is the job's record now". The keeper compares that with what it has. It starts a run that it does not
// know, and brings one that it does in line with the record. The same order twice changes nothing.
//
// Reports are numbered, and kept until an order acknowledges them, which the leader sends once they are in its log. Each new
// link begins with a Hello that lists the keeper's runs, and then every report that is not acknowledged, again. The leader
// answers with a complete order, of all the runs that the host should have, and the keeper kills any other.
//
// # The life of a run
//
// Job 7 has nodes a and b, on two hosts. Its script is `srun -n2 work; exit 3`.
//
//  1. The leader commits the job's start, and sends both keepers an order with the run. Only a's has the script. Each finds
//     the run new (applyRun, in orders.go), sets a timer for its time limit (clock.go), and starts a goroutine, run.serve.
//  2. That goroutine runs the Prolog. On a, the job's first node, it then starts the script as the step "batch" (script.go),
//     and reports that step's start. On b it only waits.
//  3. srun calls a's keeper, and not the controller. The keeper places step 7.0 beside the job's other steps, or has srun wait
//     until it fits (admit.go). It reports the step's start, and sends srun the allocation. srun answers "start".
//  4. The step is a managedStep on a, which now starts a localStep for each node: a's directly, and b's by a call to b's keeper
//     (peers.go). Each localStep makes a cgroup and starts a helper there (prepare.go), which forks the tasks. Output and
//     exits flow through it to the managedStep and on to srun. Input and signals flow the other way.
//  5. When a node's tasks have ended, its localStep kills what they left behind and sends a NodeEnd. After the last of those,
//     the managedStep frees the step's resources, reports its final record, and only then tells srun, which exits.
//  6. The script exits with 3. That ends the batch step, which halts the run (scriptEnded). Halting stops any steps that remain
//     and wakes run.serve. That waits for them, removes the job's cgroup, runs the Epilog, and reports the run's end: FAILED,
//     with code 3. The keeper still has the run.
//  7. Say that the controller went down once it had acknowledged report 1, the script's start. Nothing above needed it: to
//     report is only to add an item to a queue (reports.go). When it is back, a's Hello lists the run, and report 2 follows
//     with all the items since. The leader may order the run again before it has read that, which starts nothing.
//  8. The leader commits the end, and its next order to a acknowledges report 2. Only now does the keeper forget the run. It
//     keeps a note in recentEnds, so that it can answer a late order with the same end.
//  9. b gets an order in which the job is completing. It halts its run, runs its Epilog, and reports its own end, which is
//     acknowledged in the same way.
//
// Every other end is a halt too: the time limit's timer, a Prolog that fails, an order in which the job is cancelled, preempted
// or requeued, and a complete order that lacks the run. The first cause is the one that is reported. A host that cannot
// start a run halts it as well, and drains its node until a check passes (blame.go, health.go, checks.go).
//
// # Wide steps
//
// If the first host called every other, a wide step's launch, input and MPI messages would all leave through its one link. So it
// calls at most TreeWidth, and hands each a share of the rest to call in turn (fan.go). A narrow step is such a tree of depth
// one. A keeper in the middle only passes messages on, and sums up how far the nodes below it have read (branch.go). Every
// decision stays with the first host, which also mends the tree when a host in it fails (tree.go).
//
// # Restarts
//
// The keeper keeps no state on disk. If it dies, the next one kills what it left, and says Hello with a new incarnation, from
// which the leader knows that the runs are lost. succession.go tells how an upgrade avoids that, and limits.go what bounds
// the keeper's memory.
//
// # Locks
//
// They are taken in this order: Keeper.mu, run.mu, then those of queues, links and the reporter. Nothing that can block, such as
// a fork, a hook or a user's file, is done under them. Work is handed to a queue or a goroutine instead.
package keeper
