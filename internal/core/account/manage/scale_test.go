package manage_test

import (
	"fmt"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/core/account"
	. "github.com/sluice-hpc/sluice/internal/core/account/accounttest"
	"github.com/sluice-hpc/sluice/internal/core/account/manage"
)

// list returns n names with a prefix, between commas.
func list(prefix string, n int) string {
	names := make([]string, n)
	for i := range names {
		names[i] = fmt.Sprint(prefix, i)
	}
	return strings.Join(names, ",")
}

// site has n accounts a0... below top, n QOS q0... that each preempt the last, and n users u0... who coordinate big.
// Each user is in big and in one other account.
func site(t testing.TB, n int) *account.Book {
	var commands strings.Builder
	fmt.Fprintf(&commands, "add qos %s; add account top,big; add account %s parent=top", list("q", n), list("a", n))
	for i := range n {
		fmt.Fprintf(&commands, "; add user u%d account=big,a%[1]d", i)
		if i > 0 {
			fmt.Fprintf(&commands, "; modify qos q%d set preempt=q%d", i, i-1)
		}
	}
	fmt.Fprintf(&commands, "; add account class; add coordinator account=class names=%s", list("u", n))
	return NewBook(t, commands.String())
}

// Each of these must cost the same on a site of any size.
var smallChanges = []struct{ by, command string }{
	{"u1", "modify user u1 set defaultaccount=a1"},
	{"u1", "add user new account=class"},
	{"root", "add user new account=big"},
	{"root", "add account new parent=top"},
	{"root", "add qos new"},
	{"root", "add coordinator account=a1 names=u1"},
	{"root", "modify user u1 account=big set maxjobs=1"},
	{"root", "modify account big set grpjobs=9 fairshare=2"},
	{"root", "modify account root set qos+=q1"},
	{"root", "modify account a1 set parent=big"},
	{"root", "modify cluster demo set maxwall=60"},
	{"root", "modify qos q1 set priority=5"},
	{"root", "delete user u1 account=a1"},
	{"root", "delete account a1"},
	{"root", "delete qos q1"},
}

// Each of these may cost in proportion to the site. USERS, ACCOUNTS and ALLQOS stand for lists of them all.
var largeChanges = []string{
	"add user USERS account=top",
	"add user u1 account=ACCOUNTS",
	"add coordinator account=big names=USERS",
	"modify user USERS set maxjobs=1",
	"modify account ACCOUNTS set parent=big",
	"modify account root set qos=ALLQOS",
	"modify account root set rawusage=0",
	"modify qos ALLQOS set priority=1",
	"delete coordinator names=USERS",
	"delete user USERS",
	"delete account top",
	"delete qos ALLQOS",
}

func expand(command string, n int) *api.AccountChange {
	return Parse(strings.NewReplacer("USERS", list("u", n), "ACCOUNTS", list("a", n), "ALLQOS", list("q", n)).Replace(command))
}

// changer returns a function that makes a change on a fresh copy of a book.
func changer(t testing.TB, b *account.Book, change *api.AccountChange, by string) func() {
	return func() {
		if _, err := Try(b.Clone(), change, by, 0); err != nil {
			t.Fatal(Explain(err))
		}
	}
}

// Allocations stand in for time, as they do not depend on the machine.
func TestCostFollowsWhatIsTouched(t *testing.T) {
	const n = 100
	small, large := site(t, n), site(t, 10*n)
	compare := func(by, command string, most float64) {
		few := testing.AllocsPerRun(1, changer(t, small, expand(command, n), by))
		many := testing.AllocsPerRun(1, changer(t, large, expand(command, 10*n), by))
		if many > most*few {
			t.Errorf("%s: %v allocations, and %v on a site ten times as large", command, few, many)
		}
	}
	for _, c := range smallChanges {
		compare(c.by, c.command, 1.5)
	}
	for _, command := range largeChanges {
		compare("root", command, 15)
	}
}

