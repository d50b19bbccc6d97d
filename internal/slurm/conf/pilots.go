package conf

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/sluice-hpc/sluice/api"
)

// Pilots returns the configuration of a user's queue whose nodes are all those of pilots. The file of overrides need not exist.
// The caller sets the owner.
func Pilots(overrides string) (*api.Config, []Warning, error) {
	c := defaults()
	c.Mode, c.Pilots = api.Mode_SITE, true
	c.Accounting.Tres, c.Accounting.StoreScripts = []string{"gres/gpu"}, true
	c.Priority.Type = api.PriorityType_PRIORITY_BASIC
	// A pilot that is told to end has only as long as the outer cluster's KillWait, which is 30 seconds as a rule.
	c.Launch.KillWait, c.NodePolicy.Timeout = 10, 120
	// A job that no pilot lasts long enough for would otherwise use up one after another.
	c.Jobs.MaxRequeues = 10
	if _, err := os.Lstat(overrides); errors.Is(err, fs.ErrNotExist) {
		partition, _ := NewPartition(c, "main") // the name is good
		partition.AllDynamicNodes, partition.Default = true, true
		c.Partitions = []*api.Partition{partition}
		listSettings(c)
		return c, nil, nil
	}
	c, warnings, err := (&loader{folder: filepath.Dir(overrides), config: c}).load(overrides)
	if err == nil && len(c.Nodes) > 0 {
		return nil, warnings, fmt.Errorf("%s has a NodeName line, but here all nodes come from pilots", overrides)
	}
	return c, warnings, err
}
