package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/home"
	"github.com/sluice-hpc/sluice/internal/control/backup"
	"github.com/sluice-hpc/sluice/internal/control/controller"
	"github.com/sluice-hpc/sluice/internal/control/journal"
	"github.com/sluice-hpc/sluice/internal/control/replica"
	"github.com/sluice-hpc/sluice/internal/net/auth"
	"github.com/sluice-hpc/sluice/internal/net/mesh"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
	"github.com/sluice-hpc/sluice/internal/slurm/conf"
)

// configFile is the name of a site's configuration in the state folder.
const configFile = "slurm.conf"

// companions are the files that are read from the folder of a slurm.conf.
var companions = []string{"gres.conf", "cgroup.conf", "topology.conf", "topology.yaml", "job_submit.lua"}

// starter is the slurm.conf that Init writes if it is given none.
const starter = `# The cluster's configuration. After a change, run: scontrol reconfigure
ClusterName=%s

# Small, short work goes first, and every job ages. For order of arrival, use priority/basic.
PriorityType=priority/adaptive

# A job that its partition could never run is refused at once.
EnforcePartLimits=ALL

# A node that fell silent goes back into service when it answers again.
ReturnToService=1

# A node's name is its host's. CPUs, memory and GPUs are detected unless given here.
NodeName=%s

PartitionName=main Nodes=ALL Default=YES
`

// Founding is what `sluice init` and `sluice restore` are given.
type Founding struct {
	// Address is where other hosts will call this one; its host name if empty.
	Address string
	// Roles are the host's beyond those of a controller.
	Roles auth.Roles
	Ports

	// The rest are for Init. Config is an existing file; without it, one is written with the Cluster and Nodes.
	Config, Cluster, Nodes string
	CertificateLife        time.Duration
}

// Founded says what was made.
type Founded struct {
	Config, Address string
	Notes           []string
}

// founder is the first controller of a new or restored site, before it listens.
type founder struct {
	*daemon
	self     *api.Member
	options  controller.Options
	settings home.Settings
	notes    []string
}

// found calls fill to put a log in an empty state folder. If anything fails, the folder is left with no part of a site.
func found(ctx context.Context, h home.Home, o Founding, fill func(*founder) error) (_ *Founded, err error) {
	d, err := newDaemon(ctx, h)
	if err != nil {
		return nil, err
	}
	var made []string
	defer func() {
		if err = d.close(err); err != nil {
			for _, name := range made {
				_ = os.RemoveAll(h.Path(name)) // the first error says more
			}
		}
	}()
	if err := d.lock(); err != nil {
		return nil, err
	}
	settings, err := h.Settings()
	if err != nil {
		return nil, err
	}
	if _, err := os.Stat(h.Path("controller")); err == nil || settings != nil {
		return nil, fmt.Errorf("%s already holds a cluster; move it aside, or set %s to another folder", h.Dir, home.Variable)
	}
	made = []string{"controller", "site"}
	if _, err := os.Lstat(h.Path(configFile)); err != nil {
		made = append(made, configFile)
	}
	host, port, _ := net.SplitHostPort(mesh.WithPort(o.Address))
	f := &founder{daemon: d, settings: home.Settings{Site: true, Address: net.JoinHostPort(cmp.Or(host, d.host), port)}}
	o.remember(&f.settings)
	f.self = &api.Member{Name: d.host, Address: f.settings.Address, Roles: uint32(o.Roles | auth.Controller | auth.Admin)}
	f.options = controller.Options{Paused: true}
	f.options.Replica = replica.Options{Dir: h.Path("controller"), Journal: journalOptions(h, d.log)}
	f.options.Replica.Journal.Self = journal.Member{Name: f.self.Name, Address: f.self.Address}
	if f.self.Key, err = mesh.Key(h); err != nil {
		return nil, err
	}
	if err := fill(f); err != nil {
		return nil, err
	}
	credentials, err := d.controller.Members.Credentials(d.host, f.self.Key)
	if err != nil {
		return nil, err
	}
	if err := mesh.Store(h, credentials); err != nil {
		return nil, err
	}
	return &Founded{Config: f.settings.Config, Address: f.settings.Address, Notes: f.notes}, h.Save(f.settings)
}

func (f *founder) open() error {
	if err := f.openController(f.options); err != nil {
		return err
	}
	_, err := f.controller.Candidate.Leading(f.ctx)
	return err
}

