package keeper

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/step"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

const (
	// firstHelper is the id of a job's first helper step. The rest count down from it.
	firstHelper int32 = -100
	// maxSteps is how many steps one run may have.
	maxSteps = 10_000_000
	// maxText bounds the name and the command line in a step's record.
	maxText = 4096
)

// serveStep runs a step for srun, and ends it if srun goes away.
func (r *run) serveStep(s *session, spec *hostpb.StepSpec) error {
	if !r.obeys(s.caller) {
		return fault.Hintf(fault.AccessDenied, "only its owner and root may start a step in job %d", r.id.job)
	}
	if spec.Kind < hostpb.StepKind_STEP_ORDINARY || spec.Kind > hostpb.StepKind_STEP_HELPER || len(spec.Argv) == 0 {
		return fault.Hintf(fault.BadRequest, "a step needs a command")
	}
	<-r.ready
	m := &managed{r: r, spec: spec, client: s}
	r.mu.Lock()
	if !m.try() {
		m.need = fmt.Sprint(spec.Resources, spec.Exact, spec.Whole, spec.NoGres, spec.Relative, spec.Overlap, spec.Kind, spec.Parent != nil, spec.GetParent())
		r.waiting = append(r.waiting, m)
	}
	r.mu.Unlock()

	receiveAll(s.Link, func(input *hostpb.StepInput) {
		r.mu.Lock()
		defer r.mu.Unlock()
		m.fromClient(input)
	})

	r.mu.Lock()
	defer r.mu.Unlock()
	if m.record == nil {
		r.waiting = slices.DeleteFunc(r.waiting, func(other *managed) bool { return other == m })
	} else {
		m.clientGone()
	}
	return nil
}

// admitWaiting starts or refuses the waiting steps that need wait no longer, oldest first.
func (r *run) admitWaiting() {
	if len(r.waiting) == 0 {
		return
	}
	stuck := map[string]bool{}
	r.waiting = slices.DeleteFunc(r.waiting, func(m *managed) bool {
		stuck[m.need] = stuck[m.need] || !m.try()
		return !stuck[m.need]
	})
}

// try answers srun with a grant or a refusal, or reports that the step must wait.
func (m *managed) try() (answered bool) {
	r := m.r
	var err error
	switch {
	case r.end != nil:
		refusal := fault.New(fault.AlreadyDone)
		if cause := cmp.Or(r.end.Cause, r.job.Cause); cause != "" {
			refusal = refusal.Hintf("%s", cause)
		}
		err = refusal
	case r.clock.paused:
		err = fault.Hintf(fault.NodesBusy, "job %d is suspended", r.id.job)
	default:
		err = m.admit()
	}
	switch {
	case err == nil:
		m.client.Send(&hostpb.StepEvent{Event: &hostpb.StepEvent_Allocated{Allocated: m.grant()}})
	case !fault.Is(err, fault.NodesBusy):
		m.client.Send(&hostpb.StepEvent{Event: &hostpb.StepEvent_Refused{Refused: fault.From(err).Proto()}})
		m.client.Finish()
	default:
		if m.need == "" {
			m.client.Send(&hostpb.StepEvent{Event: &hostpb.StepEvent_Waiting{Waiting: fault.From(err).Proto()}})
		}
		return false
	}
	return true
}

// admit gives the step its resources and its number.
func (m *managed) admit() error {
	r, spec := m.r, m.spec
	shares, err := r.ledger.Admit(r.job, spec, r.k.site.Load().Scheduling.GetPackNodes())
	if err != nil {
		return err
	}
	record := m.describe(shares)
	if _, err := step.NewPrograms(spec, int(record.Tasks)); err != nil {
		return err
	}
	switch spec.Kind {
	case hostpb.StepKind_STEP_BATCH:
		record.Id = job.BatchStep
	case hostpb.StepKind_STEP_INTERACTIVE:
		if record.Id, record.Name = job.InteractiveStep, "interactive"; r.steps[record.Id] != nil {
			return fault.Hintf("Duplicate job step id", "job %d has an interactive step already", r.id.job)
		}
	case hostpb.StepKind_STEP_HELPER:
		record.Id = r.nextHelp
		r.nextHelp--
	default:
		if r.nextStep >= maxSteps {
			return fault.Hintf("Step limit reached for this job", "a job may have %d steps", maxSteps)
		}
		record.Id = r.nextStep
		r.nextStep++
	}
	m.record, m.shares, r.steps[record.Id] = record, shares, m
	r.ledger.Hold(record.Id, spec, shares)
	r.work.Add(1)
	switch {
	case spec.Kind == hostpb.StepKind_STEP_BATCH && r.job.Array != nil:
		r.k.reports.lazyStep(record)
	case spec.Kind != hostpb.StepKind_STEP_HELPER:
		r.k.reports.step(record)
	}
	return nil
}

func (m *managed) describe(shares []*hostpb.StepShare) *api.Step {
	spec := m.spec
	record := &api.Step{
		JobId: m.r.id.job, Run: m.r.id.run, Name: clip(cmp.Or(spec.Name, path.Base(spec.Argv[0]))), State: api.JobState_RUNNING,
		NodeCount: uint32(len(shares)), StartTime: time.Now().Unix(), TimeLimit: cmp.Or(spec.TimeLimit, -1),
		Distribution: spec.Resources.GetDistribution(), SubmitLine: clip(spec.Program.GetSubmitLine()),
	}
	names := make([]string, len(shares))
	for i, share := range shares {
		names[i] = share.Node
		record.Tasks += uint32(len(share.Tasks))
		record.Cpus += share.CpuCount
		record.MemoryMib += share.MemoryMib
		for _, g := range share.Gres {
			at := slices.IndexFunc(record.Gres, func(sum *api.GresShare) bool { return sum.Name == g.Name && sum.Type == g.Type })
			if at < 0 {
				at, record.Gres = len(record.Gres), append(record.Gres, &api.GresShare{Name: g.Name, Type: g.Type})
			}
			record.Gres[at].Count += g.Count
		}
	}
	record.Nodes = hostlist.Fold(names)
	return record
}

func clip(text string) string { return text[:min(len(text), maxText)] }

func (m *managed) grant() *hostpb.StepAllocation {
	grant := &hostpb.StepAllocation{
		Step: m.record, Shares: m.shares, Terminal: m.spec.Terminal != nil,
		Relayed: m.client != nil && m.client.caller.relayed, KillWait: m.r.k.site.Load().launch.KillWait,
	}
	// Decoding its first job record would slow the start of every srun.
	if in, out, errs := step.Routes(m.spec); in.Pattern+out.Pattern+errs.Pattern != "" {
		j := m.r.job
		grant.Job = &api.Job{Id: j.Id, Run: j.Run, Name: j.Name, Owner: j.Owner, Array: j.Array, Component: j.Component}
	}
	return grant
}
