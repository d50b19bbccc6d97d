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

// firstInternal is the id of a job's first internal step, such as sbcast's. The rest count down from it.
const firstInternal int32 = -100

// serveStep runs a step for srun, and ends it if srun goes away.
func (r *run) serveStep(s *session, spec *hostpb.StepSpec) error {
	if !r.controlledBy(s.caller) {
		return fault.Hintf(fault.AccessDenied, "only its owner and root may start a step in job %d", r.id.job)
	}
	if spec.Kind < hostpb.StepKind_STEP_ORDINARY || spec.Kind > hostpb.StepKind_STEP_INTERNAL || len(spec.Argv) == 0 {
		return fault.Hintf(fault.BadRequest, "a step needs a command")
	}
	<-r.ready
	if spec.Async {
		return r.serveAsyncStep(s, spec)
	}
	m := &managedStep{r: r, spec: spec, srun: s}
	r.mu.Lock()
	if spec.Session = spec.Session && spec.Kind == hostpb.StepKind_STEP_INTERNAL; spec.Session {
		r.prepareSession(spec)
	}
	if busy := m.try(); busy != nil {
		s.Send(&hostpb.StepEvent{Event: &hostpb.StepEvent_Waiting{Waiting: busy.Proto()}})
		m.wait()
	}
	r.mu.Unlock()

	receiveAll(s.Link, func(input *hostpb.StepInput) {
		r.mu.Lock()
		defer r.mu.Unlock()
		m.fromSrun(input)
	})

	r.mu.Lock()
	defer r.mu.Unlock()
	if m.record == nil {
		r.waiting = slices.DeleteFunc(r.waiting, func(other *managedStep) bool { return other == m })
	} else {
		m.srunGone()
	}
	return nil
}

// wait puts the step behind those that wait already.
func (m *managedStep) wait() {
	spec := m.spec
	m.need = fmt.Sprint(spec.Resources, spec.Exact, spec.Whole, spec.NoGres, spec.Relative, spec.Overlap, spec.Kind,
		spec.Parent != nil, spec.GetParent(), spec.AutoResume, spec.InheritsNodes)
	m.r.waiting = append(m.r.waiting, m)
}

// admitWaiting starts or refuses the waiting steps that need wait no longer, oldest first.
func (r *run) admitWaiting() {
	if len(r.waiting) == 0 {
		return
	}
	// A script may have thousands of like sruns waiting. Once one does not fit, the rest need not be tried.
	stuck := map[string]bool{}
	var waiting []*managedStep
	for _, m := range r.waiting {
		if !stuck[m.need] {
			busy := m.try()
			stuck[m.need] = busy != nil
		}
		if stuck[m.need] {
			waiting = append(waiting, m)
		}
	}
	r.waiting = waiting
	r.answerAwaiting()
}

// try answers srun with an allocation or a refusal. If the step must wait instead, it sends nothing and returns why.
func (m *managedStep) try() (busy *fault.Error) {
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
	case m.spec.Kind != hostpb.StepKind_STEP_INTERNAL && r.k.reports.backlogged(r.owner.GetUid()):
		err = fault.Hintf(fault.NodesBusy,
			"%s has %d MiB of records of your steps that no controller has taken yet", r.k.Host, maxUnacknowledged>>20)
	case m.spec.AutoResume && r.awaitedNodes() != nil:
		err = r.awaitedNodes()
	default:
		if err = m.admit(); err != nil && len(r.job.Allocation.GetVacancies()) > 0 {
			err = r.awaitedNodes() // it may fit once the job is whole again
		}
	}
	switch {
	case fault.Is(err, fault.NodesBusy):
		return fault.From(err)
	case m.spec.Async && err == nil:
		m.start(step.World([]*hostpb.StepAllocation{m.allocation()})[0])
	case m.spec.Async:
		m.dropQueued(nil)
	case err == nil:
		m.srun.Send(&hostpb.StepEvent{Event: &hostpb.StepEvent_Allocated{Allocated: m.allocation()}})
	default:
		m.srun.Send(&hostpb.StepEvent{Event: &hostpb.StepEvent_Refused{Refused: fault.From(err).Proto()}})
		m.srun.Finish()
	}
	return nil
}

