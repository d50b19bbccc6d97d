package state

import "github.com/sluice-hpc/sluice/api"

// changeSite applies a change to the record of hosts, tokens and controllers.
func (s *State) changeSite(*api.SiteChange) error { return nil }
