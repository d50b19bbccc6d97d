package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/api/apiconnect"
	"github.com/sluice-hpc/sluice/internal/base/home"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/net/mesh"
	"github.com/sluice-hpc/sluice/internal/net/rpc"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// slowDisk runs a controller with 5 ms added to each of its syncs.
var slowDisk = []string{
	"strace", "-f", "-qq", "-o/dev/null", "--seccomp-bpf", "--trace=fsync,fdatasync",
	"--inject=fsync,fdatasync:delay_exit=5ms",
}

const patience = 10 * time.Minute

// hostTimeout is the site's SlurmdTimeout.
const hostTimeout = 30 * time.Second

var silent = slog.New(slog.DiscardHandler)

// benchSite is a site on loopback. Its controllers are real processes. Its agents run in this
// one, with the real agent's TLS and search for the leader, and a stand-in for the keeper.
type benchSite struct {
	*system
	ctx     context.Context
	address string
	wrapper []string
	// controllers holds each process by the name of its state folder.
	controllers map[string]*exec.Cmd
	keepers     []*standIn
}

func (s *stage) found(controllers, agents int, wrapper []string) *benchSite {
	b := &benchSite{
		system:  s.add(emulated(agents) + fmt.Sprintf("SlurmdTimeout=%.0f\nReturnToService=0\n", hostTimeout.Seconds())),
		wrapper: wrapper, controllers: map[string]*exec.Cmd{},
	}
	ctx, cancel := context.WithCancel(context.Background())
	b.ctx, b.address = ctx, b.freeAddress()
	b.down = func() (err error) {
		if cancel(); b.err != nil {
			log, _ := os.ReadFile(b.path("controllers.log")) // there may be none
			err = fmt.Errorf("the controllers' log ends:\n%s", log[max(0, len(log)-4000):])
		}
		for name := range b.controllers {
			b.stop(name)
			err = errors.Join(err, os.RemoveAll(b.home(name).RunDir))
		}
		return err
	}
	b.output("sluice", "init", "--config", b.path("slurm.conf"), "--address", b.address)
	b.run("home")
	b.await("the first controller", func() bool { return b.command("sluice", "hosts").Run() == nil })
	for i := 1; i < controllers; i++ {
		b.check(os.WriteFile(b.path("token"), []byte(b.output("sluice", "token", "--roles", "controller")), 0o600))
		name := fmt.Sprint("controller", i)
		b.run(name, "--join", b.address, "--token-file", b.path("token"), "--address", b.freeAddress())
		b.await(name+"'s vote", func() bool {
			return slices.ContainsFunc(b.status().GetMembers(), func(m *api.MemberStatus) bool {
				return m.Member.Name == name && m.Votes
			})
		})
	}
	token := b.output("sluice", "token", "--roles", "compute")
	b.keepers = make([]*standIn, agents)
	b.inParallel(16, agents, func(i int) (err error) {
		b.keepers[i], err = b.attach(fmt.Sprintf("n%05d", i+1), token)
		return err
	})
	b.awaitLinks(time.Time{})
	return b
}

func (s *system) freeAddress() string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if s.check(err); err != nil {
		return ""
	}
	defer listener.Close()
	return listener.Addr().String()
}