// admit gives the step its resources and its number, and reports its start.
func (m *managedStep) admit() error {
	r, spec := m.r, m.spec
	r.fitToResized(spec)
	j := r.job
	if spec.Kind != hostpb.StepKind_STEP_INTERNAL { // a spare must have what sbcast has sent
		j = job.WithoutSpares(j)
	}
	shares, err := r.ledger.Admit(j, spec, r.k.config.Load().Scheduling.GetPackNodes())
	if err != nil {
		return err
	}
	record := m.describe(shares)
	if record.Tasks > maxWorld {
		return fault.Hintf(step.TooManyCPUs, "a step may have %d tasks", maxWorld)
	}
	if _, err := step.NewPrograms(spec, int(record.Tasks)); err != nil {
		return err
	}
	switch spec.Kind {
	case hostpb.StepKind_STEP_BATCH:
		record.Id = job.BatchStep
	case hostpb.StepKind_STEP_INTERACTIVE:
		record.Id, record.Name = job.InteractiveStep, "interactive"
		if r.steps[record.Id] != nil {
			return fault.Hintf("Duplicate job step id", "job %d has an interactive step already", r.id.job)
		}
	case hostpb.StepKind_STEP_INTERNAL:
		record.Id = r.nextInternal
		r.nextInternal--
	default:
		if record.Id, err = m.takeNumber(); err != nil {
			return err
		}
	}
	record.AutoResume, r.resumption.asked = spec.AutoResume, r.resumption.asked || spec.AutoResume
	m.record, m.shares = record, shares
	r.steps[record.Id] = m
	r.ledger.Add(record.Id, spec, shares)
	r.work.Add(1)
	switch {
	case spec.Kind == hostpb.StepKind_STEP_BATCH && r.job.Array != nil:
		r.k.reports.delayedStep(record)
	case spec.Kind != hostpb.StepKind_STEP_INTERNAL:
		r.k.reports.step(r.owner.GetUid(), record)
	}
	return nil
}

// takeNumber gives an ordinary step its id, unless it has one.
func (m *managedStep) takeNumber() (int32, error) {
	if m.number != nil {
		return *m.number, nil
	}
	if m.r.nextStep >= maxSteps {
		return 0, fault.Hintf("Step limit reached for this job", "a job may have %d steps", maxSteps)
	}
	m.r.nextStep++
	return m.r.nextStep - 1, nil
}

// describe makes the step's record, as sacct and squeue show it.
func (m *managedStep) describe(shares []*hostpb.StepShare) *api.Step {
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
			at := slices.IndexFunc(record.Gres, func(sum *api.GresShare) bool {
				return sum.Name == g.Name && sum.Type == g.Type && sum.Billionths == g.Billionths
			})
			if at < 0 {
				at = len(record.Gres)
				record.Gres = append(record.Gres, &api.GresShare{Name: g.Name, Type: g.Type, Billionths: g.Billionths})
			}
			record.Gres[at].Count += g.Count
		}
	}
	record.Nodes = hostlist.Fold(names)
	return record
}

func (m *managedStep) allocation() *hostpb.StepAllocation {
	allocation := &hostpb.StepAllocation{
		Step: m.record, Shares: m.shares, Terminal: m.spec.Terminal != nil,
		Relayed: m.srun != nil && m.srun.caller.relayed, KillWait: m.r.k.config.Load().policy.KillWait,
	}
	// srun needs the job only to expand a file name. To decode its first job record takes it long, so most are spared that.
	if in, out, errs := step.Routes(m.spec); in.Pattern+out.Pattern+errs.Pattern != "" {
		j := m.r.job
		allocation.Job = &api.Job{
			Id: j.Id, Run: j.Run, SubmitTime: j.SubmitTime, Name: j.Name, Owner: j.Owner, Array: j.Array, Component: j.Component,
		}
	}
	return allocation
}
