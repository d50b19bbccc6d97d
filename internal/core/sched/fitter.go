package sched

import (
	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/core/account"
)

// A placer finds nodes for one request. It is what a Fitter and a Scheduler have in common:
// the first asks it only about an idle cluster, and the second also records jobs on its nodes.
type placer struct {
	cfg  *api.Config
	book *account.Book
	machine
	reservationIndex
	workMeter
	// searchEnd is the count of probes at which the present search stops trying alternatives.
	searchEnd int64
	admitted  shapeCache
	// outages has the answers of outageOf, by set of nodes.
	outages map[string]*blocker
	scratch scratch
}

func (s *placer) init(cfg *api.Config, book *account.Book) {
	s.cfg, s.book = cfg, book
	s.machine.build(cfg)
}

// A Fitter says whether a job could ever run on a cluster. It knows the nodes, the partitions and the reservations,
// and nothing of other jobs. It is not safe for concurrent use, and reads the account book only during Admit.
type Fitter struct{ placer placer }

// NewFitter returns a fitter for a configuration.
func NewFitter(cfg *api.Config, book *account.Book) *Fitter {
	f := &Fitter{}
	f.placer.init(cfg, book)
	return f
}

// SetNode takes note of a node's hardware and state.
func (f *Fitter) SetNode(n *api.Node) {
	nd := f.placer.byName[n.GetSpec().GetName()]
	if nd == nil && n.Dynamic == nil {
		return
	}
	if nd == nil {
		nd = f.placer.addNode(n.Spec)
	}
	f.placer.setRecord(nd, n)
	if nd.differs(n.Spec) {
		f.placer.equip(nd, n.Spec)
		f.placer.joinPartitions(nd)
	}
}

// SetReservations replaces the reservations.
func (f *Fitter) SetReservations(list []*api.Reservation) { f.placer.setReservations(list) }

// Admit refuses a job that could never run here. Its notes say why one that is accepted cannot start as things stand.
// It keeps no part of the job.
func (f *Fitter) Admit(j *api.Job, now int64) (notes []string, err error) {
	return f.placer.Admit(j, now)
}
