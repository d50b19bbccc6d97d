package pilot

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/home"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/daemon"
	"github.com/sluice-hpc/sluice/internal/host/hardware"
	"github.com/sluice-hpc/sluice/internal/net/mesh"
	"github.com/sluice-hpc/sluice/internal/slurm/outer"
)

// Node is one node of a pilot. Its orders are its argument or, if it has none, the first line of its standard input.
var Node = &cli.Command{Name: "pilot-node", Run: runNode}

// orders is what a pilot tells each of its nodes.
type orders struct {
	Rendezvous mesh.Rendezvous
	// Contact is nil if it is to be read from the rendezvous.
	Contact *mesh.Contact `json:",omitempty"`
	// ID is empty for a machine that is a pilot by itself.
	ID          string
	Until, Idle int64
	Features    []string
	// FromSlurm says that the node's variables have its share, and otherwise Share has it.
	FromSlurm bool
	Share     outer.Share
}

func runNode(ctx context.Context, c *cli.Call) error {
	var o orders
	if len(c.Args) > 0 {
		if err := json.Unmarshal([]byte(c.Args[0]), &o); err != nil {
			return err
		}
		return serve(ctx, o)
	}
	if err := json.NewDecoder(os.Stdin).Decode(&o); err != nil {
		return err
	}
	// Once the connection has gone, a write to it must not end this process before its jobs.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		end(errors.New("`sluice pilot` has ended"))
	}()
	return serve(ctx, o)
}

// serve makes this machine a node.
func serve(ctx context.Context, o orders) error {
	if o.FromSlurm {
		if cmp.Or(os.Getenv("SLURM_LOCALID"), "0") != "0" {
			return nil // another task has this node
		}
		o.Share = outer.SlurmShare()
	}
	contact, err := o.contact()
	if err != nil {
		return err
	}
	spec, err := o.declare()
	if err != nil {
		return err
	}
	pilot := &api.Pilot{Id: cmp.Or(o.ID, spec.Name+"-"+strings.ToLower(rand.Text()[:4])), Until: o.Until, IdleLimit: o.Idle}
	// The keeper inherits these. It must stay in this job or login, and offer no GPU that the job was not given.
	os.Setenv(home.OuterJob, pilot.Id)
	if o.Share.NoGPUs {
		os.Setenv("CUDA_VISIBLE_DEVICES", "")
		os.Setenv("ROCR_VISIBLE_DEVICES", "")
	}
	say := func(format string, args ...any) {
		fmt.Fprintf(os.Stderr, "sluice: %s, of pilot %s, %s\n", spec.Name, pilot.Id, fmt.Sprintf(format, args...))
	}
	why, err := daemon.Pilot(ctx, daemon.PilotOptions{
		Contact: contact, Rendezvous: o.Rendezvous, Node: &api.Dynamic{Declared: spec, Pilot: pilot},
		Joined: func() {
			o.Rendezvous.SetTrouble("")
			say(outer.Joined)
		},
	})
	if err != nil {
		o.Rendezvous.SetTrouble(fmt.Sprintf("%s, of pilot %s, could not join: %s", spec.Name, pilot.Id, mesh.ErrorText(err)))
		return err
	}
	say("has left: %v", why)
	return nil
}

// declare describes the node, as far as that differs from the machine that its keeper will find.
func (o orders) declare() (*api.NodeSpec, error) {
	host, err := daemon.HostName()
	if err != nil {
		return nil, err
	}
	machine, err := hardware.Local()
	if err != nil {
		return nil, err
	}
	spec := &api.NodeSpec{Name: cmp.Or(o.Share.Node, host), Hostname: host, Features: o.Features,
		MemoryMib: int64(o.Share.MemoryMiB)}
	// Where the outer job is confined to its CPUs, they are those that this process can use.
	if cpus := o.Share.CPUs; cpus > 0 && cpus != len(machine.CpuIds) {
		spec.Layout = &api.Layout{Sockets: 1, CoresPerSocket: uint32(cpus), ThreadsPerCore: 1}
	}
	return spec, nil
}
