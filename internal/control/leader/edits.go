package leader

import (
	"errors"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/reservation"
	"github.com/sluice-hpc/sluice/internal/slurm/conf"
	"github.com/sluice-hpc/sluice/internal/slurm/resedit"
)

// editPartition returns the partition that a request makes, and notes about its settings.
func (l *Leader) editPartition(req *api.ChangeRequest) (*api.Partition, []string, error) {
	cfg := l.replica.Config()
	p, err := conf.NewPartition(cfg, req.Name)
	if err != nil {
		return nil, nil, err
	}
	if i := slices.IndexFunc(cfg.Partitions, func(p *api.Partition) bool { return p.Name == req.Name }); i >= 0 {
		p = proto.CloneOf(cfg.Partitions[i])
	}
	formerQOS := p.Qos
	notes, err := conf.SetPartition(cfg, p, req.Settings)
	var knownQOS bool
	l.replica.Read(func(s *state.State) { knownQOS = s.Book().QOS(p.Qos) != nil })
	switch {
	case errors.Is(err, conf.ErrNoNode):
		return nil, nil, fault.Hintf(fault.InvalidNode, "%v", err)
	case err != nil:
		return nil, nil, err
	case p.Qos != formerQOS && p.Qos != "" && !knownQOS:
		return nil, nil, fault.Hintf(fault.InvalidQOS, "there is no QOS %q", p.Qos)
	}
	return p, notes, nil
}

// editReservation returns the reservation that a request makes. To delete one, or to be told that there is none,
// its name is enough.
func (l *Leader) editReservation(req *api.ChangeRequest) (*api.Reservation, error) {
	r, editable := &api.Reservation{Name: req.Name}, req.Verb == api.ChangeVerb_CREATE
	l.replica.Read(func(s *state.State) {
		for _, old := range s.Reservations() {
			if old.Name == req.Name && req.Verb == api.ChangeVerb_UPDATE {
				r, editable = old, true
			}
		}
	})
	if !editable {
		return r, nil
	}
	now := time.Now()
	d, err := resedit.Apply(r, req.Settings, now)
	if err != nil {
		return nil, err
	}
	l.replica.Read(func(s *state.State) { err = checkAccess(s, d.Reservation) })
	if err != nil {
		return nil, err
	}
	reservation.SetZone(d.Reservation, now.Location())
	if err := d.ChooseNodes(l.replica.Config().Partitions, l.pickNodes); err != nil {
		return nil, err
	}
	return d.Reservation, d.CheckUsers()
}

// checkAccess refuses a reservation for an account or a QOS that does not exist.
func checkAccess(s *state.State, r *api.Reservation) error {
	for _, listed := range r.Accounts {
		name := strings.TrimPrefix(listed, "-")
		if s.Config().Accounting.GetEnforceAssociations() && s.Book().Directory().Account(strings.ToLower(name)) == nil {
			return fault.Hintf(fault.InvalidAccount, "there is no account %q", name)
		}
	}
	for _, listed := range r.Qos {
		if name := strings.TrimPrefix(listed, "-"); s.Book().QOS(name) == nil {
			return fault.Hintf(fault.InvalidQOS, "there is no QOS %q", name)
		}
	}
	return nil
}
