package leader

import (
	"errors"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/core/admit"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
	"github.com/sluice-hpc/sluice/internal/slurm/conf"
	"github.com/sluice-hpc/sluice/internal/slurm/keyvalue"
	"github.com/sluice-hpc/sluice/internal/slurm/resedit"
)

// maxChanges is how many partitions or reservations one request may change.
const maxChanges = 1000

// eachChange splits a request. Each change is worked out from the stored record, so a second would undo the first.
func eachChange(req *api.ChangeRequest) ([]*api.ChangeRequest, error) {
	if len(req.Further) >= maxChanges {
		return nil, fault.Hintf(fault.TooLarge, "a request may change %d records", maxChanges)
	}
	all, seen := keyvalue.Changes(req), map[string]bool{}
	for _, change := range all {
		if change.Name != "" && seen[change.Name] {
			return nil, fault.Hintf(fault.BadRequest, "the request changes %q twice", change.Name)
		}
		seen[change.Name] = true
	}
	return all, nil
}

// editPartition returns the partition that a request makes, and notes about its settings.
func (l *Leader) editPartition(req *api.ChangeRequest) (*api.Partition, []string, error) {
	var cfg *api.Config
	var stored *api.Partition
	l.replica.Read(func(s *state.State) { cfg, stored = s.ConfigWithDynamicNodes(), s.Partition(req.Name) })
	p, err := conf.NewPartition(cfg, req.Name)
	if err != nil {
		return nil, nil, err
	}
	if i := slices.IndexFunc(cfg.Partitions, func(p *api.Partition) bool { return p.Name == req.Name }); i >= 0 {
		p = proto.CloneOf(cfg.Partitions[i])
	}
	namedQOS := func() []string { return slices.Concat([]string{p.Qos}, p.AllowQos, p.DenyQos) }
	former, listed := namedQOS(), p.Nodes
	notes, err := conf.SetPartition(cfg, p, req.Settings)
	if stored != nil && p.Nodes == listed && p.AllDynamicNodes == stored.AllDynamicNodes &&
		slices.Equal(p.DynamicFeatures, stored.DynamicFeatures) {
		p.Nodes = stored.Nodes // its dynamic nodes are still free to come and go
	}
	var unknown []string
	l.replica.Read(func(s *state.State) {
		unknown = slices.DeleteFunc(namedQOS(), func(name string) bool {
			return name == "" || slices.Contains(former, name) || s.Book().QOS(name) != nil
		})
	})
	switch {
	case errors.Is(err, conf.ErrNoNode):
		return nil, nil, fault.Hintf(fault.InvalidNode, "%v", err)
	case err != nil:
		return nil, nil, err
	case len(unknown) > 0:
		return nil, nil, fault.Hintf(fault.InvalidQOS, "there is no QOS %q", unknown[0])
	}
	return p, notes, nil
}

// editReservation returns the reservation that a change makes, after the earlier ones of its request. To delete one, or to be
// told that there is none, its name is enough.
func (l *Leader) editReservation(req *api.ChangeRequest, earlier []admit.ReservationChange) (*api.Reservation, error) {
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
	d, err := resedit.Apply(r, req.Settings, time.Now())
	if err != nil {
		return nil, err
	}
	if err := d.CheckUsers(); err != nil {
		return nil, err
	}
	var cfg *api.Config
	l.replica.Read(func(s *state.State) { cfg, err = s.ConfigWithDynamicNodes(), checkAccess(s, d.Reservation, r) })
	if err != nil {
		return nil, err
	}
	return d.Reservation, d.ChooseHoldings(cfg, l.pickAfter(earlier))
}

// ReservationsFor returns those of some reservations that are for a user.
func (l *Leader) ReservationsFor(by admit.Actor, list []*api.Reservation) (theirs []*api.Reservation, err error) {
	var groups []string
	l.replica.Read(func(s *state.State) { groups = namedGroups(s) })
	if by.Role >= storepb.Role_ROLE_USER {
		err = addGroups(by.Owner, groups)
	}
	l.replica.Read(func(s *state.State) {
		theirs = slices.DeleteFunc(slices.Clone(list), func(r *api.Reservation) bool { return !by.InReservation(s, r) })
	})
	return theirs, err
}

// mayChangeReservation lets an operator do anything, and others delete or skip their own if it has Flags=USER_DELETE.
func (l *Leader) mayChangeReservation(by admit.Actor, req *api.ChangeRequest) error {
	if by.Role >= storepb.Role_ROLE_OPERATOR {
		return nil
	}
	var list []*api.Reservation
	if req.Verb == api.ChangeVerb_DELETE || req.Verb == api.ChangeVerb_UPDATE && resedit.IsSkip(req.Settings) {
		l.replica.Read(func(s *state.State) { list = slices.Clone(s.Reservations()) })
	}
	theirs, err := l.ReservationsFor(by, slices.DeleteFunc(list, func(r *api.Reservation) bool {
		return r.Name != req.Name || !r.UserDelete
	}))
	if err == nil && len(theirs) == 0 {
		return fault.Hintf(fault.InvalidUser, "that takes an operator, on an admin host; %s can only delete or skip "+
			"a reservation of their own that has Flags=USER_DELETE", by.Owner.User)
	}
	return err
}

// checkAccess refuses a reservation for an account, a QOS or a partition that does not exist, or for a further user
// who has no account.
func checkAccess(s *state.State, r, former *api.Reservation) error {
	for _, listed := range r.Users {
		name := strings.TrimPrefix(listed, "-")
		if s.Config().Accounting.GetEnforceAssociations() && !slices.Contains(former.Users, listed) &&
			s.Book().Directory().User(name) == nil {
			return fault.Hintf(fault.InvalidAccount, "user %s has no account, and so could run no job", name)
		}
	}
	for _, listed := range r.AllowedPartitions {
		if name := strings.TrimPrefix(listed, "-"); s.Partition(name) == nil {
			return fault.Hintf(fault.InvalidPartition, "there is no partition %q", name)
		}
	}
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
