package keeper

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"sync"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/host/launch"
	"github.com/sluice-hpc/sluice/internal/host/tmpdir"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// sharedMemory is where ranks map their shared segments from, as it is in memory.
const sharedMemory = "/dev/shm"

// jobFolders holds a run's temporary folders on this host, by the place that each is in. The first step to need one makes it.
type jobFolders struct {
	mu   sync.Mutex
	made map[string]*tmpdir.Folder
}

// folder returns the path of the run's folder in a place.
func (r *run) folder(place string) (string, error) {
	f := &r.folders
	f.mu.Lock()
	defer f.mu.Unlock()
	if old := f.made[place]; old != nil && old.CloseIfGone() {
		delete(f.made, place)
	}
	if f.made[place] == nil {
		folder, err := r.k.folders.Make(place, r.id.job, r.owner.GetUid(), r.owner.GetGid())
		if err != nil {
			return "", err
		}
		if f.made == nil {
			f.made = map[string]*tmpdir.Folder{}
		}
		f.made[place] = folder
	}
	return f.made[place].Path, nil
}

// removeFolders follows the end of the run's last step.
func (r *run) removeFolders() {
	for _, folder := range r.folders.made {
		if err := folder.Remove(); err != nil {
			slog.Warn("cannot remove a job's temporary files", "job", r.id.job, "error", err)
		}
	}
}

func (cfg *hostConfig) tmpFS() string { return cmp.Or(cfg.policy.TmpDir, "/tmp") }

// sweepFolders removes the temporary files of a dead keeper's jobs.
func (k *Keeper) sweepFolders(cfg *hostConfig) {
	k.folders.Sweep(cfg.tmpFS())
	k.folders.Sweep(sharedMemory)
	for _, spec := range cfg.Nodes {
		if base := spec.GetPrivateFolders().GetBasePath(); base != "" {
			k.folders.Sweep(base)
		}
	}
}

// giveFolders fills in the folders and the namespaces of a helper's order. Anybody can fill /tmp, so a job starts without a
// folder there if it must. It does not start without the private ones that the site has promised it.
func (ls *localStep) giveFolders(order *hostpb.HelperOrder) (err error) {
	r, cfg, node := ls.r, ls.config, ls.launch.Share.Node
	isolation := &hostpb.Isolation{}
	private := cfg.nodes[node].GetPrivateFolders()
	for _, path := range private.GetPaths() {
		if path == sharedMemory {
			order.ShmDir = sharedMemory
		}
		source, err := r.folder(cfg.privatePlace(private, path))
		if err != nil {
			return fmt.Errorf("cannot give the job a private %s: %w", path, err)
		}
		isolation.PrivateFolders = append(isolation.PrivateFolders, &hostpb.PrivateFolder{Path: path, Source: source})
		if path == cfg.tmpFS() {
			order.TmpDir = path
		}
	}
	if order.TmpDir == "" {
		if order.TmpDir, err = r.folder(cfg.tmpFS()); err != nil {
			order.TmpProblem = err.Error()
		}
	}
	if order.ShmDir == "" && launch.OffersMPI(ls.launch.Spec) {
		order.ShmDir, _ = r.folder(sharedMemory) // a container may have none
		order.ShmDir = cmp.Or(order.ShmDir, order.TmpDir, cfg.tmpFS())
	}
	if len(isolation.PrivateFolders) > 0 {
		isolation.Kept = []string{r.k.Home, filepath.Dir(r.k.Bin), r.k.Spool, filepath.Dir(r.k.Executable), order.TmpDir}
		order.Isolation = isolation
	}
	if cfg.emulated {
		isolation.Hostname, isolation.HostsFile = node, cfg.hostsFile()
		order.Isolation = isolation
	}
	return nil
}

var errNoNamespaces = errors.New("cannot give the job private folders, as this system does not let the keeper make namespaces")

// writeHostsFile writes what emulated jobs see as /etc/hosts, and returns its path, or "" if it cannot. Programs such as
// torchrun look up the names of their job's nodes. So each gets a loopback address of its own, after the host's own entries.
func (k *Keeper) writeHostsFile(nodes []*api.NodeSpec) string {
	text, _ := os.ReadFile("/etc/hosts") // if there is none, there is nothing to mount it over
	address := netip.AddrFrom4([4]byte{127, 1, 0, 0})
	for _, spec := range nodes {
		address = address.Next()
		text = fmt.Appendf(text, "\n%s %s", address, spec.Name)
	}
	path := filepath.Join(k.spool.dir, fmt.Sprint("hosts", k.hostsFiles.Add(1)))
	if err := os.WriteFile(path, append(text, '\n'), 0o644); err != nil {
		slog.Warn("emulated nodes' names will not resolve", "error", err)
		return ""
	}
	return path
}

// privatePlace is where the folder is made that a job sees at path.
func (cfg *hostConfig) privatePlace(private *api.PrivateFolders, path string) string {
	if path == sharedMemory {
		return sharedMemory
	}
	return cmp.Or(private.BasePath, cfg.tmpFS())
}
