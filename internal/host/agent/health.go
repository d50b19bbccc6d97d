package agent

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/net/rpc"
	"github.com/sluice-hpc/sluice/internal/net/wire"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// healthTimeout leaves `sluice status` time for its other calls.
const healthTimeout = 2 * time.Second

// Troubles asks the keeper what is wrong with it. That its process exists says little: it may be stopped, or have no link.
func (k *Keeper) Troubles() []string {
	if k.Pid() == 0 {
		return []string{"does not run"}
	}
	health, err := k.askHealth()
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return []string{fmt.Sprintf("does not answer within %v", healthTimeout)}
	case err != nil:
		return []string{"does not answer: " + err.Error()}
	}
	return health.Troubles
}

func (k *Keeper) askHealth() (*hostpb.Health, error) {
	conn, err := rpc.Keeper(k.Home).Dial()
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(healthTimeout)); err != nil {
		return nil, err
	}
	frames, health := wire.New(conn), &hostpb.Health{}
	call := &hostpb.KeeperCall{WireVersion: api.WireVersion, Purpose: &hostpb.KeeperCall_Health{Health: true}}
	if err := frames.Send(call); err != nil {
		return nil, err
	}
	return health, frames.Receive(health)
}
