// Package pmi lets the tasks of a step find each other as MPI ranks.
//
// In MPI_Init a process knows only its environment. It asks its launcher for its rank and the job's size, publishes its network
// address, waits at a barrier (a fence) until all have done so, and looks up the others. After that, ranks talk directly. There
// are three protocols for this: PMIx (pmix.go, wire.go), which Open MPI speaks, and PMI-1 and PMI-2 (pmi1.go, pmi2.go), which
// MPICH and its relatives do. Every task is offered them all (environ.go), so a user need not choose with --mpi. They are served
// here, and not by libpmix, so that Sluice is one static binary that is tied to no version of that library.
//
// A step's helper on each node has a Server, on a loopback port, with one Step. For two nodes with two ranks each:
//
//  1. Each rank connects and says who it is. Any user can reach the port, so the Server asks the kernel whose the other end is
//     (owner.go), and believes only the step's user.
//  2. Each publishes its address, and enters the fence.
//  3. Once both of its ranks are in, each node sends "arrived" to node 0. That waits for both nodes, and sends both "release".
//     These messages (exchange.go) travel on the step's own links, through Config.Send and Step.Deliver. The release
//     is sent once, by Config.SendAll, and copied on its way down the step's tree.
//  4. Rank 0 asks for rank 3's address. Under PMI it came with the release. Under PMIx node 0 fetches it from node 1 now.
//
// A rank that dies would leave the others waiting for ever, so the Step then asks for the whole step to be aborted. It also
// removes the shared memory that killed ranks leave behind (scratch.go).
package pmi
