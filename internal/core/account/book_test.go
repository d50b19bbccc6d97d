package account_test

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/core/account"
	. "github.com/sluice-hpc/sluice/internal/core/account/accounttest"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

func check(p *account.Pass, j *api.Job) string {
	if block := p.Check(j, j.Allocation.Partition, j.Allocation, j.TimeLimit); block != nil {
		return block.Reason + ": " + block.Cause
	}
	return ""
}

// One job of user u holds 4 CPUs, 1G and a GPU on n1 for ten minutes; may a second like it start on n2?
//
//nolint:lll // a table
func TestLimitsOnASecondJob(t *testing.T) {
	for commands, want := range map[string]string{
		"modify account top set MaxJobs=1":                                         "AssocMaxJobsLimit: account top has MaxJobs=1; 1 already running",
		"modify account top set MaxJobs=1; modify user u set MaxJobs=2":            "",
		"modify account top set GrpJobs=1; modify user u set GrpJobs=2":            "AssocGrpJobsLimit: account top",
		"modify user u set MaxJobs=1; modify qos normal set MaxJobs=2":             "",
		"modify account a set GrpTRES=cpu=7":                                       "AssocGrpCpuLimit: account a has GrpTRES=cpu=7; cpu=4 is taken and the job needs cpu=4",
		"modify account a set GrpTRES=cpu=8,mem=2G,node=2":                         "",
		"modify account a set GrpMem=1500":                                         "AssocGrpMemLimit: account a has GrpTRES=mem=1500M; mem=1G is taken",
		"modify account a set GrpTRES=gres/gpu=1":                                  "AssocGrpGRES: ",
		"modify account a set GrpNodes=1":                                          "AssocGrpNodeLimit: ",
		"modify account a set GrpTRESMins=cpu=79":                                  "AssocGrpCPUMinutesLimit: account a has GrpTRESMins=cpu=79; cpu=40 is taken",
		"modify account a set GrpTRESMins=cpu=80":                                  "",
		"modify account a set GrpTRESRunMins=cpu=79":                               "AssocGrpCPURunMinutesLimit: ",
		"modify account a set GrpWall=9":                                           "AssocGrpWallLimit: ",
		"modify account a set GrpWall=10":                                          "",
		"modify account a set MaxWall=9":                                           "AssocMaxWallDurationPerJobLimit: account a has MaxWallDurationPerJob=00:09:00; the job needs 00:10:00",
		"modify account a set MaxTRESPerNode=cpu=3":                                "AssocMaxCpuPerNode: ",
		"modify account a set MaxTRESMins=cpu=39":                                  "AssocMaxCpuMinutesPerJobLimit: ",
		"modify qos normal set MaxJobsPU=1":                                        "QOSMaxJobsPerUserLimit: QOS normal has MaxJobsPerUser=1",
		"modify qos normal set MaxTRESPU=gres/gpu=1":                               "QOSMaxGRESPerUser: ",
		"modify qos normal set MaxTRESPU=mem=1G":                                   "QOSMaxMemoryPerUser: ",
		"modify qos normal set MaxTRESPA=cpu=4":                                    "MaxCpuPerAccount: ",
		"modify qos normal set MinTRES=cpu=5":                                      "QOSMinCpuNotSatisfied: ",
		"modify account a set GrpCPUs=4; modify qos normal set LimitFactor=2":      "",
		"modify account a set GrpCPUs=8; modify qos normal set LimitFactor=0.5":    "account a, with the LimitFactor of QOS normal, has GrpTRES=cpu=4",
		"modify account a set GrpCPUMins=159; modify qos normal set UsageFactor=2": "cpu=80 is taken and the job needs cpu=80",
		"modify account a set GrpCPUMins=0; modify qos normal set UsageFactor=0":   "",
		"modify account a set MaxWall=10; modify qos normal set UsageFactor=2":     "",
		"add qos other; modify user u set qos=other":                               "InvalidQOS: ",
	} {
		for _, planned := range []bool{false, true} {
			b := NewBook(t, "add account top; add account a parent=top; add user u account=a")
			first := Started(Waiting("u", "a", 4), "n1", 100)
			if !planned {
				b.Observe(nil, first, 100) // before the limit is set, which must count it
			}
			Change(t, b, commands)
			p := b.NewPass(100)
			if planned {
				p.Start(first, first.Allocation, first.TimeLimit)
			}
			t.Run(fmt.Sprint(commands, planned), func(t *testing.T) { Contains(t, check(p, Started(first, "n2", 100)), want) })
		}
	}
}

func TestSharedNodeCountsOnce(t *testing.T) {
	b, j := NewBook(t, "add account a GrpNodes=1; add user u account=a"), Started(Waiting("u", "a", 1), "n1", 1)
	b.Observe(nil, j, 1)
	Contains(t, check(b.NewPass(1), j), "")
}

