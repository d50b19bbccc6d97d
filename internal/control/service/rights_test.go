package service

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/control/journal"
	"github.com/sluice-hpc/sluice/internal/core/account"
	"github.com/sluice-hpc/sluice/internal/net/auth"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// The tables here say who may call what. They are written from the manual, and not from the tables that they test.

// mayCall holds, for each procedure, a letter for each role that may call it: guest, user, operator and administrator.
var mayCall = map[string]string{
	"Sluice/ListJobs":             "guoa",
	"Sluice/WatchJobs":            "guoa",
	"Sluice/GetJobCounts":         "guoa",
	"Sluice/GetCluster":           "guoa",
	"Sluice/WatchCluster":         "guoa",
	"Sluice/Submit":               "-uoa",
	"Sluice/Allocate":             "-uoa",
	"Sluice/Release":              "-uoa",
	"Sluice/Wait":                 "-uoa",
	"Sluice/GetScript":            "-uoa",
	"Sluice/Cancel":               "-uoa",
	"Sluice/SignalJobs":           "-uoa",
	"Sluice/ControlJobs":          "-uoa",
	"Sluice/UpdateJobs":           "-uoa",
	"Sluice/Retry":                "-uoa",
	"Sluice/ChangeReservation":    "-uoa",
	"Sluice/UpdateNodes":          "---a",
	"Sluice/ChangeNode":           "---a",
	"Sluice/ChangePartition":      "---a",
	"Sluice/Reconfigure":          "---a",
	"Automation/GetCrontab":       "-uoa",
	"Automation/ClearCrontab":     "-uoa",
	"Automation/ListTriggers":     "--oa",
	"Automation/SetTriggers":      "---a",
	"Automation/ClearTriggers":    "---a",
	"History/ListRuns":            "guoa",
	"History/GetUsage":            "guoa",
	"History/GetLoad":             "guoa",
	"History/ListOutages":         "guoa",
	"History/AmendRuns":           "-uoa",
	"History/ListTransactions":    "--oa",
	"Accounts/GetAccounts":        "guoa",
	"Accounts/ChangeAccounts":     "-uoa",
	"Scheduling/ListPriorities":   "guoa",
	"Scheduling/GetDiagnostics":   "guoa",
	"Scheduling/GetOffers":        "-uoa",
	"Scheduling/Why":              "-uoa",
	"Imports/ImportRuns":          "---a",
	"Imports/ImportUsage":         "---a",
	"Imports/ImportJob":           "---a",
	"Imports/ResolveDependencies": "---a",
	"Site/GetSite":                "guoa",
	"Site/GetGrant":               "-uoa",
	"Site/GetConfigSource":        "---a",
	"Site/GetToken":               "---a",
	"Site/ListTokens":             "---a",
	"Site/Revoke":                 "---a",
	"Site/RotateAuthority":        "---a",
	"Site/GetBackup":              "---a",
	"Tokens/GetEndpoint":          "guoa",
	"Tokens/GetUserToken":         "-uoa",
	// Each agent answers these itself.
	"Agent/GetAgent": "----",
	"Agent/Down":     "----",
}

// ownHostMayCall holds what root on a compute host may call besides, though a guest.
var ownHostMayCall = []string{"Sluice/UpdateNodes", "Sluice/UpdateJobs"}

// hostMayCall holds a letter for each role that lets a host call: compute, login, admin and (k) controller.
var hostMayCall = map[string]string{
	"Hosts/Follow":        "clak",
	"Hosts/CheckIn":       "clak",
	"Hosts/Link":          "clak",
	"Hosts/Configure":     "--a-",
	"Hosts/Enlist":        "---k",
	"Hosts/ExportHistory": "---k",
	// A token opens this one, and a certificate does not.
	"Hosts/Join": "----",
}

const prefix = "/sluice.v1."

// procedures lists those of every service in every schema.
func procedures() (names []string) {
	protoregistry.GlobalFiles.RangeFilesByPackage("sluice.v1", func(file protoreflect.FileDescriptor) bool {
		for i := range file.Services().Len() {
			service := file.Services().Get(i)
			for k := range service.Methods().Len() {
				names = append(names, fmt.Sprintf("%s/%s", service.Name(), service.Methods().Get(k).Name()))
			}
		}
		return true
	})
	return names
}

func TestEveryProcedureHasAnExpectationAndEveryRowAProcedure(t *testing.T) {
	expected := slices.AppendSeq(slices.Collect(maps.Keys(mayCall)), maps.Keys(hostMayCall))
	all := procedures()
	slices.Sort(expected)
	slices.Sort(all)
	if !slices.Equal(all, expected) {
		t.Errorf("the schemas have\n%v\nand the expectations\n%v", all, expected)
	}
	var rows []string
	for _, r := range rights {
		rows = append(rows, strings.TrimPrefix(r.procedure, prefix))
	}
	for _, r := range hostRights {
		rows = append(rows, strings.TrimPrefix(r.procedure, prefix))
	}
	slices.Sort(rows)
	open := slices.DeleteFunc(all, func(name string) bool { return mayCall[name]+hostMayCall[name] == "----" })
	if !slices.Equal(rows, open) {
		t.Errorf("there are rows for\n%v\nand there should be one each for\n%v", rows, open)
	}
}

