package daemon

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"connectrpc.com/connect"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/home"
	"github.com/sluice-hpc/sluice/internal/base/systemd"
	"github.com/sluice-hpc/sluice/internal/base/users"
	"github.com/sluice-hpc/sluice/internal/control/controller"
	"github.com/sluice-hpc/sluice/internal/control/disk"
	"github.com/sluice-hpc/sluice/internal/control/journal"
	"github.com/sluice-hpc/sluice/internal/control/pilots"
	"github.com/sluice-hpc/sluice/internal/control/replica"
	"github.com/sluice-hpc/sluice/internal/host/agent"
	"github.com/sluice-hpc/sluice/internal/host/hardware"
	"github.com/sluice-hpc/sluice/internal/net/mesh"
	"github.com/sluice-hpc/sluice/internal/net/rpc"
	"github.com/sluice-hpc/sluice/internal/slurm/conf"
)

// local is the one daemon of a personal or emulated cluster.
type local struct {
	*daemon
	settings home.Settings
	// replacing is held while the keeper is being replaced.
	replacing sync.Mutex
	// supervisor is set for a queue of pilots.
	supervisor *pilots.Supervisor
}

// Local runs a personal or emulated cluster until it is stopped, and calls ready
// once its nodes are. With no shape, it runs as it was last configured.
func Local(ctx context.Context, h home.Home, shape *home.Shape, ready func(notes []string)) (err error) {
	d, err := newDaemon(ctx, h)
	if err != nil {
		return err
	}
	defer func() { err = d.close(err) }()
	if err := d.lock(); errors.Is(err, errRunning) && shape == nil {
		ready(nil)
		return nil
	} else if err != nil {
		return err
	}
	l := &local{daemon: d}
	notes, err := l.start(shape)
	if err != nil {
		return err
	}
	if l.settings.Pilots {
		return l.servePilots(func() { ready(notes) })
	}
	notes = append(notes, l.announce()...)
	// The keeper's service starts after ours has, and callers wait in the socket's queue meanwhile.
	systemd.Ready()
	starting, fail := context.WithCancelCause(d.ctx)
	defer fail(nil)
	d.keeper.Failed = fail
	defer d.link(func(ctx context.Context, link agent.Link) error {
		err := d.controller.Candidate.ServeHost(ctx, d.host, link)
		if disk.IsFull(err) {
			fail(err)
		}
		return err
	})()
	switch err := d.controller.Candidate.Ready(starting, d.host); {
	case disk.IsFull(err):
		// Queries can be answered meanwhile, and the keeper links once there is room.
		notes = append(notes, err.Error())
	case err != nil:
		return err
	}
	d.quiesce = d.controller.Candidate.Quiesce
	server := d.serve(d.controller.Server.Handler())
	ready(notes)
	if err := d.watch(l.restoreSockets); err != nil {
		return err
	}
	drain(server)
	return nil
}

// start does all that may refuse a new shape before it records that shape.
func (l *local) start(shape *home.Shape) (notes []string, err error) {
	stored, err := l.readSettings()
	if err != nil {
		return nil, err
	}
	if shape != nil {
		l.settings.Shape = *shape
	}
	if shape != nil || !stored { // a restart may be the doing of a job, which has variables of its own
		l.settings.GPUSelection = home.GPUSelection()
	}
	// Only `sluice up` reads the file again, so a crash does not put a half-edited one in force.
	var config *api.Config
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // without it, only `sluice up` sees new hardware
	mayHaveNewHardware := l.settings.Config == "" && l.settings.BootID != string(boot)
	if shape != nil || !stored || mayHaveNewHardware {
		// A mistake in the overrides must not keep a server down after a reboot.
		if config, notes, err = l.load(); err != nil && (shape != nil || !stored) {
			return nil, err
		} else if err != nil {
			notes = []string{"the configuration stays as it was: " + err.Error()}
		}
	}
	if err := l.listen(l.settings.MultiUser); err != nil {
		return nil, err
	}
	keeper := &agent.Keeper{Home: l.home, Cluster: filepath.Base(l.home.RunDir), Host: l.host, Log: l.log}
	if !stored {
		// Any keeper here served a folder that was since deleted.
		if err := keeper.Stop(); err != nil {
			return nil, err
		}
	}
	if !l.settings.Pilots {
		l.keeper = keeper
	}
	if err := l.open(false); err != nil {
		return nil, err
	}
	if err := l.servePorts(l.settings.API, l.settings.Metrics, shape != nil); err != nil {
		return nil, err
	}
	if config != nil {
		l.settings.BootID = string(boot)
		if err := l.controller.Candidate.Configure(l.ctx, config); err != nil {
			return nil, err
		}
		if err := l.home.Save(l.settings); err != nil {
			return nil, err
		}
	}
	return notes, l.home.SetDown(false)
}

