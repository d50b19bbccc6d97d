// Package pilot is `sluice pilot`, which brings machines into a user's queue. It starts a copy of itself on each, by whatever
// means the machines were given: that is launch.go. Each copy is then one node: that is node.go.
package pilot

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/home"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/model/jobenv"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/net/mesh"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
)

// Command is `sluice pilot`.
var Command = &cli.Command{
	Name: "pilot", Summary: "Bring a job's nodes, or other machines, into your queue until they idle.",
	Details: "The queue is one that `sluice up --pilots` has started. In a job of Slurm or PBS, every node of the job joins, " +
		"with what the job has of it. Elsewhere this machine does.",
	Options: func() []getopt.Spec { return cli.Specs(options) }, Run: run,
}

type flags struct {
	queue    string
	hosts    []string
	features []string
	idle     time.Duration
	// limit is in seconds, and 0 if it was not given.
	limit int64
}

var options = []cli.Option[flags]{
	{Spec: getopt.Spec{Long: "queue", Value: "DIR", Help: "the queue's state folder, if it is not the usual one"},
		Set: func(f *flags, dir string) (err error) { f.queue, err = filepath.Abs(dir); return err }},
	{Spec: getopt.Spec{Long: "ssh", Value: "HOSTLIST", Help: "bring these machines, which have no workload manager"},
		Set: func(f *flags, list string) (err error) {
			if f.hosts, err = hostlist.Expand(list); err == nil && len(f.hosts) == 0 {
				return errors.New("--ssh names no machine")
			}
			return err
		}},
	{Spec: getopt.Spec{Long: "features", Value: "LIST", Help: "what the nodes offer to --constraint"},
		Set: func(f *flags, list string) (err error) { f.features, err = node.ParseFeatures(list); return err }},
	{Spec: getopt.Spec{Long: "idle", Value: "DURATION", Help: "leave after so long with no job (default 1m); 0 is never"},
		Set: func(f *flags, text string) (err error) { f.idle, err = node.ParseIdleLimit(text); return err }},
	{Spec: getopt.Spec{Long: "time", Short: 't', Value: "TIME", Help: "leave after so long, if the job does not end sooner"},
		Set: func(f *flags, text string) (err error) { f.limit, err = units.ParseLimit(text); return err }},
}

func run(ctx context.Context, c *cli.Call) error {
	f := flags{idle: time.Minute}
	if operands, err := cli.Parse(c, options, &f, getopt.Anywhere); err != nil {
		return err
	} else if len(operands) > 0 {
		return fmt.Errorf("unexpected argument %q", operands[0])
	}
	queue, err := f.findQueue()
	if err != nil {
		return err
	}
	o := orders{Rendezvous: mesh.RendezvousOf(queue), Features: f.features, Idle: int64(f.idle.Seconds())}
	if f.limit > 0 {
		o.Until = time.Now().Unix() + f.limit
	}
	// It fails here once, and not on every node.
	if _, err := o.contact(); err != nil {
		return err
	}
	return launch(ctx, o, f.hosts)
}

// findQueue passes over a SLUICE_HOME that is not a queue's. At a site of Sluice's, the outer job has that of its host.
func (f flags) findQueue() (home.Home, error) {
	if f.queue != "" {
		return home.At(f.queue)
	}
	h, err := home.FindQueue()
	if _, unreadable := mesh.RendezvousOf(h).Contact(); err == nil && unreadable != nil && os.Getenv(jobenv.Version) != "" {
		return home.DefaultQueue()
	}
	return h, err
}

// contact returns how to join the queue, if this program can.
func (o orders) contact() (contact mesh.Contact, err error) {
	if o.Contact != nil {
		contact = *o.Contact
	} else if contact, err = o.Rendezvous.Contact(); errors.Is(err, fs.ErrNotExist) {
		host, _ := os.Hostname()
		return contact, fault.Hintf(fault.Kind(fmt.Sprintf("%s sees no queue in %s", host, filepath.Dir(string(o.Rendezvous)))),
			"start one with `sluice up --pilots`; if you have, this machine does not share that folder, "+
				"so set %s to one that it does",
			home.Variable)
	} else if err != nil {
		return contact, err
	}
	if contact.Version != api.Version || len(contact.Addresses) == 0 {
		program, _ := os.Executable()
		err = fault.Hintf(fault.Kind(fmt.Sprintf("%s is Sluice %s, and the queue is %s", program, api.Version, contact.Version)),
			"run the same program for both; `sluice up` has the queue change to the one that you run it with")
		o.Rendezvous.SetTrouble("a pilot could not join: " + mesh.ErrorText(err))
	}
	return contact, err
}
