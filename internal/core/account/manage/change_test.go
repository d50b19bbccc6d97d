package manage_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/core/account"
	. "github.com/sluice-hpc/sluice/internal/core/account/accounttest"
	"github.com/sluice-hpc/sluice/internal/core/account/manage"
)

const faculty = `add qos vip,low; add account sci MaxWall=60; add account phys parent=sci; add account art;
	add user boss account=sci; add user ada account=phys,art; add user op account=art adminlevel=operator;
	add user adm account=art adminlevel=admin; add coordinator account=sci names=boss`

func names[R interface{ GetName() string }](records []R) (list []string) {
	for _, r := range records {
		list = append(list, r.GetName())
	}
	slices.Sort(list)
	return list
}

func TestRefusalsChangeNothing(t *testing.T) {
	for _, c := range []struct{ by, commands, want string }{
		{"root", "add account new; add user x account=nosuch", "No account nosuch"},
		{"root", "add account new maxjobs=many", `"many" is not a whole number`},
		{"root", "add account new maxwall=soon", "Bad value: maxwall=soon"},
		{"root", "add account new GrpTRES=gpus=1", `no resource "gpus"`},
		{"root", "add account new MaxJobs=-2", "not between"},
		{"root", "add account new MaxJobz=1", "did you mean MaxJobs"},
		{"root", "add account new MaxTRESPerUser=cpu=1", "Unknown option"},
		{"root", "add account new MaxJobs+=1", "not a list"},
		{"root", "add account a|b", "Bad name"},
		{"root", "add account new cluster=other", "this cluster is demo"},
		{"root", "add account new defaultqos=vip", "may not use vip"},
		{"root", "add qos new flags=Relative", "no flag Relative"},
		{"root", "add qos new UsageThreshold=low", "not a number"},
		{"root", "add user ada wckey=a|b", "Bad name"},
		{"root", "add user stranger wckey=w", "Need name of account"},
		{"root", "modify user ada set defaultwckey=w", "give it first"},
		{"ada", "add user ada wckey=w", "takes an operator"},
		{"boss", "add user x account=phys defaultwckey=w", "takes an operator"},
		{"root", "modify account sci set parent=phys", "below itself"},
		{"root", "modify qos vip set preempt=low; modify qos low set preempt=vip", "preempt itself"},
		{"root", "modify user ada set defaultaccount=sci", "would not be in"},
		{"root", "modify user ada set account=sci", "Unknown option"},
		{"root", "delete account sci", "user ada would not be in"},
		{"root", "delete account root", "not allowed to remove the root account"},
		{"root", "delete user root", "administers the cluster"},
		{"root", "delete user", "No conditions"},
		{"root", "delete user login=x", "Unknown condition"},
		{"root", "delete qos normal", "jobs which have no other"},
		{"root", "modify user ada set qos=vip; delete qos vip", "only one"},
		{"op", "modify user op set adminlevel=admin", "may not change the level"},
		{"op", "modify user adm set adminlevel=none", "may not change the level"},
		{"op", "delete user adm", "may not remove"},
		{"ada", "add account mine", "takes an operator"},
		{"ada", "add user ada account=sci", "takes an operator"},
		{"ada", "add qos mine", "may not"},
		{"ada", "modify user ada set maxwall=999", "takes an operator"},
		{"ada", "modify user ada set rawusage=0", "may not"},
		{"ada", "modify user ada set adminlevel=operator", "may not"},
		{"ada", "add coordinator account=phys names=ada", "may not"},
		{"ada", "add cluster demo maxjobs=1", "takes an operator"},
		{"boss", "modify account sci set maxwall=999", "takes an operator"},
		{"boss", "modify account phys set maxwall=61", "above 01:00:00"},
		{"boss", "modify account phys set qos+=vip", "grant QOS vip"},
		{"boss", "modify account phys set priority=5", "priority above"},
		{"boss", "modify account phys set parent=art", "move an account"},
		{"boss", "modify user ada set maxjobs=1", "user ada in account art"},
		{"boss", "add user x account=phys adminlevel=operator", "may not"},
		{"boss", "delete account art", "takes an operator"},

		{"ada", "modify user ada set defaultaccount=art", ""},
		{"op", "add qos new; modify user ada set adminlevel=operator", ""},
		{"boss", "add account lab parent=phys maxwall=30; add user x account=lab; add coordinator account=lab names=x", ""},
		{"boss", "modify user ada account=phys set maxjobs=1 fairshare=9", ""},
	} {
		t.Run(c.by+" "+c.commands, func(t *testing.T) {
			b := NewBook(t, faculty)
			before := proto.CloneOf(b.Save())
			_, err := Try(b, Parse(c.commands), c.by, 0)
			Contains(t, Explain(err), c.want)
			if same := proto.Equal(before, b.Save()); same != (err != nil) {
				t.Errorf("unchanged = %v, error = %v", same, err)
			}
		})
	}
}