func (b *benchSite) run(name string, args ...string) {
	if b.err != nil {
		return
	}
	line := slices.Concat(b.wrapper, []string{filepath.Join(b.bin, "sluice"), "controller", "--api", "off"}, args)
	if name != "home" {
		// A host joins under its host name, and must keep that.
		line = append([]string{"unshare", "--uts", "sh", "-c", `hostname "$0" && exec "$@"`, name}, line...)
	}
	cmd := exec.Command(line[0], line[1:]...)
	cmd.Env = append(os.Environ(), home.Variable+"="+b.path(name))
	log, err := os.OpenFile(b.path("controllers.log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	b.check(err)
	defer log.Close()
	cmd.Stderr = log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	if b.check(cmd.Start()); b.err == nil {
		b.controllers[name] = cmd
	}
}

// stop kills a controller, and its wrapper with it.
func (b *benchSite) stop(name string) {
	if cmd := b.controllers[name]; cmd != nil {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // it may have ended by itself
		_ = cmd.Wait()
		delete(b.controllers, name)
	}
}

// attach joins an agent, and keeps it linked.
func (b *benchSite) attach(name, token string) (*standIn, error) {
	h, err := home.At(b.path(name))
	if err != nil {
		return nil, err
	}
	key, err := mesh.Key(h)
	if err != nil {
		return nil, err
	}
	self := &api.Member{Name: name, Address: "127.0.0.1:0", Key: key} // nothing calls an agent that runs no step
	credentials, err := mesh.Join(b.ctx, []string{b.address}, &hostpb.JoinRequest{Token: token, Member: self}, silent)
	if err != nil {
		return nil, err
	}
	if err := mesh.Store(h, credentials); err != nil {
		return nil, err
	}
	id, err := mesh.Load(h)
	if err != nil {
		return nil, err
	}
	keeper, controllers := newStandIn(), mesh.Follow(b.ctx, id, nil, silent)
	go rpc.Relink(b.ctx, silent, func() error {
		ctx, cancel := context.WithCancel(b.ctx)
		defer cancel()
		return controllers.RelayLink(ctx, keeper.link(ctx), nil)
	})
	return keeper, nil
}

func (b *benchSite) status() *api.SiteStatus {
	site := apiconnect.NewSiteClient(b.client().HTTP(), client.URL, b.client().Options())
	status, err := site.GetSite(b.ctx, &api.GetSiteRequest{})
	b.check(err)
	return status
}

// awaitLinks returns once the leader has answered a hello of each agent since a time.
func (b *benchSite) awaitLinks(since time.Time) {
	b.await("the agents", func() bool {
		return !slices.ContainsFunc(b.keepers, func(k *standIn) bool { return !k.answeredAt().After(since) })
	})
}

func (s *system) await(what string, done func() bool) {
	for deadline := time.Now().Add(patience); s.err == nil && !done(); time.Sleep(25 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.check(fmt.Errorf("gave up waiting for %s", what))
		}
	}
}

// inParallel shares out the numbers below count among so many workers.
func (s *system) inParallel(workers, count int, work func(int) error) {
	if s.err != nil {
		return
	}
	var group sync.WaitGroup
	failures := make([]error, workers)
	for w := range workers {
		group.Go(func() {
			for i := w; i < count && failures[w] == nil; i += workers {
				failures[w] = work(i)
			}
		})
	}
	group.Wait()
	for _, err := range failures {
		s.check(err)
	}
}

// reconnection kills controllers under agents that each have a job.
func reconnection(s *stage, controllers, agents int) {
	began := time.Now()
	b := s.found(controllers, agents, nil)
	timed := func(name string) { b.say(name, "%s", seconds.format(time.Since(began).Seconds())) }
	timed(fmt.Sprintf("%d agents join %d controllers", agents, controllers))

	began = time.Now()
	b.submit("--wait", "-N1000", "--wrap", "true")
	timed("a job on 1,000 of them starts and ends")

	b.occupy()
	names := slices.Collect(maps.Keys(b.controllers))
	if controllers > 1 {
		leader := b.status().GetLeader()
		if b.controllers[leader] == nil {
			leader = "home" // the founder has this machine's name
		}
		began = time.Now()
		b.stop(leader)
		b.awaitLinks(began)
		timed("from SIGKILL of the leader until all are linked")
	}
	for _, name := range names {
		b.stop(name)
	}
	began = time.Now()
	for _, name := range names {
		b.run(name)
	}
	b.awaitLinks(began)
	timed("from SIGKILL of all until all are linked")
	b.sayHarm()
}

// occupy gives each agent a job that lasts.
func (b *benchSite) occupy() {
	b.submit("-J", lasting, "-a", fmt.Sprint("1-", len(b.keepers)), "--exclusive", "--wrap", "true")
	b.await("the jobs", func() bool { return b.count("-t", "R") == len(b.keepers) })
}

// sayHarm says what has become of the nodes, and of the jobs from occupy.
func (b *benchSite) sayHarm() {
	down := strings.Fields(b.output("sinfo", "-hN", "-t", "down,drain,no_respond", "-o", "%N"))
	b.say("nodes marked down, and jobs lost", "%d, %d", len(down), len(b.keepers)-b.count("-t", "R"))
	var most float64
	for _, cmd := range b.controllers {
		most = max(most, b.kilobytes(cmd.Process.Pid, "status", "VmHWM"))
	}
	b.say("the leader's peak memory", "%s", size.format(most))
}

// starvation kills the controller of agents that each have a job, and starts it again with a percentage of one core.
func starvation(s *stage, agents, percent int) {
	// Each agent takes a descriptor here and in the controller.
	var files syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files) == nil {
		agents = int(min(uint64(agents), files.Max-200))
	}
	b := s.found(1, agents, nil)
	b.occupy()
	limit, err := newCPUCgroup(percent)
	if b.check(err); err != nil {
		return
	}
	down := b.down
	b.down = func() error { return errors.Join(down(), limit.remove()) }
	b.stop("home")
	began := time.Now()
	b.wrapper = limit.wrapper()
	b.run("home")
	b.awaitLinks(began)
	linked := time.Now()
	b.say(fmt.Sprintf("until %d are linked, on %d%% of a core", agents, percent), "%s",
		seconds.format(linked.Sub(began).Seconds()))
	time.Sleep(2 * hostTimeout)
	relinked := slices.DeleteFunc(slices.Clone(b.keepers), func(k *standIn) bool { return k.answeredAt().Before(linked) })
	b.say("links dropped in the next minute", "%d", len(relinked))
	b.say("one sbatch", "%s", seconds.format(b.time("sbatch", "-H", "--wrap", "true")))
	b.sayHarm()
}

// throughput times jobs from submission to history, on 200 hosts whose jobs end as they start.
func throughput(s *stage, controllers int, wrapper []string) {
	b := s.found(controllers, 200, wrapper)
	service, total := b.client().Sluice(), 0
	for _, load := range []struct{ jobs, perCall, callers int }{{100_000, jobsPerCall, 4}, {5000, 1, 100}} {
		request := &api.SubmitRequest{}
		for range load.perCall {
			request.Jobs = append(request.Jobs, &api.JobSpec{Script: []byte("#!/bin/sh\n"), Program: &api.Program{WorkDir: "/"}})
		}
		began := time.Now()
		b.inParallel(load.callers, load.jobs/load.perCall, func(int) error {
			_, err := service.Submit(b.ctx, request)
			return err
		})
		total += load.jobs
		b.await("the jobs' ends", func() bool {
			live, err := service.GetJobCounts(b.ctx, &api.GetJobCountsRequest{})
			b.check(err)
			return len(live.GetCounts()) == 0
		})
		b.output("sacct", "-j", "1") // history writes all that it has been given before it answers
		b.say(fmt.Sprintf("%d jobs a call, from %d callers", load.perCall, load.callers), "%.0f jobs a second",
			float64(load.jobs)/time.Since(began).Seconds())
	}
	kept := len(strings.Fields(b.output("sacct", "-nX", "-s", "CD", "-S", "now-1day", "-E", "now", "-o", "JobIDRaw")))
	if kept != total {
		b.check(fmt.Errorf("history has %d completed jobs of %d", kept, total))
	}
}
