package service

import (
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/core/account"
	"github.com/sluice-hpc/sluice/internal/core/state"
)

// maxUserChangeBytes keeps one user from holding up others' changes, and fits a class of thousands.
const maxUserChangeBytes = 64 << 10

// GetAccounts returns the accounts, and for sshare their standings, less what PrivateData hides from the caller.
func (srv *Server) GetAccounts(ctx context.Context, req *api.GetAccountsRequest) (*api.GetAccountsResponse, error) {
	response := &api.GetAccountsResponse{}
	var cfg *api.Config
	var directory *account.Directory
	var book *account.Book
	srv.replica.Read(func(s *state.State) {
		cfg, directory = s.Config(), s.Book().Directory()
		if req.Shares {
			book = s.Book().Clone() // to rank without the lock
		}
	})
	if book != nil {
		response.Standings = book.Standings(time.Now().Unix())
		if caller(ctx).Role >= operator || !cfg.Jobs.GetPrivate().GetUsage() {
			response.QosStandings = book.QOSStandings(time.Now().Unix())
		}
	}
	if who, private := caller(ctx), cfg.Jobs.GetPrivate(); who.Role < operator {
		name := who.Owner.GetUser()
		directory = directory.SeenBy(name, private)
		response.Standings = slices.DeleteFunc(response.Standings, func(s *api.Standing) bool {
			a := s.Association
			switch {
			case directory.Oversees(name, a.Account, a.User):
				return false
			case a.User != "":
				return private.GetUsage() || private.GetUsers() || directory.Account(a.Account) == nil
			}
			return private.GetUsage() || directory.Account(a.Account) == nil
		})
	}
	response.Book, response.Cluster, response.Tres = directory.Records(), cfg.ClusterName, account.TresNames(cfg)
	response.Priority, response.TrackWckeys = cfg.Priority, cfg.Accounting.GetTrackWckeys()
	return response, nil
}

// ChangeAccounts carries out sacctmgr's edits. The accounts themselves say who may make which.
func (srv *Server) ChangeAccounts(ctx context.Context, req *api.AccountChange) (*api.AccountChangeResult, error) {
	if caller(ctx).Role < operator && (len(req.Edits) > 1 || proto.Size(req) > maxUserChangeBytes) {
		return nil, fault.Hintf(fault.AccessDenied, "only an operator may load a file, or give a command of more than %d KiB",
			maxUserChangeBytes>>10)
	}
	return leaderOf(ctx).ChangeAccounts(caller(ctx), req)
}