func TestQOSLists(t *testing.T) {
	b := NewBook(t, faculty)
	for _, step := range [][2]string{
		{"modify user ada set qos+=vip", "[normal vip]"},
		{"modify account sci set qos=low", "[low vip]"},
		{"modify user ada set qos-=low", "[vip]"},
		{"modify user ada set qos=normal,vip", "[normal vip]"},
		{"delete qos vip", "[normal]"},
		{"modify user ada set qos=", "[low]"},
		{"add qos q1,q2; modify user ada set qos=+q1", "[low q1]"},
		{"modify user ada set qos=+q2", "[low q1 q2]"},
		{"modify user ada set qos=-q1", "[low q2]"},
		{"modify user ada set qos=-low,+q1", "[q1 q2]"},
		{"modify user ada set qos=normal; modify user ada set qos=+q1", "[normal q1]"},
		{"modify user ada set qos=-normal", "[q1]"},
	} {
		Change(t, b, step[0])
		d := b.Directory()
		Contains(t, fmt.Sprint(d.AllowedQOS(d.Association(account.Key{Account: "phys", User: "ada"}))), step[1])
	}
}

func TestSignedItemsAmendEveryList(t *testing.T) {
	b := NewBook(t, "add qos q,a,b")
	for _, step := range [][2]string{
		{"preempt=+a flags=+NoDecay", "[a]NoDecay."},
		{"preempt=+b flags=+deny", "[a b]DenyOnLimit,NoDecay."},
		{"preempt=-a flags=-NoDecay", "[b]DenyOnLimit."},
		{"preempt=-b,+a flags=-deny,+NoReserve", "[a]NoReserve."},
		{"preempt=b flags=NoDecay", "[b]NoDecay."},
		{"preempt= flags=-1", "[]."},
	} {
		Change(t, b, "modify qos q set "+step[0])
		Contains(t, fmt.Sprint(b.QOS("q").Preempt, manage.FlagText(b.QOS("q")), "."), step[1])
	}
}

func TestPrivateData(t *testing.T) {
	d := NewBook(t, faculty).Directory()
	for _, c := range []struct {
		viewer  string
		private *api.PrivateData
		want    string
	}{
		{"op", &api.PrivateData{Users: true}, "[art phys root sci] [op]"},
		{"op", &api.PrivateData{Accounts: true}, "[art root] [ada adm op root]"},
		{"boss", &api.PrivateData{Users: true, Accounts: true}, "[phys root sci] [ada boss]"},
		{"", &api.PrivateData{Users: true, Accounts: true}, "[] []"},
	} {
		seen := d.SeenBy(c.viewer, c.private).Records()
		Contains(t, fmt.Sprint(names(seen.Accounts), names(seen.Users)), c.want)
	}
}

func TestRefusalsNameNothingPrivate(t *testing.T) {
	b := NewBook(t, faculty)
	b.Config().Jobs = &api.JobPolicy{Private: &api.PrivateData{Users: true}}
	result, err := Try(b, Parse("delete user account=sci"), "ada", 0)
	if err != nil || len(result.Outcomes[0].Associations) > 0 || b.Directory().User("boss") == nil {
		t.Errorf("got %v, %s", result, Explain(err))
	}
}

func TestReplacing(t *testing.T) {
	const file = "Cluster - demo\nParent - root\nAccount - sci\nParent - sci\nAccount - phys\n" +
		"Parent - phys\nUser - ada:DefaultAccount=phys:MaxJobs=2"
	edits, _ := manage.ReadDump("f", file, "")
	b, j := NewBook(t, faculty), Started(Waiting("ada", "phys", 1), "n", 1)
	replace := func(by string, entities ...api.Entity) string {
		_, err := Try(b, &api.AccountChange{Edits: edits, Replace: entities}, by, 2)
		return Explain(err)
	}
	other, id := Waiting("ada", "art", 1), b.Directory().Governing(j).Id
	b.Observe(nil, j, 1)
	b.Observe(nil, other, 1)
	Contains(t, replace("op", api.Entity_ASSOCIATION), "takes an administrator")
	Contains(t, replace("root", api.Entity_ASSOCIATION), "user ada in account art has 1 waiting or running")
	b.Observe(other, nil, 1)
	Contains(t, replace("root", api.Entity_ASSOCIATION), "")
	left := b.Save()
	Contains(t, fmt.Sprint(names(left.Accounts), names(left.Users), names(left.Qos), b.WallLimit(j, "p")),
		"[phys root sci] [ada root] [low normal vip] 0")
	Contains(t, replace("root", api.Entity_ASSOCIATION, api.Entity_ACCOUNT, api.Entity_USER, api.Entity_QUALITY_OF_SERVICE), "")
	Contains(t, fmt.Sprint(names(b.Save().Qos), b.Level(account.Root)), "[normal] LEVEL_ADMINISTRATOR")
	if last := b.Standings(2)[4]; last.Association.Id != id || last.Usage == 0 || len(last.Association.Limits) != 1 {
		t.Errorf("ada's association became %v", last)
	}
}

