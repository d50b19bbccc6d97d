package service

import (
	"context"
	"slices"
	"time"

	"connectrpc.com/connect"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/control/backup"
	"github.com/sluice-hpc/sluice/internal/control/membership"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/net/auth"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// record refuses a cluster that is not a site.
func (srv *Server) record() (*storepb.SiteRecord, error) {
	if site := srv.replica.Site(); site.GetAuthority() != nil {
		return site, nil
	}
	return nil, fault.Hintf(fault.Disabled, "this is a personal or emulated cluster; `sluice init` founds a site")
}

// asRoot is record for what amounts to root on every host, which an administrator of accounts is not.
func (srv *Server) asRoot(ctx context.Context) (*storepb.SiteRecord, error) {
	site, err := srv.record()
	if err == nil && caller(ctx).Owner.GetUid() != 0 {
		return nil, fault.Hintf(fault.AccessDenied, "that takes root")
	}
	return site, err
}

// GetGrant signs what lets a job's owner call the job's keepers.
func (srv *Server) GetGrant(ctx context.Context, req *api.GetGrantRequest) (*api.GetGrantResponse, error) {
	if _, err := srv.record(); err != nil {
		return nil, err
	}
	if req.Log != nil {
		return srv.grantLog(ctx, req.Log)
	}
	var j *api.Job
	srv.replica.Read(func(s *state.State) { j = s.Job(req.JobId) })
	switch who := caller(ctx); {
	case j == nil:
		return nil, fault.New(fault.InvalidJob)
	case !who.Sees(j):
		return nil, fault.New(fault.AccessDenied)
	case j.State == api.JobState_PENDING && !job.Allocated(j):
		return nil, fault.New(fault.JobPending)
	case len(j.Allocation.GetShares()) == 0:
		return nil, fault.New(fault.AlreadyDone)
	default:
		return &api.GetGrantResponse{Grant: membership.Grant(srv.replica, j), Operator: who.Role >= operator}, nil
	}
}

// GetConfigSource says on which host, and from which file, the configuration was read.
func (srv *Server) GetConfigSource(context.Context, *api.GetConfigSourceRequest) (*api.ConfigSource, error) {
	site, err := srv.record()
	return &api.ConfigSource{Host: site.GetSource().GetHost(), Path: site.GetSource().GetPath()}, err
}

// GetToken makes a token with which hosts can join.
func (srv *Server) GetToken(ctx context.Context, req *api.GetTokenRequest) (*api.GetTokenResponse, error) {
	if _, err := srv.asRoot(ctx); err != nil {
		return nil, err
	}
	text, err := srv.members.NewToken(caller(ctx), req)
	return &api.GetTokenResponse{Token: text}, err
}

// ListTokens lists the join tokens that are still good.
func (srv *Server) ListTokens(ctx context.Context, _ *api.ListTokensRequest) (*api.ListTokensResponse, error) {
	site, err := srv.asRoot(ctx)
	if err != nil {
		return nil, err
	}
	return &api.ListTokensResponse{Tokens: slices.DeleteFunc(slices.Clone(site.Tokens), expired)}, nil
}

func expired(token *api.HostToken) bool { return token.GetExpiry() <= time.Now().Unix() }

// GetSite lists the site's hosts.
func (srv *Server) GetSite(context.Context, *api.GetSiteRequest) (*api.SiteStatus, error) {
	if _, err := srv.record(); err != nil {
		return nil, err
	}
	return srv.members.Status(), nil
}

// Revoke puts a host out of the site, or voids a join token.
func (srv *Server) Revoke(ctx context.Context, req *api.RevokeRequest) (*api.RevokeResponse, error) {
	if _, err := srv.asRoot(ctx); err != nil {
		return nil, err
	}
	response := &api.RevokeResponse{}
	if (req.Host == "") == (req.Token == "") {
		return nil, fault.Hintf(fault.BadRequest, "name a host or a token")
	} else if req.Token != "" {
		return response, leaderOf(ctx).ChangeSite(caller(ctx), &storepb.SiteChange{RemoveTokens: []string{req.Token}})
	}
	srv.replica.Read(func(s *state.State) {
		if token := s.HostToken(s.Member(req.Host).GetToken()); !expired(token) && token.Hosts != req.Host {
			response.Token = token
		}
	})
	return response, srv.members.Revoke(ctx, caller(ctx), req.Host)
}

// RotateAuthority gives the site a new authority.
func (srv *Server) RotateAuthority(ctx context.Context, _ *api.RotateAuthorityRequest) (*api.RotateAuthorityResponse, error) {
	site, err := srv.asRoot(ctx)
	if err != nil {
		return nil, err
	}
	successor, err := auth.Successor(site.Authority)
	if err != nil {
		return nil, err
	}
	return &api.RotateAuthorityResponse{}, leaderOf(ctx).Rotate(caller(ctx), successor)
}

// GetBackup streams the archive of `sluice backup`.
func (srv *Server) GetBackup(ctx context.Context, _ *api.GetBackupRequest, stream *connect.ServerStream[api.BackupPart]) error {
	if _, err := srv.asRoot(ctx); err != nil {
		return err
	}
	return backup.Write(ctx, srv.replica, partWriter{stream})
}

type partWriter struct {
	stream *connect.ServerStream[api.BackupPart]
}

func (w partWriter) Write(data []byte) (int, error) {
	return len(data), w.stream.Send(&api.BackupPart{Data: data})
}

// GetUserToken serves `scontrol token`.
func (srv *Server) GetUserToken(ctx context.Context, req *api.GetUserTokenRequest) (*api.GetUserTokenResponse, error) {
	return srv.tokens.Issue(ctx, caller(ctx).Owner.User, req)
}

// GetEndpoint serves `sluice api`.
func (srv *Server) GetEndpoint(context.Context, *api.GetEndpointRequest) (*api.Endpoint, error) {
	return srv.tokens.Endpoint()
}
