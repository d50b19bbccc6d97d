package state

import (
	"fmt"

	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// Version is the format of the log's entries and of snapshots.
const Version = 2

// firstLevel is that of a new cluster, and of one that release 0.1.0 stored.
const firstLevel = 1

// FeatureLevel is the feature level that every controller is known to have.
func (s *State) FeatureLevel() uint32 { return s.level }

// Readable refuses an entry that this release cannot apply. Going on without it would lose or double jobs.
func Readable(entry *storepb.Entry) error {
	if err := checkFormat(entry.Version, entry.Level); err != nil {
		return err
	}
	for _, decision := range entry.Decisions {
		for _, action := range decision.Actions {
			if action.Kind == nil {
				return errUnknownAction
			}
		}
	}
	return nil
}

var errUnknownAction = fmt.Errorf("it holds a kind of decision that this release, of feature level %d, does not know",
	storepb.FeatureLevel)

func checkFormat(version, level uint32) error {
	if version != Version {
		return fmt.Errorf("it has format %d, and this Sluice reads format %d", version, Version)
	}
	if level > storepb.FeatureLevel {
		return fmt.Errorf("it needs feature level %d, and this Sluice has level %d: "+
			"install the release that the other controllers run",
			level, storepb.FeatureLevel)
	}
	return nil
}