func (l *local) readSettings() (stored bool, err error) {
	settings, err := l.home.Settings()
	if settings == nil {
		return false, err
	}
	l.settings = *settings
	if settings.Site {
		return false, fmt.Errorf("%s belongs to a site; start it with `sluice controller` or `sluice agent`", l.home.Dir)
	}
	// A new log beside the old history would give out job ids again.
	if dir := journalOptions(l.home, l.log).Dir; !journal.Exists(dir) {
		return false, fmt.Errorf("the queue's log in %s is missing; put it back, or delete the whole of %s to start afresh",
			dir, l.home.Dir)
	}
	return true, nil
}

// open returns once the controller has replayed its log.
func (l *local) open(paused bool) error {
	options := controller.Options{Replica: replica.Options{Journal: journalOptions(l.home, l.log)}, Paused: paused,
		Reload: l.load}
	if l.settings.Pilots {
		options.LastReports = mesh.RendezvousOf(l.home).LastReports
	}
	if err := l.openController(options); err != nil {
		return err
	}
	_, err := l.controller.Candidate.Leading(l.ctx)
	return err
}

// load makes the configuration from the file, or else from the machine.
func (l *local) load() (config *api.Config, notes []string, err error) {
	switch {
	case l.settings.Pilots:
		config, notes, err = l.loadForPilots()
	case l.settings.Config == "":
		config, notes, err = l.detect(l.home.Path(home.Overrides))
	default:
		config, notes, err = l.loadFile()
	}
	if err != nil {
		return nil, nil, err
	}
	if config.Mode == api.Mode_PERSONAL {
		for _, node := range config.Nodes {
			node.GpuSelection = l.settings.GPUSelection
		}
	}
	owner, _ := users.ByID(l.home.Owner)
	config.OwnerUid, config.OwnerName, config.MultiUser = l.home.Owner, owner.Name, l.settings.MultiUser
	return config, notes, nil
}

// detect makes the configuration from the machine, and from a file of overrides and those beside it, if any exists.
func (l *local) detect(overrides string) (*api.Config, []string, error) {
	machine, err := hardware.Local()
	if err != nil {
		return nil, nil, err
	}
	machine.Gpus, machine.GpuSelection = hardware.NewSurveyor(machine).Survey().GPUs(), l.settings.GPUSelection
	config := conf.Personal(machine, l.host)
	if l.settings.MultiUser {
		conf.Share(config)
	}
	exists := func(name string) bool {
		_, err := os.Lstat(filepath.Join(filepath.Dir(overrides), name))
		return !errors.Is(err, os.ErrNotExist)
	}
	if !exists(filepath.Base(overrides)) && !exists("gres.conf") && !exists("cgroup.conf") {
		return config, nil, nil
	}
	config, warnings, err := conf.Override(config, machine, overrides)
	return config, conf.Notes(warnings), err
}

func (l *local) loadFile() (*api.Config, []string, error) {
	if l.settings.Emulate {
		config, warnings, err := conf.LoadEmulated(l.settings.Config)
		return config, conf.Notes(warnings), err
	}
	config, warnings, err := conf.Load(l.settings.Config)
	if err != nil {
		return nil, nil, err
	}
	if len(config.Nodes) == 0 || len(config.Partitions) == 0 {
		return l.detect(l.settings.Config) // by itself, the file could run no job
	}
	if _, err := os.Lstat(l.home.Path(home.Overrides)); err == nil {
		warnings = append(warnings, conf.Warning{
			Position: conf.Position{File: l.home.Path(home.Overrides)}, Message: "not read, because of --config",
		})
	}
	config.Mode = api.Mode_PERSONAL
	for _, node := range config.Nodes {
		if len(config.Nodes) > 1 || !slices.Contains([]string{l.host, "localhost"}, node.Hostname) {
			return nil, nil, fault.Hintf(fault.Kind(l.settings.Config+" has nodes other than this host, "+l.host),
				"add --emulate to host them all here, or see `sluice init` for a cluster of several hosts")
		}
	}
	machine, err := hardware.Local()
	if err != nil {
		return nil, nil, err
	}
	conf.Detect(config, machine)
	return config, conf.Notes(warnings), nil
}

// Once answers one connection from the state of a cluster that is down. It starts no job and no keeper.
func Once(ctx context.Context, h home.Home, conn net.Conn) (err error) {
	d, err := newDaemon(ctx, h)
	if err != nil {
		return err
	}
	defer func() { err = d.close(err) }()
	if err := d.lock(); err != nil {
		return err
	}
	l := &local{daemon: d}
	if _, err = l.readSettings(); err == nil {
		err = l.open(true)
	}
	var cluster http.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		rpc.Refuse(w, r, connect.CodeFailedPrecondition, err)
	})
	if err == nil {
		cluster = d.controller.Server.Handler()
	}
	d.agent(cluster).ServeOne(d.ctx, conn)
	return err
}
