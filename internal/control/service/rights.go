package service

import (
	"math"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/api/apiconnect"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/users"
	"github.com/sluice-hpc/sluice/internal/core/account"
	"github.com/sluice-hpc/sluice/internal/core/admit"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/net/auth"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb/hostpbconnect"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// right is the least role that may call a procedure.
type right struct {
	procedure string
	role      storepb.Role
}

const (
	guest    = storepb.Role_ROLE_GUEST
	user     = storepb.Role_ROLE_USER
	operator = storepb.Role_ROLE_OPERATOR
	admin    = storepb.Role_ROLE_ADMIN
)

// rights says who may call what. A procedure that is not here is refused to
// everyone. Below operator, the handlers also keep callers to their own jobs.
var rights = []right{
	{apiconnect.SluiceListJobsProcedure, guest},
	{apiconnect.SluiceWatchJobsProcedure, guest},
	{apiconnect.SluiceGetJobCountsProcedure, guest},
	{apiconnect.SluiceGetClusterProcedure, guest},
	{apiconnect.SluiceWatchClusterProcedure, guest},
	{apiconnect.HistoryGetLoadProcedure, guest},
	{apiconnect.HistoryListRunsProcedure, guest},
	{apiconnect.HistoryGetUsageProcedure, guest},
	{apiconnect.HistoryListOutagesProcedure, guest},
	{apiconnect.AccountsGetAccountsProcedure, guest},
	{apiconnect.SiteGetSiteProcedure, guest},
	{apiconnect.SchedulingListPrioritiesProcedure, guest},
	{apiconnect.SchedulingGetDiagnosticsProcedure, guest},
	{apiconnect.SchedulingWhyProcedure, user},
	{apiconnect.SchedulingGetOffersProcedure, user},
	{apiconnect.SiteGetGrantProcedure, user},
	{apiconnect.TokensGetEndpointProcedure, guest},
	{apiconnect.TokensGetUserTokenProcedure, user},
	{apiconnect.AccountsChangeAccountsProcedure, user},
	{apiconnect.SluiceSubmitProcedure, user},
	{apiconnect.SluiceAllocateProcedure, user},
	{apiconnect.SluiceReleaseProcedure, user},
	{apiconnect.SluiceWaitProcedure, user},
	{apiconnect.SluiceGetScriptProcedure, user},
	{apiconnect.SluiceCancelProcedure, user},
	{apiconnect.SluiceSignalJobsProcedure, user},
	{apiconnect.SluiceControlJobsProcedure, user},
	{apiconnect.SluiceUpdateJobsProcedure, user},
	{apiconnect.SluiceRetryProcedure, user},
	{apiconnect.HistoryAmendRunsProcedure, user},
	{apiconnect.HistoryListTransactionsProcedure, operator},
	{apiconnect.SluiceChangeReservationProcedure, user},
	{apiconnect.AutomationGetCrontabProcedure, user},
	{apiconnect.AutomationClearCrontabProcedure, user},
	{apiconnect.AutomationListTriggersProcedure, operator},
	{apiconnect.AutomationSetTriggersProcedure, admin},
	{apiconnect.AutomationClearTriggersProcedure, admin},
	{apiconnect.ImportsImportRunsProcedure, admin},
	{apiconnect.ImportsImportUsageProcedure, admin},
	{apiconnect.ImportsImportJobProcedure, admin},
	{apiconnect.ImportsResolveDependenciesProcedure, admin},
	{apiconnect.SluiceUpdateNodesProcedure, admin},
	{apiconnect.SluiceChangeNodeProcedure, admin},
	{apiconnect.SluiceChangePartitionProcedure, admin},
	{apiconnect.SluiceReconfigureProcedure, admin},
	{apiconnect.SiteGetConfigSourceProcedure, admin},
	{apiconnect.SiteGetTokenProcedure, admin},
	{apiconnect.SiteListTokensProcedure, admin},
	{apiconnect.SiteRevokeProcedure, admin},
	{apiconnect.SiteRotateAuthorityProcedure, admin},
	{apiconnect.SiteGetBackupProcedure, admin},
}

// ownHostRights is what root on a compute host may call besides, for its health check, prolog and epilog. The handlers keep it to
// that host's nodes and jobs.
var ownHostRights = []string{apiconnect.SluiceUpdateNodesProcedure, apiconnect.SluiceUpdateJobsProcedure}

// commentFields are all that root on a compute host may set in its jobs.
var commentFields = []string{"queueing.comment", "queueing.admin_comment", "queueing.extra"}

func checkOnlyComments(host string, req *api.UpdateJobsRequest) error {
	other := func(field string) bool { return !slices.Contains(commentFields, field) }
	more := slices.ContainsFunc(req.Fields, other) || req.TimeLimitChange != 0 || req.EndTime != 0 ||
		req.MaxRunning != nil || req.Hold != nil
	if host != "" && more {
		return fault.Hintf(fault.InvalidUser, "%s is not an admin host, so root can only comment on its jobs from there", host)
	}
	return nil
}

// nobody stands in for a guest, and owns no job.
const nobody = math.MaxUint32

var roleNames = [...]string{user: "a user", operator: "an operator", admin: "an administrator"}

// roleOf returns a caller's role. If their host cannot vouch for all that they are, limit says why.
func roleOf(known facts, from auth.Caller, name string) (role storepb.Role, limit string) {
	role = user
	switch {
	case from.UID == 0, known.level == account.Admin:
		role = admin
	case known.level == account.Operator:
		role = operator
	}
	switch {
	case from.Roles.Has(auth.Admin):
		return role, ""
	case from.UID == 0:
		return guest, from.Host + " is not an admin host, so root can only look from there"
	case !from.Roles.Has(auth.Login) && (!from.Roles.Has(auth.Compute) || !known.hostsJob):
		return guest, from.Host + " is not a login host, and " + name + " has no job there"
	case role > user:
		return user, from.Host + " is not an admin host, so " + name + " has only a user's rights there"
	}
	return user, ""
}

// facts is what the state says of a caller's rights.
type facts struct {
	cfg   *api.Config
	level account.Level
	// hostsJob is set if the calling host runs a job of theirs. It is looked up only where it matters.
	hostsJob bool
}

func factsOf(s *state.State, from auth.Caller, name string) facts {
	known := facts{cfg: s.Config(), level: s.Book().Level(name)}
	if !from.Roles.Has(auth.Login | auth.Admin) {
		known.hostsJob = s.HostsJobOf(from.Host, from.UID, from.GID)
	}
	return known
}

// authorize gives the caller, whose name is given, a role, and refuses a procedure that it does not allow.
func authorize(from auth.Caller, name string, known facts, procedure string) (admit.Actor, error) {
	role, limit := roleOf(known, from, name)
	who := admit.Actor{Owner: &api.Owner{Uid: from.UID, Gid: from.GID, User: name, Group: users.GroupName(from.GID)}, Role: role}
	if cfg := known.cfg; !node.Shared(cfg) && !cfg.MultiUser && from.UID != cfg.OwnerUid {
		return who, fault.Hintf(fault.AccessDenied,
			"this cluster is for %s alone; root can share one with `sluice up --multi-user`", cfg.OwnerName)
	}
	if who.Role == guest {
		who.Owner = &api.Owner{Uid: nobody, Gid: nobody}
	}
	if who.Role == guest && from.UID == 0 && from.Roles.Has(auth.Compute) {
		who.Host = from.Host
		if slices.Contains(ownHostRights, procedure) {
			return who, nil
		}
	}
	for _, r := range rights {
		switch {
		case r.procedure != procedure:
		case who.Role >= r.role:
			return who, nil
		case limit != "":
			return who, fault.Hintf(fault.InvalidUser, "%s", limit)
		default:
			return who, fault.Hintf(fault.InvalidUser, "that takes %s, which %s is not", roleNames[r.role], name)
		}
	}
	return who, fault.Hintf(fault.AccessDenied, "no role may call %s", procedure)
}

// hostRight is the roles, any one of which lets a host call a procedure.
type hostRight struct {
	procedure string
	roles     auth.Roles
	// anyController answers it, though its state may be too old to know the caller.
	anyController bool
}

// hostRights is rights for the calls that hosts make for themselves. Only Join needs no certificate.
var hostRights = []hostRight{
	{hostpbconnect.HostsFollowProcedure, auth.AllRoles, true},
	{hostpbconnect.HostsCheckInProcedure, auth.AllRoles, false},
	{hostpbconnect.HostsLinkProcedure, auth.AllRoles, false},
	{hostpbconnect.HostsConfigureProcedure, auth.Admin, false},
	{hostpbconnect.HostsEnlistProcedure, auth.Controller, false},
	{hostpbconnect.HostsExportHistoryProcedure, auth.Controller, true},
}

// authorizeHost refuses a procedure that a host's roles do not allow. recognise checks its certificate against the record.
func authorizeHost(host *auth.Host, procedure string, recognise func(*auth.Host) error) error {
	i := slices.IndexFunc(hostRights, func(r hostRight) bool { return r.procedure == procedure })
	switch {
	case host == nil || i < 0:
		return fault.Hintf(fault.AccessDenied, "no host may call %s", procedure)
	case !host.Roles.Has(hostRights[i].roles):
		return fault.Hintf(fault.AccessDenied, "that takes a host with the role %v, and %s has %v",
			hostRights[i].roles, host.Name, host.Roles)
	case hostRights[i].anyController:
		return nil
	}
	return recognise(host)
}
