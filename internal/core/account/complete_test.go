package account_test

import (
	"fmt"
	"math"
	"testing"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/core/account"
	. "github.com/sluice-hpc/sluice/internal/core/account/accounttest"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

func configured(t *testing.T, commands string, edit func(*api.Config)) *account.Book {
	b, cfg := NewBook(t, commands), Config()
	edit(cfg)
	b.Configure(cfg)
	return b
}

func TestWCKeyOfAJob(t *testing.T) {
	for _, c := range []struct {
		track, enforce   bool
		user, key, wants string
	}{
		{false, false, "u", "Any", "Any"},
		{false, false, "u", "", ""},
		{true, false, "u", "Any", "any"},
		{true, false, "u", "", "*one"},
		{true, false, "keyless", "", "*"},
		{true, true, "u", "TWO", "two"},
		{true, true, "u", "*forged", "*one"},
		{true, true, "u", "three", `no wckey "three"; the choices are one, two`},
		{true, true, "keyless", "", "has no default wckey"},
		{true, true, "root", "", "*"},
	} {
		b := configured(t, "add user u account=root wckey=one,two; add user keyless account=root", func(cfg *api.Config) {
			cfg.Accounting.TrackWckeys, cfg.Accounting.EnforceWckeys = c.track, c.enforce
		})
		j := Waiting(c.user, "root", 1)
		j.Queueing.Wckey = c.key
		if err := b.Complete(j, nil); err != nil {
			Contains(t, Explain(err), c.wants)
		} else if j.Queueing.Wckey != c.wants {
			t.Errorf("%+v: got %q", c, j.Queueing.Wckey)
		}
	}
}

func TestAnUpdateKeepsAWCKeyThatHasBeenDeleted(t *testing.T) {
	b := configured(t, "add user u account=root wckey=one", func(cfg *api.Config) {
		cfg.Accounting.TrackWckeys, cfg.Accounting.EnforceWckeys = true, true
	})
	old := Waiting("u", "root", 1)
	old.Queueing.Wckey = "one"
	Change(t, b, "delete user u wckey=one")
	Contains(t, Explain(b.Complete(job.Copy(old), old)), "")
	Contains(t, Explain(b.Complete(job.Copy(old), nil)), "Invalid wckey")
}

func TestABillingThatARequestClaimsIsIgnored(t *testing.T) {
	b := configured(t, "add user u account=root", func(cfg *api.Config) {
		cfg.Partitions[1].BillingWeights = []*api.Weight{{Tres: job.TresCPU, Weight: 2.5}}
	})
	for partition, want := range map[string]int64{"p": 4, "capped": 10} {
		j := Waiting("u", "root", 4)
		j.Queueing.Partitions, j.Queueing.BillingThousandths = []string{partition}, new(int64(1))
		Contains(t, Explain(b.Complete(j, nil)), "")
		if got := job.RequestedBy(j).Get(job.TresBilling); got != want {
			t.Errorf("in %s it is billed %d, want %d", partition, got, want)
		}
	}
}

func TestDenyOnLimitGivesATimeLimit(t *testing.T) {
	for limits, minutes := range map[string]int64{
		"flags=DenyOnLimit MaxTRESMins=cpu=10":           2,
		"flags=DenyOnLimit MaxTRESMins=cpu=100,node=7":   7,
		"flags=DenyOnLimit MaxTRESMins=cpu=99 MaxWall=3": 3,
		"flags=DenyOnLimit MaxTRESMins=gres/gpu=5":       0,
		"MaxTRESMins=cpu=10":                             0,
	} {
		b, j := NewBook(t, "add user u account=root; modify qos normal set "+limits), Waiting("u", "root", 4)
		j.TimeLimit = 0
		_, _, _, err := b.NewAdmissions().Admit(j, nil)
		Contains(t, Explain(err)+Explain(b.Complete(j, nil)), "")
		if j.TimeLimit != 60*minutes {
			t.Errorf("under %s the limit is %d s, want %d minutes", limits, j.TimeLimit, minutes)
		}
	}
}

// Account a has 3 of the 4 shares under root, and its users u and v have one each. Only u has run.
func TestClassicFairShare(t *testing.T) {
	for _, c := range []struct {
		policy *api.PriorityPolicy
		u, v   float64
	}{
		{&api.PriorityPolicy{NoFairTree: true}, math.Exp2(-1 / 0.375), math.Exp2(-0.5 / 0.375)},
		{&api.PriorityPolicy{NoFairTree: true, Dampening: 2}, math.Exp2(-0.5 / 0.375), math.Exp2(-0.25 / 0.375)},
		{&api.PriorityPolicy{NoFairTree: true, DepthOblivious: true}, math.Exp2(-2 / 0.75), 1},
	} {
		b := configured(t, "add account a fairshare=3; add user u,v account=a", func(cfg *api.Config) { cfg.Priority = c.policy })
		b.Observe(nil, Started(Waiting("u", "a", 4), "n1", 100), 100)
		u, v := b.FairShare(Waiting("u", "a", 1), "p", 200), b.FairShare(Waiting("v", "a", 1), "p", 200)
		Contains(t, fmt.Sprintf("%.6f %.6f", u, v), fmt.Sprintf("%.6f %.6f", c.u, c.v))
	}
}
