// Package conf reads a cluster's configuration: slurm.conf, and the gres.conf, topology.conf, topology.yaml and cgroup.conf
// beside it. It also makes the configurations of personal and emulated clusters.
//
// Each kind of line has a table of keys: cluster.go for global settings, node.go, partition.go, gres.go and topology.go
// for the rest. A row ties a key's names to a field of api.Config, through a value from value.go that parses and prints it:
//
//	{"KillWait", seconds(&p.KillWait)},
//
// That one row serves the file, `scontrol show config` and, for a partition, `scontrol update`. To add a key, add its field to
// api/config.proto, its row to a table, and any default to defaults.
//
// A site's slurm.conf must load as it is, but nothing in it may be ignored silently. So each key that Sluice does not
// honour has a row too, mostly in ignored.go, with one of three values. needless is for what Sluice does by itself, and
// unsupported for what it lacks; both give a warning. refused gives an error, because going without the key could let
// someone in or lift a limit.
package conf

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
)

// Position is a line of a file. Line is zero for the file as a whole.
type Position struct {
	File string
	Line int
}

// String returns "file:line".
func (p Position) String() string {
	if p.Line == 0 {
		return p.File
	}
	return fmt.Sprintf("%s:%d", p.File, p.Line)
}

// Warning names a setting that does not do what it does in Slurm.
type Warning struct {
	Position
	Message string
	// Routine marks a setting that Sluice has no need of, such as a daemon's
	// log file. Jobs and users lose nothing by it.
	Routine bool
}

// String returns "file:line: message".
func (w Warning) String() string { return w.Position.String() + ": " + w.Message }

// Notes returns the warnings to show when a cluster starts or is reconfigured. The routine ones are only counted.
func Notes(warnings []Warning) (notes []string) {
	for _, w := range warnings {
		if !w.Routine {
			notes = append(notes, w.String())
		}
	}
	if routine := len(warnings) - len(notes); routine > 0 {
		notes = append(notes, fmt.Sprintf("settings that Sluice does not need: %d; `sluice check-config` lists them", routine))
	}
	return notes
}

// Load reads the slurm.conf at path and the files beside it, for a site. Nodes
// are in host list order and partitions in the file's. The error has a line
// for each mistake, beginning with its position.
func Load(path string) (*api.Config, []Warning, error) { return loadFolder(path, false) }

// LoadEmulated is Load for a cluster whose nodes all run on this host. A restriction that Sluice cannot enforce is then
// only a warning, since there are no real machines or users to protect.
func LoadEmulated(path string) (*api.Config, []Warning, error) {
	c, warnings, err := loadFolder(path, true)
	if err == nil {
		Emulate(c)
	}
	return c, warnings, err
}

func loadFolder(path string, emulated bool) (*api.Config, []Warning, error) {
	l := &loader{report: report{emulated: emulated}, folder: filepath.Dir(path), config: defaults()}
	l.config.Mode = api.Mode_SITE
	return l.load(path)
}

func (l *loader) load(path string) (*api.Config, []Warning, error) {
	l.loadCluster(path)
	if len(l.errs) == 0 {
		l.loadGres()
		l.loadCgroup()
		l.loadJobContainer()
		l.noteUnreadFiles()
	}
	slices.SortStableFunc(l.warnings, func(a, b Warning) int {
		return cmp.Or(slices.Index(l.files, a.File)-slices.Index(l.files, b.File), a.Line-b.Line)
	})
	if len(l.errs) > 0 {
		return nil, l.warnings, errors.Join(l.errs...)
	}
	listSettings(l.config)
	return l.config, l.warnings, nil
}

type loader struct {
	report
	folder string
	files  []string // those read, in order
	config *api.Config
	// globals are the settings that are of no node or partition.
	globals line
	// The TopologyPlugin key, which says whether topology.conf is in force.
	topologyPlugin  pair
	configOverrides bool
	// detected is the node of a file of overrides, which need not describe it. It is nil for a whole slurm.conf.
	detected *api.NodeSpec
}

// overrides reports whether the file changes a configuration that is whole without it.
func (l *loader) overrides() bool { return l.detected != nil || l.config.Pilots }

func (l *loader) loadCluster(path string) {
	lines := map[string][]line{}
	var globals []pair
	var all []line
	if _, err := os.Lstat(path); l.detected == nil || !errors.Is(err, fs.ErrNotExist) { // the files beside it may be all there is
		all = l.read(path)
	}
	if len(all) == 0 && len(l.errs) == 0 && !l.overrides() {
		l.fail(Position{File: path}, "the file has no settings")
	}
	for _, ln := range all {
		switch kind := strings.ToLower(ln[0].key); kind {
		case "nodename", "nodeset", "downnodes", "partitionname":
			lines[kind] = append(lines[kind], ln)
		case "frontendname":
			l.fail(ln[0].at, "front-end nodes are not supported: run an agent on each node")
		default:
			globals = append(globals, ln...)
		}
	}
	if l.overrides() {
		l.complete(lines, Position{File: path})
	}
	l.loadGlobals(globals)
	l.loadNodes(lines["nodename"])
	if len(l.errs) > 0 {
		return // the rest would only complain of the nodes that failed
	}
	if len(l.config.Nodes) == 0 && l.config.MaxNodes == 0 && !l.config.Pilots {
		l.warn(Position{File: path}, "no NodeName line: no job can run")
	}
	l.loadDownNodes(lines["downnodes"])
	l.loadNodeSets(lines["nodeset"])
	l.loadTopology()
	l.loadPartitions(lines["partitionname"], Position{File: path})
	l.finishPower(Position{File: path})
}

// report gathers warnings and errors. It drops repeats, since a DEFAULT line is applied again for each line that follows it.
type report struct {
	warnings []Warning
	errs     []error
	seen     map[Warning]bool
	emulated bool
}

// maxErrors keeps a file that is no configuration at all from filling the screen.
const maxErrors = 20

func (r *report) isNew(w Warning) bool {
	if r.seen == nil {
		r.seen = map[Warning]bool{}
	}
	old := r.seen[w]
	r.seen[w] = true
	return !old
}

func (r *report) add(w Warning) {
	if r.isNew(w) {
		r.warnings = append(r.warnings, w)
	}
}

func (r *report) warn(at Position, format string, args ...any) {
	r.add(Warning{Position: at, Message: fmt.Sprintf(format, args...)})
}

func (r *report) fail(at Position, format string, args ...any) {
	err := fmt.Errorf(format, args...)
	w := Warning{Position: at, Message: err.Error()}
	switch {
	case len(r.errs) >= maxErrors || !r.isNew(w):
	case at.File == "": // the setting came from scontrol
		r.errs = append(r.errs, err)
	default:
		r.errs = append(r.errs, errors.New(w.String()))
	}
}

// outcome is the result of changing a running cluster's settings.
func (r *report) outcome() (notes []string, err error) {
	for _, w := range r.warnings {
		notes = append(notes, w.Message)
	}
	return notes, errors.Join(r.errs...)
}
