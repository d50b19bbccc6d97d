package pilots

import (
	"cmp"
	"fmt"
	"iter"
	"math"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/core/account"
	"github.com/sluice-hpc/sluice/internal/core/sched"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// A view is the queue at one moment.
type view struct {
	index  uint64
	now    int64
	config *api.Config
	book   *account.Book
	jobs   iter.Seq2[*api.Job, int]
	// nodes and silent are by pilot. silent has the hosts that do not answer, of pilots that are jobs of the outer Slurm.
	nodes  map[string][]*api.Node
	silent map[string][]string
	// fresh says that some job has waited for too short a time to count, and took is how long the counting took.
	fresh bool
	took  time.Duration
}

func (s *Supervisor) view() *view {
	v := &view{now: time.Now().Unix(), nodes: map[string][]*api.Node{}, silent: map[string][]string{}}
	var nodes []*api.Node
	s.Replica.Read(func(st *state.State) {
		v.index, v.config, nodes = st.Index(), st.Config(), st.NodeRecords()
		if s.Queue.MaxPilots > 0 {
			v.book, v.jobs = st.Book().Clone(), st.LiveJobs()
		}
	})
	for _, n := range nodes {
		id := n.Dynamic.GetPilot().GetId()
		v.nodes[id] = append(v.nodes[id], n)
		if n.Silent && isSlurmJob(id) {
			v.silent[id] = append(v.silent[id], n.Host)
		}
	}
	return v
}

func (v *view) hosts() (all []string) {
	for _, nodes := range v.nodes {
		for _, n := range nodes {
			all = append(all, n.Host)
		}
	}
	return all
}

// A model is what the last pilot that was submitted turned out to bring. The options cannot say: a node's size is the outer
// cluster's to know, and so are the defaults. Until there is one, pilots are submitted one at a time.
type model struct {
	id    string
	nodes []*api.NodeSpec
	// lasts is in seconds, and 0 for no end.
	lasts int64
}

func (m *model) learn(id string, nodes []*api.Node, now int64) {
	if id != m.id {
		until := nodes[0].Dynamic.Pilot.Until
		m.id, m.lasts = id, min(until, max(1, until-now))
	}
	// The nodes of a pilot come one by one, and each has as many as the one before.
	if len(nodes) >= len(m.nodes) {
		m.nodes = nil
		for _, n := range nodes {
			m.nodes = append(m.nodes, n.Spec)
		}
	}
}

// maxTrialNodes bounds the cluster on which a job is tried, unless one pilot has more.
const maxTrialNodes = 4096

// fitter is for a cluster of so many pilots like the model.
func (m *model) fitter(v *view, pilots int) *sched.Fitter {
	cfg := state.CopyConfig(v.config)
	cfg.Pilots = false // so that it refuses what does not fit
	f := sched.NewFitter(cfg, v.book)
	for i := range min(pilots, max(1, maxTrialNodes/len(m.nodes))) * len(m.nodes) {
		spec := proto.CloneOf(m.nodes[i%len(m.nodes)])
		spec.Name = fmt.Sprint("pilot", i)
		f.SetNode(&api.Node{Spec: spec, Dynamic: &api.Dynamic{}})
	}
	return f
}

// misfit says why a job could not run on such pilots, or is empty if it could.
func (m *model) misfit(j *api.Job, fitter *sched.Fitter, now int64) string {
	if needs := cmp.Or(j.Queueing.TimeMin, j.TimeLimit, j.Queueing.TimeLimit); m.lasts > 0 && needs > m.lasts {
		return fmt.Sprintf("it needs %s, and a pilot has %s for jobs", units.Compact(needs), units.Compact(m.lasts))
	}
	notes, err := fitter.Admit(j, now)
	if err != nil {
		return strings.Join(append([]string{err.Error()}, fault.From(err).Hints...), ": ")
	}
	return strings.Join(notes, "; ")
}

// part is how much of one pilot a job takes, by whichever resource it takes most of.
func (m *model) part(r *api.Resources) (part float64) {
	var have job.Tres
	for _, spec := range m.nodes {
		for _, amount := range job.Offered(spec) {
			have.Raise(amount)
		}
	}
	sharesNodes := job.MinNodes(r) == 1 && r.Sharing != api.Sharing_SHARING_EXCLUSIVE
	for _, amount := range job.Requested(r) {
		if total := have.Get(amount.Name); total > 0 && (amount.Name != job.TresNode || !sharesNodes) {
			part = max(part, amount.Exact()/float64(total))
		}
	}
	return part
}

// wanted is how many more pilots the jobs that wait could use, up to the ceiling.
func (s *Supervisor) wanted(v *view) int {
	if s.Queue.MaxPilots == 0 {
		return 0
	}
	defer func(began time.Time) { v.took = time.Since(began) }(time.Now())
	type request struct {
		resources *api.Resources
		queueing  *api.Queueing
	}
	var fitter *sched.Fitter
	var pilots float64
	var misfit string
	parts := map[request]float64{}
	defer func() { s.failures.setMisfit(misfit) }()
	for j, startable := range v.jobs {
		switch key := (request{j.Resources, j.Queueing}); {
		case startable == 0:
		case len(v.nodes) > 0 && j.EligibleTime >= v.now-1: // the scheduler may be about to start it
			v.fresh = true
		case len(s.model.nodes) == 0:
			return 1
		default:
			if _, known := parts[key]; !known {
				if fitter == nil {
					fitter = s.model.fitter(v, s.Queue.MaxPilots)
				}
				if why := s.model.misfit(j, fitter, v.now); why == "" {
					parts[key] = s.model.part(j.Resources)
				} else {
					parts[key], misfit = 0, cmp.Or(misfit, fmt.Sprintf("no pilot is submitted for job %s: %s", job.Label(j), why))
				}
			}
			if pilots += parts[key] * float64(startable); pilots >= float64(s.Queue.MaxPilots) {
				return s.Queue.MaxPilots
			}
		}
	}
	const rounding = 1e-9
	return int(math.Ceil(pilots - rounding))
}
