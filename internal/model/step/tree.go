package step

import "math"

// DefaultTreeWidth is to how many others a keeper passes a step, unless TreeWidth says. It is Slurm's default.
const DefaultTreeWidth = 16

// AllNodes takes the place of a node's index in a message that is for every node of a step.
const AllNodes = math.MaxUint32
