package keeper

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"slices"
	"time"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/pidfd"
	"github.com/sluice-hpc/sluice/internal/base/users"
	"github.com/sluice-hpc/sluice/internal/host/cgroup"
	"github.com/sluice-hpc/sluice/internal/host/proc"
	"github.com/sluice-hpc/sluice/internal/net/wire"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// A login to the host's sshd is adopted in two parts. From PAM, root has the connection's sshd moved into the job's cgroup,
// before it runs anything of the user's, such as a .bashrc. That holds all that it starts to the job's CPUs, memory, GPUs and
// end. Mounts and variables cannot be given to a running process, so sshd's ForceCommand then runs the user's command as a
// session, like `sluice ssh`.

// hangUpTime is how long a connection outlives its job's halt, so that its sessions can tell the user why they end.
const hangUpTime = time.Second

// connection is one sshd, with all that it has started, in a job.
type connection struct {
	r     *run
	node  string
	sshd  int
	group *cgroup.Group
	// leave gives the connection's place up, once it has one in another job.
	leave context.CancelFunc
}

func (c *connection) place() *hostpb.Adopted { return &hostpb.Adopted{JobId: c.r.id.job, Node: c.node} }

func (k *Keeper) serveAdoption(conn *wire.Conn, who caller, asked *hostpb.Adoption) {
	var place *hostpb.Adopted
	var err error
	switch {
	case who.relayed || who.uid != 0 && who.uid != asked.Uid:
		err = fault.Hintf(fault.AccessDenied, "only root on %s may have a login adopted", k.Host)
	case who.uid == 0:
		place, err = k.admitLogin(who, asked)
	default:
		place, err = k.placeSession(who, asked)
	}
	if err != nil {
		refuseCall(conn, err)
		return
	}
	conn.Limit = maxIgnored
	link := wire.NewLink(conn, nil)
	link.Send(&hostpb.StepEvent{Event: &hostpb.StepEvent_Adopted{Adopted: place}})
	finish(link)
}

// runsOf returns a user's runs, the newest first, and a channel that is closed when another run arrives.
func (k *Keeper) runsOf(uid uint32) (runs []*run, arrival <-chan struct{}) {
	k.mu.Lock()
	runs, arrival = slices.Collect(maps.Values(k.latest)), k.arrival
	k.mu.Unlock()
	runs = slices.DeleteFunc(runs, func(r *run) bool { return r.owner.GetUid() != uid })
	starts := make(map[*run]int64, len(runs))
	for _, r := range runs {
		r.mu.Lock()
		starts[r] = r.job.GetStartTime()
		r.mu.Unlock()
	}
	slices.SortFunc(runs, func(a, b *run) int {
		return cmp.Or(cmp.Compare(starts[b], starts[a]), cmp.Compare(b.id.job, a.id.job))
	})
	return runs, arrival
}

// admitLogin finds the user's newest job that can take a login, and moves any sshd that is named there. A script may ssh to a
// node of its job before that node's order has come, so it waits a little before it refuses.
func (k *Keeper) admitLogin(who caller, asked *hostpb.Adoption) (*hostpb.Adopted, error) {
	for timeout := time.After(shortRunWait); ; {
		runs, arrival := k.runsOf(asked.Uid)
		var refusal error
		for _, r := range runs {
			place, err := r.adopt(int(asked.Pid), nil)
			if err == nil {
				return place, nil
			}
			refusal = cmp.Or(refusal, err)
		}
		if place := k.askPredecessor(who, asked); place != nil {
			return place, nil
		}
		select {
		case <-arrival:
		case <-timeout:
			user, _ := users.ByID(asked.Uid)
			return nil, cmp.Or[error](refusal, fault.Hintf(fault.AccessDenied, "%s has no job on %s", user.Name, k.Host))
		}
	}
}

