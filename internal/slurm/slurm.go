// Package slurm heads the libraries that read and write Slurm's languages: command lines (getopt), configuration files
// (conf), format strings (format), JSON (slurmjson), and the tables and records that each command prints (view).
//
// They take their input as arguments, never from the process's environment, user or terminal, so that a server can use
// them for a remote caller just as a command does for its own user.
package slurm

// Version is the release of Slurm that Sluice behaves as.
const Version = "26.05.3"
