// Package storepb is the schema of what the log and its snapshots hold. Every later release must be able to read it.
package storepb

// FeatureLevel is the highest feature level that this release has.
//
// Controllers are upgraded one at a time, so for a while an old one applies a new leader's entries. It would skip
// a field that it does not know, and so drift from the others in silence. To add anything that Apply must heed,
// raise FeatureLevel, and have the leader use the addition only if State.FeatureLevel has come that far. The leader raises
// the state's level once every controller has it, and a controller that then meets a level above its own stops.
const FeatureLevel = 1
