package controller

import (
	"errors"
	"slices"
	"testing"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/control/journal"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/net/auth"
)

func TestHostRightsForEveryProcedureAndRole(t *testing.T) {
	want := map[auth.Roles][]string{
		auth.Compute:                 {"CheckIn", "Follow", "Link"},
		auth.Login:                   {"CheckIn", "Follow", "Link"},
		auth.Admin:                   {"CheckIn", "Follow", "Link", "Configure"},
		auth.Admin | auth.Controller: {"CheckIn", "Follow", "Link", "Configure", "Enlist", "ExportHistory"},
	}
	follower := &Controller{state: state.New()}
	methods := api.File_site_proto.Services().ByName("Hosts").Methods()
	for i := range methods.Len() {
		name := string(methods.Get(i).Name())
		procedure := "/sluice.v1.Hosts/" + name
		if err := follower.authorizeHost(nil, procedure); !fault.Is(err, fault.AccessDenied) {
			t.Errorf("%s by a stranger: got %v", name, err)
		}
		for roles, allowed := range want {
			err := follower.authorizeHost(&auth.Host{Name: "h", Roles: roles}, procedure)
			if passed := err == nil || errors.Is(err, journal.ErrNotLeader); passed != slices.Contains(allowed, name) {
				t.Errorf("%s by %v: got %v", name, roles, err)
			}
		}
	}
}
