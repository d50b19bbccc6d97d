// Package upgrade opens what release 0.1.0 stored, which is format 1. No other package knows that format.
//
// A log of format 1 holds raw requests, refused ones too, and only 0.1.0's own rules can say what they did. Judged by
// today's rules, an acknowledged job could vanish, and every later job would take another's id. So the packages under
// internal/ here are a copy of 0.1.0's state machine, cut down to what bears on the state, the history and the kept replies.
// Wrap replays the old log into that copy (machine.go), and then converts its state to a snapshot of format 2 (convert.go).
//
// The copy is frozen, faults and all: mend nothing in it, and let it import nothing from model or core. Recordings made
// inside 0.1.0 hold it to that release. It differs only in giving less advice with a refusal.
//
// Delete this package, and its one use in package daemon, in the first release that need not open 0.1.0's state or backups.
package upgrade
