package main

import (
	"fmt"

	"github.com/sluice-hpc/sluice/api"
)

var accountSeries = []series{users, associations, qos}

const (
	add    = api.EditVerb_EDIT_ADD
	modify = api.EditVerb_EDIT_MODIFY
	remove = api.EditVerb_EDIT_DELETE
)

// firstUID starts a range of users that the system does not know, and that so go by their numbers.
const firstUID = 200_000

func (t *trial) book() *api.AccountBook {
	return call(t, t.accounts().GetAccounts, &api.GetAccountsRequest{}).GetBook()
}

func (t *trial) listShares() {
	standings := call(t, t.accounts().GetAccounts, &api.GetAccountsRequest{Shares: true}).GetStandings()
	t.wantSome("standings beyond the series' own", len(standings)-t.n)
}

var users = series{"users with jobs", 200, smallCluster, []row{
	setUp(func(t *trial) {
		t.occupy(100)
		t.editAccounts(edit(add, api.Entity_ACCOUNT, "lab", ""))
	}),
	changes("ChangeAccounts, add them", func(t *trial) {
		t.editAccounts(edit(add, api.Entity_USER, commaList("%d", firstUID, t.n)+" Account=lab", ""))
	}),
	changes("Submit ten jobs as each", func(t *trial) {
		for i := range t.n {
			t.asUser(firstUID+i, func() { t.queue(jobs(10, "x")) })
		}
	}),
	reads("ListJobs", func(t *trial) { t.listJobs(named("x"), 10*t.n) }),
	reads("ListPriorities", func(t *trial) { t.listPriorities(named("x"), 10*t.n) }),
	reads("Why", (*trial).why),
	reads("GetAccounts, with shares", (*trial).listShares),
	changes("ChangeAccounts, a limit on each", func(t *trial) {
		t.editAccounts(edit(modify, api.Entity_USER, "Account=lab", "MaxJobs=3"))
	}),
	changes("Cancel", func(t *trial) { t.cancel("x", 10*t.n) }),
}}

var associations = series{"associations", 2000, smallCluster, []row{
	changes("ChangeAccounts, load a file", func(t *trial) {
		var edits []*api.AccountEdit
		for _, name := range each("a%d", 0, t.n/2) {
			edits = append(edits,
				edit(api.EditVerb_EDIT_ENSURE, api.Entity_ACCOUNT, name, "Fairshare=5"),
				edit(api.EditVerb_EDIT_ENSURE, api.Entity_USER, fmt.Sprintf("u%s Account=%s", name, name), "MaxJobs=100"))
		}
		t.editAccounts(edits...)
	}),
	reads("GetAccounts", func(t *trial) { t.wantSome("associations beyond those loaded", len(t.book().GetAssociations())-t.n) }),
	reads("GetAccounts, with shares", (*trial).listShares),
	changes("ChangeAccounts, add one", func(t *trial) { t.editAccounts(edit(add, api.Entity_USER, "root Account=a1", "")) }),
	changes("ChangeAccounts, one default account", func(t *trial) {
		t.editAccounts(edit(modify, api.Entity_USER, "root", "DefaultAccount=a1"))
	}),
	changes("Submit, and Wait", func(t *trial) {
		t.queue(jobs(1, "x", inAccount("a1")))
		state := call(t, t.api().Wait, &api.WaitRequest{JobId: t.lastID()}).GetState()
		t.want("its state", int(state), int(api.JobState_COMPLETED))
	}),
	changes("ChangeAccounts, modify every account", func(t *trial) {
		t.editAccounts(edit(modify, api.Entity_ACCOUNT, commaList("a%d", 0, t.n/2), "GrpJobs=50"))
	}),
	changes("ChangeAccounts, delete every user", func(t *trial) {
		t.editAccounts(edit(remove, api.Entity_USER, commaList("ua%d", 0, t.n/2), ""))
	}),
}}

var qos = series{"QOS", 200, smallCluster, []row{
	changes("ChangeAccounts, add them", func(t *trial) {
		t.editAccounts(edit(add, api.Entity_QUALITY_OF_SERVICE, commaList("q%d", 0, t.n), "Priority=5"))
	}),
	changes("ChangeAccounts, grant them all", func(t *trial) {
		t.editAccounts(edit(modify, api.Entity_USER, "root", "QOS+="+commaList("q%d", 0, t.n)))
	}),
	setUp(func(t *trial) { t.occupy(100) }),
	changes("Submit a job in each", func(t *trial) {
		t.queue(jobs(t.n, "x", func(s *api.JobSpec) { s.Queueing.Qos = "q" + s.Program.Arguments[0] }))
	}),
	reads("GetAccounts", func(t *trial) { t.want("QOS", len(t.book().GetQos()), t.n+1) }),
	changes("ChangeAccounts, modify them", func(t *trial) {
		t.editAccounts(edit(modify, api.Entity_QUALITY_OF_SERVICE, commaList("q%d", 0, t.n), "MaxJobsPerUser=5"))
	}),
	setUp(func(t *trial) { t.cancel("x", t.n) }),
	changes("ChangeAccounts, delete them", func(t *trial) {
		t.editAccounts(edit(remove, api.Entity_QUALITY_OF_SERVICE, commaList("q%d", 0, t.n), ""))
	}),
}}
