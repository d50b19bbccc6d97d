package cluster

import (
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/home"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/net/mesh"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
	"github.com/sluice-hpc/sluice/internal/slurm/outer"
)

// queueFlags are the options of `sluice up` that go with --pilots. One that is not given stays as it was.
type queueFlags struct {
	changes []func(*home.Queue)
	force   bool
}

func (f queueFlags) over(stored home.Queue) home.Queue {
	for _, change := range f.changes {
		change(&stored)
	}
	return stored
}

func (f *upFlags) changeQueue(change func(*home.Queue)) {
	f.queue.changes = append(f.queue.changes, change)
}

// maxPilots is far more than an outer cluster lets one user queue.
const maxPilots = 10_000

var queueOptions = []cli.Option[upFlags]{
	{Spec: getopt.Spec{Long: "pilots", Help: "run nothing here, and take jobs for the nodes that `sluice pilot` brings"},
		Set: func(f *upFlags, _ string) error { f.Pilots = true; return nil }},
	{Spec: getopt.Spec{
		Long: "max-pilots", Value: "COUNT", Help: "submit up to so many pilots at a time while jobs wait; 0 is none",
	},
		Set: func(f *upFlags, text string) error {
			count, err := strconv.Atoi(text)
			if err != nil || count < 0 || count > maxPilots {
				return fmt.Errorf("--max-pilots takes a number from 0 to %d, not %q", maxPilots, text)
			}
			f.changeQueue(func(q *home.Queue) { q.MaxPilots = count })
			return nil
		}},
	{Spec: getopt.Spec{
		Long: "pilot-options", Value: "OPTIONS", Help: "the outer sbatch's options for each, such as '-N2 -t 4:00:00'",
	},
		Set: func(f *upFlags, text string) error {
			if strings.ContainsAny(text, "\r\n") || !strings.HasPrefix(strings.TrimSpace(text)+"-", "-") {
				return fmt.Errorf("--pilot-options takes options of sbatch on one line, not %q", text)
			}
			f.changeQueue(func(q *home.Queue) { q.Options = text })
			return nil
		}},
	{Spec: getopt.Spec{Long: "pilot-idle", Value: "DURATION", Help: "how long each may have no job (default 1m)"},
		Set: func(f *upFlags, text string) error {
			f.changeQueue(func(q *home.Queue) { q.Idle = text })
			_, err := node.ParseIdleLimit(text)
			return err
		}},
	{Spec: getopt.Spec{Long: "address", Value: "[HOST][:PORT]", Help: "where pilots call, if not any address and any free port"},
		Set: func(f *upFlags, text string) error {
			host, port, err := net.SplitHostPort(text)
			if err != nil {
				host, port = text, ""
			}
			if _, err := strconv.ParseUint(port, 10, 16); err != nil && port != "" || strings.ContainsAny(host, " /@") {
				return fmt.Errorf("%q is not an address such as login1, 10.0.0.1:7000 or :7000", text)
			}
			f.changeQueue(func(q *home.Queue) { q.Address = net.JoinHostPort(host, port) })
			return nil
		}},
	{Spec: getopt.Spec{Long: "force", Help: "move the queue here though it was not stopped, as its host has gone"},
		Set: func(f *upFlags, _ string) error { f.queue.force = true; return nil }},
}

// findQueue returns the folder for --pilots, given the one that commands find now. They must find the same afterwards.
func findQueue(found home.Home) (home.Home, error) {
	h, err := home.FindQueue()
	if err == nil && h.Dir != found.Dir && (found.HoldsCluster() || !found.Mine()) {
		return h, fault.Hintf(fault.Kind("on this host, commands go to the cluster in "+found.Dir),
			"set %s to another folder for the queue, such as %s", home.Variable, h.Dir)
	}
	return h, err
}

// moveQueue makes a queue this host's. Two hosts must never serve it at once, and a lock does not reach across every shared
// file system, so it must also have been stopped, or the user must vouch for that.
func moveQueue(c *cli.Call, h home.Home, settings *home.Settings, force bool) (*home.Settings, error) {
	running := fault.Kind("the queue may still run on " + settings.Host)
	if !h.IsDown() && !force {
		return nil, fault.Hintf(running,
			"run `sluice down` there, which lets running jobs go on; if that host has gone, add --force")
	}
	lock, err := h.LockState()
	if errors.Is(err, home.ErrLocked) {
		return nil, fault.Hintf(running, "a process there holds the lock on %s; run `sluice down` there", h.Dir)
	} else if err != nil {
		return nil, err
	}
	defer lock.Close()
	c.Notef("the queue moves here from %s", settings.Host)
	if _, port, _ := net.SplitHostPort(settings.Queue.Address); settings.Queue.Address != "" {
		settings.Queue.Address = net.JoinHostPort("", port)
	}
	return settings, h.Save(*settings)
}

// prepareQueue refuses what does not go with pilots, and leaves the queue the means to call the outer Slurm.
func prepareQueue(h home.Home, stored *home.Settings, shape home.Shape, flags upFlags) error {
	switch {
	case stored != nil && stored.Pilots != shape.Pilots:
		return fault.Hintf(fault.Kind(h.Dir+" holds a cluster of another kind"),
			"a queue for pilots needs a folder of its own; set %s to another", home.Variable)
	case !shape.Pilots && (len(flags.queue.changes) > 0 || flags.queue.force):
		return errors.New("--max-pilots, --pilot-options, --pilot-idle, --address and --force go with --pilots")
	case !shape.Pilots:
		return nil
	case shape.Config != "" || shape.Emulate || shape.MultiUser || flags.detect:
		return fmt.Errorf("a queue for pilots is one user's, and has no nodes of its own; its settings go in %s",
			h.Path(home.Overrides))
	case shape.Queue.MaxPilots == 0 && flags.queue.over(home.Queue{}).Options != "":
		return errors.New("--pilot-options needs --max-pilots, the most that may be submitted at a time")
	}
	slurm := outer.Here()
	if _, err := slurm.Find("sbatch"); err != nil && shape.Queue.MaxPilots > 0 {
		return fmt.Errorf("--max-pilots needs the outer Slurm's commands: %w", err)
	}
	return mesh.RendezvousOf(h).Write(outer.File, slurm)
}