func TestChangesAreBounded(t *testing.T) {
	b := site(t, 1000)
	Change(t, b, "add user "+list("u", 1000)+" account=class")
	before := b.Save()
	chain := "add account d0"
	for i := range 30 {
		chain += fmt.Sprintf("; add account d%d parent=d%d", i+1, i)
	}
	for _, c := range []struct{ by, command, want string }{
		{"root", "add user USERS account=ACCOUNTS", "more than 500000 records"},
		{"root", "add user USERS account=big partition=ALLQOS", "more than 500000 records"},
		{"root", "modify user USERS set " + strings.Repeat("maxjobs=1 ", 10_000), "100000000 steps"},
		{"u1", "add user USERS account=class partition=" + list("p", 100), "500000 steps"},
		{"u1", "modify user account=class set qos-=ALLQOS", "500000 steps"},
		{"u1", "modify user qoslevel=ALLQOS set maxjobs=1", "500000 steps"},
		{"u1", "add user USERS account=class partition=p,q,r comment=" + strings.Repeat("x", 1000), "2 MiB"},
		{"root", "add qos new GrpTRES=" + strings.ReplaceAll(list("gres/gpu:", 1001), ",", "=1,") + "=1", "at most 1000 limits"},
		{"root", chain + "; modify account top set parent=d29", "at most 32 deep"},
		{"root", "modify qos q0 set preempt=q999", "would preempt itself"},
		{"root", "modify user u1 set qos=nosuch", " and more]"},
	} {
		_, err := Try(b, expand(c.command, 1000), c.by, 0)
		Contains(t, Explain(err), c.want)
	}
	if !proto.Equal(before, b.Save()) {
		t.Error("a refused change left a trace")
	}
}

// benchmarkSizes runs some work on two sites, of which one is ten times the other.
func benchmarkSizes(b *testing.B, works func(run func(name string, work func()), book *account.Book, n int)) {
	for _, n := range []int{1000, 10_000} {
		works(func(name string, work func()) {
			b.Run(fmt.Sprint(name, "/", n), func(b *testing.B) {
				for b.Loop() {
					work()
				}
			})
		}, site(b, n), n)
	}
}

func BenchmarkChange(b *testing.B) {
	benchmarkSizes(b, func(run func(string, func()), book *account.Book, n int) {
		for _, c := range smallChanges {
			run(c.command, changer(b, book, Parse(c.command), c.by))
		}
		for _, command := range largeChanges {
			run(command, changer(b, book, expand(command, n), "root"))
		}
	})
}

func BenchmarkWholeSite(b *testing.B) {
	benchmarkSizes(b, func(run func(string, func()), book *account.Book, _ int) {
		d, fresh := book.Directory(), NewBook(b, "add qos cap")
		edits, err := manage.ReadDump("f", manage.Dump(d, "demo"), "")
		if err != nil {
			b.Fatal(err)
		}
		all := []api.Entity{api.Entity_ASSOCIATION, api.Entity_ACCOUNT, api.Entity_USER, api.Entity_QUALITY_OF_SERVICE}
		run("dump", func() { manage.Dump(d, "demo") })
		run("load", changer(b, fresh, &api.AccountChange{Edits: edits}, "root"))
		run("load clean", changer(b, book, &api.AccountChange{Edits: edits, Replace: all}, "root"))
		run("show", func() { account.NewDirectory(d.Records()) })
		run("show private", func() { d.SeenBy("u1", &api.PrivateData{Users: true, Accounts: true}).Records() })
		run("sshare", func() { book.Clone().Standings(1) })
		run("rank", func() { book.Clone().FairShare(Waiting("u1", "big", 1), "p", 1) })
		run("refusal", func() {
			if _, _, _, err := book.NewAdmissions().Admit(Waiting("u1", "top", 1), nil); err == nil {
				b.Fatal("a stranger to the account was admitted")
			}
		})
	})
}
