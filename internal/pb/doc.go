// Package pb holds the two schemas that are Sluice's own business. The third, public one is package api.
//
//   - storepb is what the log and its snapshots hold. Every later release must read it.
//   - hostpb is what keepers, agents and controllers tell each other. A keeper of the
//     release before may still be running jobs, so it changes only by addition.
//
// After changing any .proto file, run ./generate and commit the result.
package pb