// The system's first few users stand in for an operator, an ordinary user and an administrator.
const (
	operatorUID = 1
	userUID     = 2
	adminUID    = 3
)

// records is a cluster's records, as far as rights go.
func records(cfg *api.Config, uid uint32) facts {
	levels := map[uint32]account.Level{operatorUID: account.Operator, adminUID: account.Admin}
	return facts{cfg: cfg, level: levels[uid]}
}

func TestEveryProcedureAsEveryCallerFromEveryHost(t *testing.T) {
	roleOfLetter := map[string]storepb.Role{"g": guest, "u": user, "o": operator, "a": admin}
	for _, test := range []struct {
		uid      uint32
		roles    auth.Roles
		hostsJob bool
		want     string
	}{
		{0, auth.Admin, false, "a"}, {adminUID, auth.Admin, false, "a"},
		{operatorUID, auth.Admin, false, "o"}, {userUID, auth.Admin, false, "u"},
		{0, auth.Login, false, "g"}, {adminUID, auth.Login, false, "u"},
		{operatorUID, auth.Login, false, "u"}, {userUID, auth.Login, false, "u"},
		{0, auth.Compute, false, "g"}, {operatorUID, auth.Compute, false, "g"}, {userUID, auth.Compute, false, "g"},
		{0, auth.Compute, true, "g"}, {operatorUID, auth.Compute, true, "u"}, {userUID, auth.Compute, true, "u"},
		{0, auth.Controller, false, "g"}, {userUID, auth.Controller, true, "g"}, {userUID, 0, false, "g"},
	} {
		from := auth.Caller{UID: test.uid, Host: "h", Roles: test.roles}
		known := records(&api.Config{Mode: api.Mode_SITE}, test.uid)
		known.hostsJob = test.hostsJob
		for _, name := range append(procedures(), "Sluice/Unlisted") {
			who, err := authorize(from, "someone", known, prefix+name)
			ownHost := test.uid == 0 && test.roles == auth.Compute
			may := strings.Contains(mayCall[name], test.want) || ownHost && slices.Contains(ownHostMayCall, name)
			if who.Role != roleOfLetter[test.want] || (err == nil) != may || (who.Host != "") != ownHost {
				t.Errorf("%+v calling %s is %v, %v", test, name, who.Role, err)
			}
			if who.Role == guest && who.Sees(&api.Job{Owner: &api.Owner{Uid: test.uid}}) {
				t.Errorf("%+v is a guest, and sees that user's jobs", test)
			}
		}
	}
}

func TestPersonalClusterAdmitsItsOwnerAlone(t *testing.T) {
	cfg := &api.Config{Mode: api.Mode_PERSONAL, OwnerUid: adminUID, OwnerName: "sys"}
	for uid := range uint32(4) {
		who, err := authorize(auth.Caller{UID: uid, Roles: auth.AllRoles}, "someone", records(cfg, uid), prefix+"Sluice/ListJobs")
		if (err == nil) != (uid == adminUID) || err == nil && who.Role != admin {
			t.Errorf("uid %d is %v, %v", uid, who.Role, err)
		}
	}
}

func TestEveryProcedureAsEveryKindOfHost(t *testing.T) {
	letters := map[auth.Roles]string{auth.Compute: "c", auth.Login: "l", auth.Admin: "a", auth.Controller: "k"}
	known := func(*auth.Host) error { return nil }
	for _, name := range procedures() {
		if err := authorizeHost(nil, prefix+name, known); !fault.Is(err, fault.AccessDenied) {
			t.Errorf("%s without a certificate: got %v", name, err)
		}
		for roles := range auth.AllRoles + 1 {
			want := false
			for role, letter := range letters {
				want = want || roles.Has(role) && strings.Contains(hostMayCall[name], letter)
			}
			if err := authorizeHost(&auth.Host{Name: "h", Roles: roles}, prefix+name, known); (err == nil) != want {
				t.Errorf("%s by %v: got %v", name, roles, err)
			}
		}
	}
}

func TestAFollowerAnswersHostsOnlyAboutTheRosterAndHistory(t *testing.T) {
	follower := func(*auth.Host) error { return journal.ErrNotLeader }
	for name := range hostMayCall {
		err := authorizeHost(&auth.Host{Name: "h", Roles: auth.AllRoles}, prefix+name, follower)
		if (err == nil) != (name == "Hosts/Follow" || name == "Hosts/ExportHistory") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