func TestPartitionQOSComesFirst(t *testing.T) {
	b, j := NewBook(t, "add qos cap MaxWall=5; modify qos normal set MaxWall=20"), Waiting(account.Root, account.Root, 1)
	Contains(t, fmt.Sprint(b.WallLimit(j, "capped"), b.WallLimit(j, "p")), "300 1200")
	Change(t, b, "modify qos normal set Flags=OverPartQOS")
	Contains(t, fmt.Sprint(b.WallLimit(j, "capped")), "1200")
}

func TestAdmit(t *testing.T) {
	b := NewBook(t, "add qos q; add account a MaxSubmit=3 MaxWall=5 QOS=q; add user u account=a partition=p")
	admit := func(j *api.Job, ahead ...*api.Job) string {
		admissions := b.NewAdmissions()
		for _, earlier := range ahead {
			admissions.Add(earlier, nil)
		}
		payer, qos, notes, err := admissions.Admit(j, nil)
		j.Queueing.Account, j.Queueing.Qos = payer, qos
		return fmt.Sprint(payer, " ", qos, notes, Explain(err))
	}
	tasks := func(n uint32) *api.Job {
		j := Waiting("u", "", 1)
		j.Queueing.Qos, j.Array = "", &api.ArrayPart{Waiting: []*api.TaskRange{{First: 1, Last: n, Step: 1}}}
		return j
	}
	first, elsewhere := tasks(2), tasks(1)
	elsewhere.Queueing.Partitions = []string{"p", "capped"}
	Contains(t, admit(first), "a q[the job cannot start as things stand: account a has MaxWallDurationPerJob=00:05:00")
	Contains(t, admit(tasks(2), first), "AssocMaxSubmitJobLimit")
	b.Observe(nil, first, 1)
	Contains(t, admit(tasks(2)), "MaxSubmitJobs=3; 2 already waiting or running, and this adds 2")
	Contains(t, admit(tasks(1)), "a q")
	Contains(t, admit(elsewhere), "only on partition p, not on capped")
	Contains(t, admit(Waiting("u", "a", 1)), "may not use QOS normal; the choices are q")
	Contains(t, admit(Waiting("u", "root", 1)), `has no account "root"; the choices are a`)
	Contains(t, admit(Waiting("stranger", "", 1)), "user stranger has no account")
	_, _, _, err := b.NewAdmissions().Admit(first, first)
	Contains(t, Explain(err), "")
	for _, command := range []string{"delete account a", "delete user u", "modify account a set qos=normal; delete qos q"} {
		_, err = Try(b, Parse(command), account.Root, 1)
		Contains(t, Explain(err), "has 2 waiting or running")
	}
	b.Observe(first, nil, 2)
	Change(t, b, "delete account a")
}

func TestBudgetNeedsATimeLimit(t *testing.T) {
	b, j := NewBook(t, "modify account root set GrpTRESMins=cpu=100"), Waiting(account.Root, account.Root, 1)
	j.TimeLimit = 0
	_, _, notes, _ := b.NewAdmissions().Admit(j, nil)
	Contains(t, strings.Join(notes, ""), "give it one with --time")
	Change(t, b, "modify account root set MaxWall=5")
	_, _, notes, _ = b.NewAdmissions().Admit(j, nil)
	Contains(t, strings.Join(notes, ""), "")
}

func TestFairTree(t *testing.T) {
	b := NewBook(t, "add account big fairshare=3; add account small; add user b1,b2 account=big; add user s account=small")
	use := func(user, account string, cpus uint32) {
		j := Started(Waiting(user, account, cpus), "n", 1)
		b.Observe(nil, j, 1)
	}
	use("b1", "big", 5)
	use("s", "small", 2)
	var got []any
	for _, k := range [][2]string{{"root", "root"}, {"b2", "big"}, {"b1", "big"}, {"s", "small"}} {
		got = append(got, b.FairShare(Waiting(k[0], k[1], 1), "p", 100))
	}
	Contains(t, fmt.Sprint(got), "[1 0.75 0.5 0.25]")
	small, big := b.Overuse(Waiting("s", "small", 1), "p", 100), b.Overuse(Waiting("b1", "big", 1), "p", 100)
	Contains(t, fmt.Sprintf("%.3f %.3f", small, big), "1.143 1.000")
}

func TestUsageDecays(t *testing.T) {
	b, j := NewBook(t, "modify qos normal set UsageFactor=2"), Started(Waiting(account.Root, account.Root, 3), "n", 10)
	b.Observe(nil, j, 10)
	b.Observe(j, nil, 11)
	if usage := b.Standings(11 + HalfLife)[1].Usage; math.Abs(usage-3) > 0.01 {
		t.Errorf("6 seconds became %v after a half-life", usage)
	}
	Change(t, b, "modify account root set RawUsage=0")
	Contains(t, fmt.Sprint("=", b.Standings(12)[1].Usage, "="), "=0=")
}

