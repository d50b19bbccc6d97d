// Package resident runs a script's short commands in one process that stays for a few seconds.
//
// Go initialises every library in a binary, whichever command runs, and that takes several times as long as an sinfo or an
// sbatch itself. A smaller binary gains little, as it still needs protobuf and HTTP. The agent could run the commands, but it is
// root, and they open their user's files and fill memory. So a session that runs commands in quick succession starts a resident:
// this program again, as the same user, in the same session and cgroup. Each later command connects to it before any library is
// initialised (package front), and waits for its exit status.
//
// The commands know nothing of this. A resident runs one at a time, and meanwhile takes the caller's place (caller.go): its
// arguments, environment, directory, open files and process group, and so its part in job control. What a process cannot
// take on and give up again, such as groups, limits and namespaces, must be the same in both (circumstances.go). If it is not, or
// the resident is busy, the command runs in its own process as it would with no resident.
//
// A command that may run here must therefore keep nothing of one call in a global variable, and must not exit or trap a signal.
package resident
