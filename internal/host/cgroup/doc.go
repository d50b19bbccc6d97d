// Package cgroup keeps hold of a job's processes: it limits their CPUs, memory and devices, measures what they use, and finds
// them all when it is time to signal or kill them, however they have forked or detached.
//
// A Manager has a Group for each job on each node, and that has a Group for each step. A step's helper is forked into its group
// (package spawn does that) and forks the tasks, so no process is ever outside. On cgroups v2 the folders are
//
//	sluice-CLUSTER-HOST/    shared by all the keepers that this host has had
//	  4321-1/               one keeper's root, named for its pid and locked while it lives: the limits of all jobs together
//	    77-2/               job 77: its limits on memory and processes
//	      batch-3/  0-4/    its steps: their memory, CPUs and hidden devices
//
// A keeper that dies leaves its root unlocked. The next one kills all that is under such a root, so no job runs on unseen.
//
// There are three backends, and Open takes the first that this process may use:
//
//   - v1.go, where the memory controller is on a v1 hierarchy. Its cgroups are slow to make, so it uses them again.
//   - v2.go, in a cgroup that systemd has delegated or, for root, at the top of the hierarchy.
//   - subreaper.go, for an ordinary user with no access to cgroups. It follows the tree of processes.
//
// Whatever the backend, the Manager makes rounds of the running steps (watch.go). They give the figures of memory that the
// kernel does not keep (meter.go), choose who is killed when a node runs out (shortage.go), and without cgroups enforce limits.
//
// All methods are safe for concurrent use.
package cgroup
