// Package view turns the API's records into what Slurm shows of them. It holds what several commands share: a Queue of
// jobs and steps, a Cluster of nodes and partitions, Slurm's words for their attributes, and their JSON.
//
// What one command prints is in the package below this one that bears its name: squeueview has squeue's fields,
// scontrolview has the records of `scontrol show`, and so on. Whatever depends on the reader, such as the user's id or
// the format of times, is passed in.
package view
