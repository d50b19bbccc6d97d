package controller

import (
	"context"

	"github.com/sluice-hpc/sluice/internal/state"
)

// Leading returns once this controller leads, and so has applied the whole log.
func (c *Controller) Leading(ctx context.Context) error {
	return c.Await(ctx, func(*state.State) bool { return c.lead != nil })
}
