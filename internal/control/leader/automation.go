package leader

import (
	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/core/admit"
)

// ClearCrontab replaces a crontab by one with no entries.
func (l *Leader) ClearCrontab(by admit.Actor, req *api.ClearCrontabRequest) error {
	_, err := l.ask(admit.ClearCrontab(admit.NewCall(by, "crontab", req), req))
	return err
}

// SetTriggers adds triggers.
func (l *Leader) SetTriggers(by admit.Actor, req *api.TriggerList) error {
	_, err := l.ask(admit.SetTriggers(admit.NewCall(by, "set triggers", req), req))
	return err
}

// ClearTriggers removes triggers.
func (l *Leader) ClearTriggers(by admit.Actor, req *api.TriggerFilter) error {
	_, err := l.ask(admit.ClearTriggers(admit.NewCall(by, "clear triggers", req), req))
	return err
}