func TestUsageStartsAgainEachPeriod(t *testing.T) {
	const day, july = 86400, 1782864000 // Wednesday, 1 July 2026
	// A job of one CPU has run for 200 days when it is 10 July.
	for period, days := range map[api.ResetPeriod]float64{
		api.ResetPeriod_RESET_NEVER: 200, api.ResetPeriod_RESET_DAILY: 0, api.ResetPeriod_RESET_WEEKLY: 5,
		api.ResetPeriod_RESET_MONTHLY: 9, api.ResetPeriod_RESET_QUARTERLY: 9, api.ResetPeriod_RESET_YEARLY: 190,
	} {
		b, now := account.New(), int64(july+9*day)
		b.Configure(&api.Config{Priority: &api.PriorityPolicy{UsageReset: period}})
		b.Observe(nil, Started(Waiting(account.Root, account.Root, 1), "n", now-200*day), now)
		if got := b.Standings(now)[1].Usage / day; got != days {
			t.Errorf("%v: %v days of usage, want %v", period, got, days)
		}
	}
}

func TestBillingIsCheckedAtSubmission(t *testing.T) {
	b, j := NewBook(t, "modify qos normal set MaxTRES=billing=9 Flags=DenyOnLimit"), Waiting(account.Root, account.Root, 4)
	j.Resources.MemoryBasis, j.Resources.MemoryMib = api.MemoryBasis_MEMORY_PER_NODE, 6
	j.Resources.Gres = []*api.GresRequest{{Name: job.GPU, Count: 1}}
	for policy, want := range map[*api.PriorityPolicy]string{
		{}: "needs billing=15", {MaxTres: true}: "", {MaxTresGres: true}: "needs billing=11",
	} {
		cfg := Config()
		cfg.Priority = policy
		cfg.Partitions[0].BillingWeights = []*api.Weight{
			{Tres: "cpu", Weight: 1}, {Tres: "mem", Weight: 1}, {Tres: "gres/gpu", Weight: 5},
		}
		b.Configure(cfg)
		_, _, _, err := b.NewAdmissions().Admit(j, nil)
		Contains(t, Explain(err), want)
	}
}

func TestUsersWithoutAccountsTakeTurns(t *testing.T) {
	b := account.New()
	b.Configure(&api.Config{OwnerName: "ada"})
	b.Observe(nil, Started(Waiting("x", "", 1), "n", 1), 1)
	x, y := b.FairShare(Waiting("x", "", 1), "p", 9), b.FairShare(Waiting("y", "any", 1), "p", 9)
	if x >= y || b.Level("ada") != account.Admin {
		t.Errorf("x, who ran, has %v and y has %v; the owner is %v", x, y, b.Level("ada"))
	}
}

// A replica that loads a snapshot must agree to the bit with one that never stopped.
func TestRestoredBookStaysInStep(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		const setup = "add account a; add account b parent=a GrpTRES=cpu=9; add user u,v account=a,b"
		steady, restored, live, now := NewBook(t, setup), NewBook(t, setup), map[int]*api.Job{}, int64(1)
		for range rapid.IntRange(1, 40).Draw(r, "events") {
			now += rapid.Int64Range(0, 300).Draw(r, "wait")
			slot := rapid.IntRange(0, 7).Draw(r, "slot")
			old, next := live[slot], (*api.Job)(nil)
			switch {
			case slot == 6:
				saved := restored.Save()
				restored = account.New()
				restored.Load(saved)
				restored.Configure(Config())
				for _, j := range live {
					restored.Observe(nil, j, now)
				}
				continue
			case slot == 7:
				command := rapid.SampledFrom([]string{
					"modify account b set parent=root", "modify account b set parent=a", "modify qos normal set usagefactor=0.3",
					"modify qos normal set MaxTRESPU=cpu=8", "modify qos normal set MaxTRESPU=-1",
					"add user u account=b partition=p",
				}).Draw(r, "command")
				Change(t, steady, command)
				Change(t, restored, command)
				continue
			case old == nil:
				next = Waiting("uv"[slot%2:][:1], "ab"[slot/3:][:1], uint32(slot+1))
			case old.State == api.JobState_PENDING:
				next = Started(old, fmt.Sprint("n", slot%3), now)
			}
			if live[slot] = next; next == nil {
				delete(live, slot)
			}
			steady.Observe(old, next, now)
			restored.Observe(old, next, now)
		}
		probe := Started(Waiting("u", "b", 4), "n0", now)
		a, b := steady.Save(), restored.Save()
		if !proto.Equal(a, b) || check(steady.NewPass(now), probe) != check(restored.NewPass(now), probe) {
			r.Fatalf("%v\n%v", a.Usage, b.Usage)
		}
		for _, j := range live {
			steady.Observe(j, nil, now)
		}
		if left := steady.Leftover(); left != "" {
			r.Fatal(left)
		}
	})
}

func BenchmarkJob(b *testing.B) {
	book, j := NewBook(b, "add account a MaxJobs=9 GrpTRES=cpu=99; add user u account=a"), Waiting("u", "a", 2)
	running := Started(j, "n", 1)
	for now := int64(1); b.Loop(); now++ {
		if _, _, _, err := book.NewAdmissions().Admit(j, nil); err != nil {
			b.Fatal(err)
		}
		book.Observe(nil, j, now)
		book.Observe(j, running, now)
		book.Observe(running, nil, now)
	}
}
