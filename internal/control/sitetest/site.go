// Package sitetest runs a site inside a test: several controllers and hosts in one process, over loopback, without root.
//
// The controllers, the log, the certificates and the links between hosts are the real ones. Only the keepers are stand-ins,
// which run nothing: a job lasts until the test finishes it.
//
//	site := sitetest.New(t, "NodeName=n1 CPUs=2\nPartitionName=main Nodes=ALL Default=YES")
//	site.AddController("c2")
//	n1 := site.AddCompute("n1")
//	id := site.As(uid).Submit(sitetest.Job())
//	n1.Keeper.AwaitRun(id)
//	site.Leader().Stop()
package sitetest

import (
	"bytes"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/control/backup"
	"github.com/sluice-hpc/sluice/internal/control/controller"
	"github.com/sluice-hpc/sluice/internal/net/auth"
	"github.com/sluice-hpc/sluice/internal/net/mesh"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
	"github.com/sluice-hpc/sluice/internal/slurm/conf"
)

// patience bounds every wait. It is far above what any takes, so that a busy machine fails no test.
const patience = 2 * time.Minute

// Site is a cluster that lasts as long as a test.
type Site struct {
	t   testing.TB
	log *slog.Logger
	// Controllers begins with c1, which founded the site.
	Controllers []*Host
	// desk is the login and admin host from which users call.
	desk *Host
}

// New founds a site from the text of a slurm.conf, and returns once its first controller leads.
func New(t testing.TB, slurmConf string) *Site {
	s := &Site{t: t, log: slog.New(slog.NewTextHandler(logOf(t), nil))}
	path := filepath.Join(t.TempDir(), "slurm.conf")
	s.must(os.WriteFile(path, []byte("ClusterName=test\n"+slurmConf+"\n"), 0o600))
	cfg, _, err := conf.Load(path)
	s.must(err)
	cfg.Mode = api.Mode_SITE
	authority, err := auth.NewAuthority(cfg.ClusterName, time.Hour)
	s.must(err)

	first := s.newHost("c1")
	first.found(func(c *controller.Controller, self *api.Member) {
		s.must(c.Candidate.Configure(t.Context(), cfg))
		s.must(c.Candidate.ChangeSite(t.Context(), &storepb.SiteChange{Authority: authority, Admit: self}))
	})
	s.Controllers = []*Host{first}
	s.desk = s.AddHost("desk", auth.Login|auth.Admin)
	return s
}

// AddController joins a controller, and returns once it votes.
func (s *Site) AddController(name string) *Host {
	h := s.AddHost(name, auth.Controller|auth.Admin)
	s.Await(name+" votes", h.controller.Members.Votes)
	s.Controllers = append(s.Controllers, h)
	return h
}

// AddCompute joins a host with a stand-in keeper. The configuration should have a node of that name.
func (s *Site) AddCompute(name string) *Host { return s.AddHost(name, auth.Compute) }

// AddHost joins a host with any roles, by a token as an administrator would, and starts it.
func (s *Site) AddHost(name string, roles auth.Roles) *Host {
	leader, h := s.Leader(), s.newHost(name)
	token, err := leader.As(0).Site.GetToken(s.t.Context(), &api.GetTokenRequest{Roles: uint32(roles), Life: 3600})
	s.must(err)
	request := &hostpb.JoinRequest{Token: token.Token, Controller: roles.Has(auth.Controller), Member: h.member(0)}
	credentials, err := mesh.Join(s.t.Context(), []string{leader.Address()}, request, s.log)
	s.must(err)
	s.must(mesh.Store(h.home, credentials))
	if roles.Has(auth.Compute) {
		h.Keeper = newKeeper(s)
	}
	h.Start()
	return h
}

// Leader waits for a running controller to lead, and returns it.
func (s *Site) Leader() (leader *Host) {
	s.Await("a controller leads", func() bool {
		for _, h := range s.Controllers {
			if h.controller != nil && h.controller.Trouble() == nil {
				leader = h
			}
		}
		return leader != nil
	})
	return leader
}

// Restore stops every controller, and founds the site again from a backup, on c1 with an empty folder.
func (s *Site) Restore(archive []byte) {
	for _, h := range s.Controllers {
		h.Stop()
	}
	s.Controllers = s.Controllers[:1]
	h := s.Controllers[0]
	s.must(os.RemoveAll(h.home.Dir))
	files, err := backup.Unpack(h.replicaOptions(), bytes.NewReader(archive))
	s.must(err)
	h.found(func(c *controller.Controller, self *api.Member) {
		l, err := c.Candidate.Leading(s.t.Context())
		s.must(err)
		s.must(backup.Restored(s.t.Context(), c.Replica, l, self, &api.ConfigSource{Host: h.Name, Files: files}))
	})
}

// As returns the API as a user has it on a login and admin host. The user need not exist.
func (s *Site) As(uid uint32) *Client { return s.desk.As(uid) }

// Await fails the test unless a condition comes to hold.
func (s *Site) Await(what string, holds func() bool) {
	s.t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.t.Fatalf("waited in vain until %s", what)
		}
	}
}

func (s *Site) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// testLog collects what the daemons log. They may still write as the test ends, which t.Log does not allow.
type testLog struct {
	mu   sync.Mutex
	text bytes.Buffer
}

// logOf returns a log that is shown if the test fails.
func logOf(t testing.TB) *testLog {
	l := &testLog{}
	t.Cleanup(func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if t.Failed() {
			t.Log("the daemons' log:\n" + l.text.String())
		}
	})
	return l
}

func (l *testLog) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}
