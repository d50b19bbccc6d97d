package controller

import (
	"context"
	"slices"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/control/journal"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/net/auth"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// peerPatience is how long a controller that is up may take to show it.
const peerPatience = 5 * time.Second

// Leading returns once this controller leads, and so has applied the whole log.
func (c *Controller) Leading(ctx context.Context) error {
	return c.Await(ctx, func(*state.State) bool { return c.lead != nil })
}

// ReplaceKeeper stops jobs from starting, calls stop once none runs, and returns when the host has a new keeper. Call Resume then.
func (c *Controller) ReplaceKeeper(ctx context.Context, hostName string, stop func() error) error {
	c.setPaused(true)
	began := time.Now()
	if err := c.Await(ctx, func(s *state.State) bool { return len(s.Allocated()) == 0 }); err != nil {
		return err
	}
	if err := stop(); err != nil {
		return err
	}
	return c.Await(ctx, func(*state.State) bool {
		return c.lead != nil && c.lead.hosts[hostName].connected() && c.lead.hosts[hostName].session.began.After(began)
	})
}

// Abdicate spares the others an election timeout, if this controller leads and is about to stop.
func (c *Controller) Abdicate() {
	_ = c.journal.Abdicate() // else they elect a leader by themselves
}

func (c *Controller) site() (site *storepb.SiteRecord) {
	c.Read(func(s *state.State) { site = s.Site() })
	return site
}

// ChangeSite commits a change to the record of the site.
func (c *Controller) ChangeSite(ctx context.Context, change *storepb.SiteChange) error {
	_, err := c.propose(ctx, &storepb.Command{Action: &storepb.Command_Site{Site: change}})
	return err
}

// Grant signs the grant of a job's run.
func (c *Controller) Grant(j *api.Job) []byte {
	grant := &hostpb.Grant{JobId: j.Id, Run: j.Run, Uid: j.Owner.Uid}
	var authority *storepb.Authority
	c.Read(func(s *state.State) {
		authority = s.Site().Authority
		hosts := map[string]*hostpb.GrantHost{}
		for _, share := range j.Allocation.GetShares() {
			if hosts[share.Host] == nil {
				hosts[share.Host] = &hostpb.GrantHost{Name: share.Host, Address: s.Member(share.Host).GetAddress()}
				grant.Hosts = append(grant.Hosts, hosts[share.Host])
			}
			hosts[share.Host].Nodes = append(hosts[share.Host].Nodes, share.Node)
		}
	})
	return auth.Sign(authority, grant)
}

// siteService is what users ask about a site.
type siteService struct{ *Controller }

// record refuses a cluster that is not a site.
func (c siteService) record() (*storepb.SiteRecord, error) {
	if site := c.site(); site.GetAuthority() != nil {
		return site, nil
	}
	return nil, fault.Hintf(fault.Disabled, "this is a personal or emulated cluster; `sluice init` founds a site")
}

// asRoot is record for what amounts to root on every host, which an administrator of accounts is not.
func (c siteService) asRoot(ctx context.Context) (*storepb.SiteRecord, error) {
	site, err := c.record()
	if err == nil && caller(ctx).Owner.GetUid() != 0 {
		return nil, fault.Hintf(fault.AccessDenied, "that takes root")
	}
	return site, err
}

func (c siteService) GetSite(context.Context, *api.GetSiteRequest) (*api.SiteStatus, error) {
	site, err := c.record()
	if err != nil {
		return nil, err
	}
	status, voters := &api.SiteStatus{Leader: c.options.Journal.Self.Name}, c.voters()
	c.Read(func(s *state.State) {
		for _, m := range site.Members {
			status.Members = append(status.Members, &api.MemberStatus{
				Member: m, Connected: c.lead != nil && c.lead.hosts[m.Name].connected(),
				Votes: slices.Contains(voters, m.Name), Nodes: uint32(len(s.NodesOf(m.Name))),
			})
		}
	})
	return status, nil
}

func (c *Controller) voters() (names []string) {
	for _, m := range c.journal.Members() {
		if !m.Learner {
			names = append(names, m.Name)
		}
	}
	return names
}

func (c siteService) GetGrant(ctx context.Context, req *api.GetGrantRequest) (*api.GetGrantResponse, error) {
	if _, err := c.record(); err != nil {
		return nil, err
	}
	var j *api.Job
	c.Read(func(s *state.State) { j = s.Job(req.JobId) })
	switch who := caller(ctx); {
	case j == nil:
		return nil, fault.New(fault.InvalidJob)
	case !who.sees(j):
		return nil, fault.New(fault.AccessDenied)
	case j.State == api.JobState_PENDING && !job.Allocated(j):
		return nil, fault.New(fault.JobPending)
	case len(j.Allocation.GetShares()) == 0:
		return nil, fault.New(fault.AlreadyDone)
	default:
		return &api.GetGrantResponse{Grant: c.Grant(j), Operator: who.Role >= operator}, nil
	}
}

func (c siteService) GetConfigSource(context.Context, *api.GetConfigSourceRequest) (*api.ConfigSource, error) {
	site, err := c.record()
	return &api.ConfigSource{Host: site.GetSource().GetHost(), Path: site.GetSource().GetPath()}, err
}

func (c siteService) GetToken(ctx context.Context, req *api.GetTokenRequest) (*api.GetTokenResponse, error) {
	site, err := c.asRoot(ctx)
	if err != nil {
		return nil, err
	}
	if req.Roles == 0 || req.Roles > uint32(auth.AllRoles) || req.Life <= 0 {
		return nil, fault.Hintf(fault.BadRequest, "a token needs roles and a time to live")
	}
	if _, err := hostlist.Expand(req.Hosts); err != nil {
		return nil, fault.Hintf(fault.InvalidNode, "%v", err)
	}
	token := &hostpb.Token{Roles: req.Roles, Expiry: time.Now().Unix() + req.Life, Hosts: req.Hosts, Revocations: uint32(len(site.Revoked))}
	return &api.GetTokenResponse{Token: auth.TokenText(site.Authority, token)}, nil
}

func (c siteService) Revoke(ctx context.Context, req *api.RevokeRequest) (*api.RevokeResponse, error) {
	if _, err := c.asRoot(ctx); err != nil {
		return nil, err
	}
	c.editing.Lock()
	defer c.editing.Unlock()
	if slices.ContainsFunc(c.journal.Members(), func(m journal.Member) bool { return m.Name == req.Host }) {
		if err := c.dismiss(ctx, req.Host); err != nil {
			return nil, err
		}
	}
	return &api.RevokeResponse{}, c.ChangeSite(ctx, &storepb.SiteChange{Revoke: []string{req.Host}})
}

// dismiss takes a controller out of the log's members, if those that stay can go on without it.
func (c *Controller) dismiss(ctx context.Context, name string) error {
	staying := slices.DeleteFunc(c.voters(), func(voter string) bool { return voter == name })
	self, present := c.options.Journal.Self.Name, 0
	// A new leader has yet to hear from the others.
	ctx, cancel := context.WithTimeout(ctx, peerPatience)
	defer cancel()
	err := c.Await(ctx, func(*state.State) bool {
		present = 0
		for _, voter := range staying {
			if voter == self || c.lead != nil && c.lead.hosts[voter].connected() {
				present++
			}
		}
		return len(staying) == 0 || 2*present > len(staying)
	})
	if err != nil || len(staying) == 0 {
		return fault.Hintf(fault.Disabled, "without %s, %d of %d controllers would be up, which is no majority; add one, or revoke one that is down, first", name, present, len(staying))
	}
	if name != self {
		return c.journal.Remove(name)
	}
	if err := c.journal.Abdicate(); err != nil {
		return err
	}
	return journal.ErrNotLeader // so that the caller asks the next leader
}
