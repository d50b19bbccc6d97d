package slurmrest

import (
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/core/account"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/slurmjson"
	"github.com/sluice-hpc/sluice/internal/slurm/view"
	"github.com/sluice-hpc/sluice/internal/slurm/view/scontrolview"
	"github.com/sluice-hpc/sluice/internal/slurm/view/sdiagview"
)

// The schemas of replies are taken from what the views make of these records, so they follow the views.

func sampleLayout() *api.Layout { return &api.Layout{Sockets: 1, CoresPerSocket: 1, ThreadsPerCore: 1} }

// sampleJob returns a job that waits, or one that runs.
func sampleJob(state api.JobState) *api.Job {
	j := &api.Job{
		Id: 1, State: state, Owner: &api.Owner{}, Program: &api.Program{},
		Resources: &api.Resources{Tasks: 1, NodeCounts: []uint32{1}, Sharing: api.Sharing_SHARING_EXCLUSIVE},
		Queueing:  &api.Queueing{MailEvents: []api.MailEvent{api.MailEvent_MAIL_END}},
	}
	if state == api.JobState_RUNNING {
		j.Allocation = &api.Allocation{Shares: []*api.Share{{Layout: sampleLayout(), Gres: []*api.GresShare{{Name: job.GPU}}}}}
	}
	return j
}

func sampleQueue() []view.Job {
	q := &view.Queue{}
	return []view.Job{{Job: sampleJob(api.JobState_PENDING), Queue: q}, {Job: sampleJob(api.JobState_RUNNING), Queue: q}}
}

func sampleJobs() document   { return view.JobsJSON(slices.Values(sampleQueue())) }
func sampleStates() document { return jobStates(slices.Values(sampleQueue())) }

func sampleRuns() document {
	run := &api.JobRun{Job: sampleJob(api.JobState_RUNNING), Steps: []*api.Step{{Nodes: "n1", Tasks: 1, NodeCount: 1}}}
	page := &api.ListRunsResponse{Runs: []*api.JobRun{run}, TrackedTres: []string{job.TresCPU, job.TresNode}}
	d, _ := runsOf(slices.Values([]*api.ListRunsResponse{page}), nil, func() {}) // only a filter can be wrong
	return d
}

func sampleResults() *api.JobResults {
	return &api.JobResults{Faults: []*api.JobFault{{Job: "1", Fault: fault.New(fault.AlreadyDone).Proto()}}}
}

func sampleKilled() document { return killed(sampleResults()) }
func sampleRequeued() document {
	return slurmjson.ValueOf("status", [][]object{outcomes(sampleResults())})
}

func sampleOutcomes(key string) func() document {
	return func() document { return slurmjson.ValueOf(key, outcomes(sampleResults())) }
}

func sampleNames(key string) func() document {
	return func() document { return slurmjson.ValueOf(key, []string{""}) }
}

func sampleOf(describe func(*view.Cluster) document) func() document {
	return func() document {
		return describe(view.NewCluster(&api.Cluster{
			Config: &api.Config{
				Partitions: []*api.Partition{{Name: "p", Nodes: "n1", Default: true}}, Licenses: []*api.Count{{Name: "l"}},
			},
			Nodes:        []*api.Node{{Spec: &api.NodeSpec{Name: "n1", Layout: sampleLayout(), Features: []string{"f"}}}},
			Reservations: []*api.Reservation{{Name: "r", Nodes: "n1", Maintenance: true}},
		}))
	}
}

func sampleLicenses() document {
	return sampleOf(func(all *view.Cluster) document { return licensesOf(all, 0) })()
}

func sampleReserved() document     { return reserved([]string{"r"}) }
func samplePing() document         { return scontrolview.PingJSON("", true, 0) }
func sampleDatabasePing() document { return databasePing("", nil, 0) }
func sampleDiagnostics() document  { return sdiagview.JSON(&api.Diagnostics{}, 1) }

func sampleBook() *api.GetAccountsResponse {
	const root = account.Root
	var limits []*api.Limit
	for kind := range account.LimitKinds {
		if limits = append(limits, &api.Limit{Kind: kind, Value: 1}); account.TypeOf(kind).OfTres() {
			limits[kind].Tres = job.TresCPU
		}
	}
	own := &api.Association{Id: 1, Account: root, Qos: []string{account.DefaultQOS}, Limits: limits}
	return &api.GetAccountsResponse{
		Book: &api.AccountBook{
			Accounts:     []*api.Account{{Name: root, Coordinators: []string{root}}},
			Users:        []*api.AccountUser{{Name: root, DefaultAccount: root}},
			Associations: []*api.Association{own, {Id: 2, Account: root, User: root}},
			Qos: []*api.QOS{{
				Id: 1, Name: account.DefaultQOS, Limits: limits,
				Flags: []api.QOSFlag{api.QOSFlag_QOS_NO_DECAY}, Preempt: []string{"q"},
			}},
		},
		Standings: []*api.Standing{{Association: own}},
	}
}

func sampleShares() document { return sharesOf(sampleBook()) }

func sampleAccounts(entity api.Entity) func() document {
	return func() document {
		d, _, _ := showAccounts(sampleBook(), entity, "WithAssociations") // only a condition can be wrong
		return d
	}
}
