package service

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/api/apiconnect"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/control/journal"
	"github.com/sluice-hpc/sluice/internal/core/account"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/net/auth"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)


// The system's first few users stand in for an operator and an ordinary user.
const (
	operatorUID = 1
	userUID     = 2
)

func withState(t *testing.T, cfg *api.Config) func(func(*state.State)) {
	t.Helper()
	s := state.New()
	for i, cmd := range []*storepb.Command{
		{Action: &storepb.Command_Configure{Configure: cfg}},
		{Actor: &api.Owner{User: "root"}, Role: admin, Action: &storepb.Command_Accounts{Accounts: &api.AccountChange{
			Edits: []*api.AccountEdit{account.Add(api.Entity_USER, "daemon", "Account=root", "AdminLevel=Operator")},
		}}},
	} {
		if result, _ := s.Apply(uint64(i+1), cmd); result.Fault != nil {
			t.Fatal(result.Fault)
		}
	}
	return func(f func(*state.State)) { f(s) }
}

// TestRights tries every procedure as every kind of caller from every kind of host.
func TestRights(t *testing.T) {
	c := withState(t, &api.Config{Mode: api.Mode_SITE})
	for _, test := range []struct {
		uid   uint32
		roles auth.Roles
		want  storepb.Role
	}{
		{0, auth.Admin, admin}, {operatorUID, auth.Admin, operator}, {userUID, auth.Admin, user},
		{0, auth.Login, guest}, {operatorUID, auth.Login, user}, {userUID, auth.Login, user},
		{0, auth.Compute, guest}, {operatorUID, auth.Compute, guest}, {userUID, auth.Compute, guest},
		{0, auth.Controller, guest}, {userUID, 0, guest},
	} {
		from := auth.Caller{UID: test.uid, Host: "h", Roles: test.roles}
		for _, r := range rights {
			who, err := authorize(c, from, r.procedure)
			if who.Role != test.want || (err == nil) != (test.want >= r.role) {
				t.Errorf("%+v calling %s is %v, %v", from, r.procedure, who.Role, err)
			}
			if who.Role == guest && who.Sees(&api.Job{Owner: &api.Owner{Uid: test.uid}}) {
				t.Errorf("%+v is a guest, and sees that user's jobs", from)
			}
		}
		if _, err := authorize(c, from, "/sluice.v1.Sluice/Unlisted"); err == nil {
			t.Errorf("%+v may call a procedure that has no row", from)
		}
	}
}

func TestPersonalClusterAdmitsItsOwnerAlone(t *testing.T) {
	c := withState(t, &api.Config{Mode: api.Mode_PERSONAL, OwnerUid: userUID, OwnerName: "bin"})
	for uid := range uint32(3) {
		who, err := authorize(c, auth.Caller{UID: uid, Roles: auth.AllRoles}, apiconnect.SluiceListJobsProcedure)
		if (err == nil) != (uid == userUID) || err == nil && who.Role != admin {
			t.Errorf("uid %d is %v, %v", uid, who.Role, err)
		}
	}
}

func TestEveryProcedureHasARow(t *testing.T) {
	for _, file := range []protoreflect.FileDescriptor{api.File_service_proto, api.File_account_proto, api.File_history_proto, api.File_scheduling_proto} {
		for i := range file.Services().Len() {
			service := file.Services().Get(i)
			for k := range service.Methods().Len() {
				procedure := fmt.Sprintf("/%s/%s", service.FullName(), service.Methods().Get(k).Name())
				if !slices.ContainsFunc(rights, func(r right) bool { return r.procedure == procedure }) {
					t.Errorf("nobody may call %s", procedure)
				}
			}
		}
	}
}

func TestHostRightsForEveryProcedureAndRole(t *testing.T) {
	want := map[auth.Roles][]string{
		auth.Compute:                 {"CheckIn", "Follow", "Link"},
		auth.Login:                   {"CheckIn", "Follow", "Link"},
		auth.Admin:                   {"CheckIn", "Follow", "Link", "Configure"},
		auth.Admin | auth.Controller: {"CheckIn", "Follow", "Link", "Configure", "Enlist", "ExportHistory"},
	}
	follower := func(*auth.Host) error { return journal.ErrNotLeader }
	methods := hostpb.File_hosts_proto.Services().ByName("Hosts").Methods()
	for i := range methods.Len() {
		name := string(methods.Get(i).Name())
		procedure := "/sluice.v1.Hosts/" + name
		if err := authorizeHost(nil, procedure, follower); !fault.Is(err, fault.AccessDenied) {
			t.Errorf("%s by a stranger: got %v", name, err)
		}
		for roles, allowed := range want {
			err := authorizeHost(&auth.Host{Name: "h", Roles: roles}, procedure, follower)
			if passed := err == nil || errors.Is(err, journal.ErrNotLeader); passed != slices.Contains(allowed, name) {
				t.Errorf("%s by %v: got %v", name, roles, err)
			}
		}
	}
}