// placeSession tells a user which job their connection is in. sshd learns of the job that ssh was run from only after PAM's
// turn, so the connection may now move there. A user can move nothing but what root has put in a job of theirs.
func (k *Keeper) placeSession(who caller, asked *hostpb.Adoption) (*hostpb.Adopted, error) {
	runs, _ := k.runsOf(asked.Uid)
	for _, r := range runs {
		r.mu.Lock()
		connections := slices.Clone(r.connections)
		r.mu.Unlock()
		for _, c := range connections {
			pids := c.group.Pids()
			if !slices.Contains(pids, int(asked.Pid)) {
				continue
			}
			i := slices.IndexFunc(runs, func(other *run) bool { return other != r && other.id.job == asked.JobId })
			if i < 0 {
				return c.place(), nil
			}
			if _, err := runs[i].adopt(0, nil); err != nil {
				return nil, err
			}
			defer c.leave() // a move that fails halfway leaves the connection in neither job
			return runs[i].adopt(c.sshd, pids)
		}
	}
	if place := k.askPredecessor(who, asked); place != nil {
		return place, nil
	}
	return nil, fault.Hintf(fault.AccessDenied,
		"this connection is in no job of yours: the job has ended, or PAM has not adopted it")
}

// askPredecessor returns nil unless the keeper from before an upgrade has a place.
func (k *Keeper) askPredecessor(who caller, asked *hostpb.Adoption) *hostpb.Adopted {
	k.mu.Lock()
	inherited := len(k.inheritance.jobs) > 0
	k.mu.Unlock()
	if !inherited {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	place, _ := wire.Adopt(ctx, func() (net.Conn, error) { // our own refusal says as much as its would
		raw, err := k.Predecessor.Dial()
		if err == nil {
			_ = wire.New(raw).Send(relayedCall(who)) // the call after it fails too
		}
		return raw, err
	}, asked)
	return place
}

// adopt moves an sshd, and any other processes of its connection, into the job. With 0 it only says whether it would.
func (r *run) adopt(sshd int, others []int) (*hostpb.Adopted, error) {
	<-r.ready
	r.mu.Lock()
	j, shares := r.job, r.remainingShares()
	var err error
	switch {
	case r.end != nil || r.refused.Load() || len(shares) == 0:
		err = fault.Hintf(fault.AccessDenied, "job %d has ended on %s", r.id.job, r.k.Host)
	case r.clock.paused:
		err = fault.Hintf(fault.AccessDenied, "job %d is suspended", r.id.job)
	default:
		r.work.Add(1)
		defer r.work.Done()
	}
	r.mu.Unlock()
	if err != nil {
		return nil, err
	}
	c := &connection{r: r, node: shares[0].Node, sshd: sshd}
	if sshd == 0 {
		return c.place(), nil
	}
	outer, err := r.jobCgroup(r.k.config.Load(), j, shares[0])
	if err == nil {
		err = c.enter(outer, others)
	}
	if err != nil {
		return nil, fault.Hintf(fault.AccessDenied, "job %d cannot take the connection: %v", r.id.job, err)
	}
	return c.place(), nil
}

// enter gives the connection a cgroup in the job's, until its sshd or the job ends. The caller is counted in r.work.
func (c *connection) enter(outer *cgroup.Group, others []int) error {
	r := c.r
	process, err := pidfd.Open(c.sshd)
	if err != nil {
		return err
	}
	if c.group, err = outer.NewStep(fmt.Sprint("ssh", c.sshd), cgroup.Limits{}); err != nil {
		process.Close()
		return err
	}
	err = c.group.MoveIn(c.sshd)
	for _, pid := range others {
		_ = c.group.MoveIn(pid) // it may have ended; if not, it ends with the old place
	}
	for _, pid := range c.group.Pids() {
		_ = proc.NewCPUMask(c.group.CPUs()).BindThread(pid) // for a host with no cpuset controller; it may have ended
	}
	var held context.Context
	held, c.leave = context.WithCancel(context.Background())
	if err != nil {
		c.leave()
	}
	r.mu.Lock()
	r.connections = append(r.connections, c)
	r.mu.Unlock()
	r.refreeze()
	go func() {
		select {
		case <-r.halted:
			time.AfterFunc(hangUpTime, c.leave)
		case <-held.Done():
		}
	}()
	r.work.Go(func() {
		process.Wait(held)
		process.Close()
		c.leave()
		r.mu.Lock()
		r.connections = slices.DeleteFunc(r.connections, func(other *connection) bool { return other == c })
		r.mu.Unlock()
		_ = c.group.Kill(context.Background()) // only the context's end fails it
		c.group.Close()
	})
	return err
}
