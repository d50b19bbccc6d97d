package leader

import (
	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/core/admit"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// ChangeSite changes the record of the site's hosts.
func (l *Leader) ChangeSite(by admit.Actor, change *storepb.SiteChange) error {
	_, err := l.ask(admit.ChangeSite(admit.NewCall(by, "site", change), change))
	return err
}

// AddToken records a join token.
func (l *Leader) AddToken(by admit.Actor, token *api.HostToken) error {
	_, err := l.ask(admit.AddToken(admit.NewCall(by, "token", token), token))
	return err
}

// Rotate replaces the site's authority. That voids the grants of the runs, so every host is made to say hello again, and is
// sent its runs with new ones.
func (l *Leader) Rotate(by admit.Actor, successor *storepb.Authority) error {
	if name := l.hostOfFirstRelease(); name != "" {
		return fault.Hintf(fault.Disabled, "the agent of %s is of release 0.1.0, and would be shut out; upgrade it first", name)
	}
	// The key is left out of the call, so that a command which repeats it after a failover is known again.
	if _, err := l.ask(admit.Rotate(admit.NewCall(by, "rotate", &api.RotateAuthorityRequest{}), successor)); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for name := range l.hosts {
		l.hangUp(name)
	}
	return nil
}

func (l *Leader) hostOfFirstRelease() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	for name, h := range l.hosts {
		if h.connected() && h.session.featureLevel == 0 {
			return name
		}
	}
	return ""
}