// Init founds a site with this host as its controller. It starts nothing.
func Init(ctx context.Context, h home.Home, o Founding) (*Founded, error) {
	return found(ctx, h, o, func(f *founder) error {
		f.settings.Config = o.Config
		if o.Config == "" {
			f.settings.Config = h.Path(configFile)
			nodes := cmp.Or(o.Nodes, "node1")
			if o.Nodes == "" && o.Roles.Has(auth.Compute) {
				nodes = f.host
			}
			if err := writeNew(f.settings.Config, fmt.Appendf(nil, starter, cmp.Or(o.Cluster, "sluice"), nodes)); err != nil {
				return err
			}
		}
		request, notes, err := readSite(f.host, f.settings.Config)
		if err != nil {
			return err
		}
		f.notes = notes
		authority, err := auth.NewAuthority(request.Config.ClusterName, o.CertificateLife)
		if err != nil {
			return err
		}
		if err := f.open(); err != nil {
			return err
		}
		if err := f.controller.Candidate.Configure(f.ctx, request.Config); err != nil {
			return err
		}
		change := &storepb.SiteChange{Authority: authority, Admit: f.self, Source: request.Source}
		return f.controller.Candidate.ChangeSite(f.ctx, change)
	})
}

// Restore is Init from a backup.
func Restore(ctx context.Context, h home.Home, o Founding, name string, archive io.Reader) (*Founded, error) {
	return found(ctx, h, o, func(f *founder) error {
		files, err := backup.Unpack(f.options.Replica, archive)
		if err != nil {
			return fmt.Errorf("reading the backup %s: %w", name, err)
		}
		for _, name := range append([]string{configFile}, companions...) {
			if data, ok := files[name]; ok {
				if err := writeNew(h.Path(name), data); errors.Is(err, fs.ErrExist) {
					f.notes = append(f.notes,
						h.Path(name)+" is left as it is; the backup's is in force until `scontrol reconfigure`")
				} else if err != nil {
					return err
				}
			}
		}
		f.settings.Config = h.Path(configFile)
		if err := f.open(); err != nil {
			return err
		}
		l, err := f.controller.Candidate.Leading(f.ctx)
		if err != nil {
			return err
		}
		source := &api.ConfigSource{Host: f.host, Path: f.settings.Config, Files: files}
		return backup.Restored(f.ctx, f.controller.Replica, l, f.self, source)
	})
}

func writeNew(path string, data []byte) error {
	if _, err := os.Lstat(path); err == nil {
		return &fs.PathError{Op: "create", Path: path, Err: fs.ErrExist}
	}
	return home.WritePublic(path, data)
}

// readSite loads a site's configuration, with the files for backups to hold.
func readSite(host, path string) (*hostpb.ConfigureRequest, []string, error) {
	config, warnings, err := conf.Load(path)
	if err != nil {
		return nil, nil, err
	}
	config.Mode = api.Mode_SITE
	source := &api.ConfigSource{Host: host, Path: path, Files: map[string][]byte{}}
	if source.Files[configFile], err = os.ReadFile(path); err != nil {
		return nil, nil, err
	}
	for _, name := range companions {
		if data, err := os.ReadFile(filepath.Join(filepath.Dir(path), name)); err == nil {
			source.Files[name] = data
		}
	}
	return &hostpb.ConfigureRequest{Config: config, Source: source}, conf.Notes(warnings), nil
}

// reload reads this host's file for `scontrol reconfigure`.
func (m *member) reload(last *api.ConfigSource) (*hostpb.ConfigureRequest, []string, error) {
	const refused = "Invalid configuration; the old one stays in force"
	path := cmp.Or(m.settings.Config, m.home.Path(configFile))
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return nil, nil, fault.New(refused).
			Hintf("this host has no %s; the file in force is %s on %s, so run the command there", path, last.Path, last.Host).
			Hintf("if that host is gone, `sluice backup` holds a copy, as config/%s", configFile)
	}
	request, notes, err := readSite(m.host, path)
	if err != nil {
		return nil, nil, fault.Hintf(refused, "%v", err)
	}
	if last.Host != m.host {
		notes = append(notes, fmt.Sprintf("%s on this host replaces %s on %s", path, last.Path, last.Host))
	}
	return request, notes, nil
}
