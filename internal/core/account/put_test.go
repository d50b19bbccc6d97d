package account_test

import (
	"fmt"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	. "github.com/sluice-hpc/sluice/internal/core/account/accounttest"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

func TestCloneIsIndependent(t *testing.T) {
	b, j := NewBook(t, "add account a GrpJobs=1; add user u account=a"), Started(Waiting("u", "a", 1), "n", 1)
	b.Observe(nil, j, 1)
	clone, saved := b.Clone(), b.Save()
	b.Observe(j, nil, 50)
	Change(t, b, "delete account a")
	if !proto.Equal(saved, clone.Save()) {
		t.Error("the clone followed the book")
	}
	Contains(t, check(clone.NewPass(50), j), "AssocGrpJobsLimit")
	_, err := Try(clone, Parse("delete account a"), "root", 50)
	Contains(t, Explain(err), "has 1 waiting or running")
	clone.Observe(j, nil, 60)
	Contains(t, b.Leftover()+clone.Leftover(), "")
}

// Only the leader asks questions, so they must leave nothing that is saved.
func TestQuestionsChangeNothing(t *testing.T) {
	b, j := NewBook(t, "add account a MaxSubmit=5; add user u account=a"), Waiting("u", "a", 1)
	b.Observe(nil, Started(j, "n", 1), 1)
	saved, admissions := b.Save(), b.NewAdmissions()
	if _, _, _, err := admissions.Admit(j, nil); err != nil {
		t.Fatal(err)
	}
	admissions.Add(j, nil)
	b.NewPass(900).Start(j, Started(j, "n", 900).Allocation, 60)
	b.FairShare(Waiting("stranger", "", 1), "p", 900)
	b.Standings(900)
	if !proto.Equal(saved, b.Save()) {
		t.Errorf("%v became %v", saved, b.Save())
	}
}

func TestUpdateCountsWhereTheJobGoes(t *testing.T) {
	b := NewBook(t, "add account a; add account full GrpSubmit=2; add user u account=a,full")
	old, moved := Waiting("u", "a", 1), Waiting("u", "full", 1)
	b.Observe(nil, moved, 1)
	b.Observe(nil, old, 1)
	b.Observe(nil, old, 1)
	admissions := b.NewAdmissions()
	for _, want := range []string{"", "AssocGrpSubmitJobsLimit"} {
		_, _, _, err := admissions.Admit(moved, old)
		Contains(t, Explain(err), want)
		admissions.Add(moved, old)
	}
}

// To name a second QOS or partition is no way around its limit on submitted jobs, also if the limit comes later.
func TestAListCountsAgainstEachOfItsChoices(t *testing.T) {
	withQOS, withPartition := Waiting("u", "a", 1), Waiting("u", "a", 1)
	withQOS.Queueing.Qos, withPartition.Queueing.Partitions = "normal,cap", []string{"p", "capped"}
	for _, j := range []*api.Job{withQOS, withPartition} {
		b := NewBook(t, "add qos cap; add account a QOS=normal,cap MaxSubmit=4; add user u account=a")
		next := func() string {
			_, _, _, err := b.NewAdmissions().Admit(j, nil)
			return Explain(err)
		}
		b.Observe(nil, j, 1)
		b.Observe(nil, j, 1)
		Contains(t, next(), "") // the account counts each once
		Change(t, b, "modify qos cap set MaxSubmitJobsPerUser=2")
		Contains(t, next(), "QOSMaxSubmitJobPerUserLimit")

		// One that has started counts only under what it runs with.
		b.Observe(j, Started(job.Choosing(j, "normal", ""), "n1", 2), 2)
		Contains(t, next(), "")
		ahead := b.NewAdmissions()
		ahead.Add(j, nil)
		_, _, _, err := ahead.Admit(j, nil)
		Contains(t, Explain(err), "QOSMaxSubmitJobPerUserLimit")
	}
}

// User u has a job in account a, below top, which may run in either partition.
func TestVersionsChangeOnlyWhenTheyMust(t *testing.T) {
	const neither, anyJob, liveJobs = "false false", "true false", "true true"
	for command, want := range map[string]string{
		"modify user u set defaultaccount=idle":   neither,
		"modify account a set description=new":    neither,
		"add coordinator account=a names=v":       neither,
		"add user w account=a":                    anyJob,
		"add account new parent=top":              anyJob,
		"modify user v set maxjobs=1":             anyJob,
		"modify account idle set maxjobs=1":       anyJob,
		"delete user v":                           anyJob,
		"modify user u account=a set maxjobs=1":   liveJobs,
		"add user u account=a partition=capped":   liveJobs,
		"modify account top set grpjobs=1":        liveJobs,
		"modify account root set grpjobs=1":       liveJobs,
		"modify user v set priority=9":            liveJobs,
		"modify user v set fairshare=9":           liveJobs,
		"modify account idle set parent=top":      liveJobs,
		"modify account idle set rawusage=0":      liveJobs,
		"modify qos normal set maxtrespu=cpu=100": liveJobs,
	} {
		t.Run(command, func(t *testing.T) {
			b := NewBook(t, "add account top,idle; add account a parent=top; add user u,v account=a,idle")
			j := Waiting("u", "a", 1)
			j.Queueing.Partitions = []string{"p", "capped"}
			b.Observe(nil, j, 1)
			version, live := b.Version(), b.LiveVersion()
			Change(t, b, command)
			Contains(t, fmt.Sprint(b.Version() != version, b.LiveVersion() != live), want)
		})
	}
}

func TestNewUserIsRankedAtOnce(t *testing.T) {
	b := NewBook(t, "add account busy,idle; add user u account=busy; add user v account=idle")
	b.Observe(nil, Started(Waiting("u", "busy", 1), "n", 1), 1)
	share := func(j *api.Job) float64 { return b.FairShare(j, "p", 100) }
	share(Waiting("u", "busy", 1))
	Change(t, b, "add user new account=busy")
	if newcomer, idle := share(Waiting("new", "busy", 1)), share(Waiting("v", "idle", 1)); newcomer >= idle {
		t.Errorf("a newcomer to the busy account has %v, and the idle one's user %v", newcomer, idle)
	}
}
