// Package accounttest lets tests change an account book as sacctmgr would, with no leader or log.
package accounttest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/core/account"
	"github.com/sluice-hpc/sluice/internal/core/account/manage"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// HalfLife is that of usage under Config.
const HalfLife = 1000

// Config enforces everything. It has the partitions p and capped, whose QOS is cap.
func Config() *api.Config {
	return &api.Config{
		ClusterName: "demo", Mode: api.Mode_SITE, Priority: &api.PriorityPolicy{DecayHalfLife: HalfLife},
		Accounting: &api.AccountingPolicy{EnforceAssociations: true, EnforceLimits: true, EnforceQos: true},
		Partitions: []*api.Partition{{Name: "p"}, {Name: "capped", Qos: "cap"}},
	}
}

// Parse reads commands such as "add user u account=a; modify user u set maxjobs=1".
func Parse(commands string) *api.AccountChange {
	change := &api.AccountChange{}
	for command := range strings.SplitSeq(commands, ";") {
		words := strings.Fields(command)
		entity := strings.ReplaceAll(strings.ToUpper(words[1]), "QOS", "QUALITY_OF_SERVICE")
		where, set, _ := strings.Cut(strings.Join(words[2:], " "), " set ")
		edit := &api.AccountEdit{
			Verb:   api.EditVerb(api.EditVerb_value["EDIT_"+strings.ToUpper(words[0])]),
			Entity: api.Entity(api.Entity_value[entity]),
			Where:  strings.Fields(where), Set: strings.Fields(set),
		}
		if edit.Verb == api.EditVerb_EDIT_ADD {
			edit.Where, edit.Set = nil, edit.Where
		}
		change.Edits = append(change.Edits, edit)
	}
	return change
}

// Try takes a user's change through the three steps that the leader would.
func Try(b *account.Book, change *api.AccountChange, user string, now int64) (*api.AccountChangeResult, error) {
	edited, err := manage.Edit(b.Directory(), b.Config(), change, &api.Owner{User: user}, b.Level(user))
	if err != nil {
		return nil, err
	}
	if err := b.CheckUnused(edited); err != nil {
		return nil, err
	}
	b.Put(edited.Records, now)
	return edited.Result, nil
}

// Change carries out root's commands at the book's own time.
func Change(t testing.TB, b *account.Book, commands string) {
	t.Helper()
	if _, err := Try(b, Parse(commands), account.Root, 0); err != nil {
		t.Fatalf("%.200s: %s", commands, Explain(err))
	}
}

// NewBook returns a book under Config, after some commands.
func NewBook(t testing.TB, commands string) *account.Book {
	t.Helper()
	b := account.New()
	b.Configure(Config())
	Change(t, b, commands)
	return b
}

// Explain writes an error with all that it carries.
func Explain(err error) string {
	if err == nil {
		return ""
	}
	f := fault.From(err)
	return fmt.Sprint(f.Preface, f.Kind, f.Hints)
}

// Contains expects a text to hold another, or to be empty if that is.
func Contains(t testing.TB, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) || want == "" && got != "" {
		t.Errorf("got %q, want %q", got, want)
	}
}

// Waiting returns a job of ten minutes in partition p.
func Waiting(user, payer string, cpus uint32) *api.Job {
	return &api.Job{
		Owner: &api.Owner{User: user}, Resources: &api.Resources{Tasks: cpus}, TimeLimit: 600,
		Queueing: &api.Queueing{Account: payer, Qos: account.DefaultQOS, Partitions: []string{"p"}},
	}
}

// Started returns a job running on one node, with its CPUs, 1G of memory and a GPU.
func Started(j *api.Job, node string, now int64) *api.Job {
	j = job.Copy(j)
	j.State, j.StartTime = api.JobState_RUNNING, now
	share := &api.Share{
		Node: node, Cpus: []uint64{1<<j.Resources.Tasks - 1}, MemoryMib: 1024, Gres: []*api.GresShare{{Name: "gpu", Count: 1}},
	}
	j.Allocation = &api.Allocation{
		Partition: j.Queueing.Partitions[0], Billing: uint64(j.Resources.Tasks), Shares: []*api.Share{share},
	}
	return j
}