func load(text string) (string, error) {
	edits, err := manage.ReadDump("f", text, "")
	if err != nil {
		return "", err
	}
	b := account.New()
	b.Configure(Config())
	_, err = Try(b, &api.AccountChange{Edits: edits}, "root", 0)
	return manage.Dump(b.Directory(), "demo"), err
}

func richDump(t testing.TB) string {
	b := NewBook(t, faculty+`; modify qos low set flags=NoDecay,DenyOnLimit MaxJobsPU=2 GraceTime=90 LimitFactor=1.5
			PreemptExemptTime=5 preempt=vip preemptmode=requeue;
		modify account phys set description=it's:#1 fairshare=parent GrpTRES=mem=1536,gres/gpu:a100=2
			qos+=vip defaultqos=vip priority=0;
		add user ada account=art partition=p MaxWall=1-2:3`)
	return manage.Dump(b.Directory(), "demo")
}

func TestDumpRoundTrips(t *testing.T) {
	text := richDump(t)
	Contains(t, text, `Account - 'phys':Description="it's:#1":Organization='sci':Fairshare=parent:Priority=0:`+
		`GrpTRES='gres/gpu:a100=2,mem=1536':QOS='+vip'`)
	for _, variant := range []string{
		text, "\ufeff" + strings.ReplaceAll(text, "\n", " \r\n"), strings.ReplaceAll(strings.TrimSpace(text), " - ", "\t-\t"),
	} {
		if again, err := load(variant); err != nil || again != text {
			t.Errorf("%s\n%s\nwant\n%s", Explain(err), again, text)
		}
	}
}

func TestSlurmsUnitsInADump(t *testing.T) {
	text, err := load("QOS - 'low':MaxTRESPerUser=gres/gpu=1,mem=1.50G:PreemptExemptTime=30")
	Contains(t, text+Explain(err), "PreemptExemptTime='0:30':MaxTRESPerUser=gres/gpu=1,mem=1536")
}

func TestHandWrittenDump(t *testing.T) {
	text, err := load("Cluster - demo:FairShare=1\nParent - root\n" +
		"Account - cs-1:MaxTRESPerJob=node=5,gres/gpu:a100=1:MaxWall=01:30:00:Description='A B' # note\n")
	Contains(t, text+Explain(err), "Account - 'cs-1':Description='a b':Organization='cs-1':Fairshare=1:"+
		"MaxTRESPerJob='gres/gpu:a100=1,node=5':MaxWallDurationPerJob=90")
	for text, want := range map[string]string{
		"Parent - root\nAccount - 'a":            "f:2: a quote",
		"Parent - root\n\nAccount - a:MaxJobs=x": "at f:3",
		"Parent - root\nAccount - a:b":           "not Key=value",
		"Acount - a":                             "a line begins",
		"C\x00l\x00":                             "UTF-8",
		"# nothing":                              "has no",
	} {
		_, err := load(text)
		Contains(t, Explain(err), want)
	}
}

func FuzzLoad(f *testing.F) {
	f.Add(richDump(f))
	f.Fuzz(func(t *testing.T, text string) {
		if dump, err := load(text); err == nil && !strings.Contains(dump, "\nCluster - 'demo'") {
			t.Errorf("the root is gone:\n%s", dump)
		}
	})
}

func FuzzChange(f *testing.F) {
	f.Add(uint8(1), uint8(1), "ada account=phys", "qos=+vip,-normal GrpTRES=cpu=1,mem=2G")
	f.Add(uint8(0), uint8(3), "", "q flags=deny preempt=vip")
	f.Fuzz(func(t *testing.T, verb, entity uint8, where, set string) {
		b := NewBook(t, faculty)
		before := proto.CloneOf(b.Save())
		edit := &api.AccountEdit{
			Verb: api.EditVerb(verb), Entity: api.Entity(entity), Where: strings.Fields(where), Set: strings.Fields(set),
		}
		_, err := Try(b, &api.AccountChange{Edits: []*api.AccountEdit{edit}}, "root", 0)
		if err != nil && !proto.Equal(before, b.Save()) || len(b.Directory().Tree()) != b.Directory().AssociationCount() {
			t.Errorf("%v left the book in disorder", edit)
		}
	})
}
