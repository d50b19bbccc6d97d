package home

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
)

const (
	settingsFile    = "cluster.json"
	settingsVersion = 1
	downFile        = "down"
	unaskedFile     = "unasked"
)

// Overrides is the file in the state folder that changes what was detected.
const Overrides = "overrides.conf"

// Shape is what `sluice up` was asked for.
type Shape struct {
	// Config is the path of a slurm.conf. A personal cluster needs none.
	Config    string `json:"config,omitempty"`
	Emulate   bool   `json:"emulate,omitempty"`
	MultiUser bool   `json:"multi_user,omitempty"`
	// API and Metrics are where to serve those: ports of loopback, or at a site [HOST:]PORT.
	API     string `json:"api,omitempty"`
	Metrics string `json:"metrics,omitempty"`
	// Pilots makes it a queue that runs nothing here.
	Pilots bool  `json:"pilots,omitempty"`
	Queue  Queue `json:"queue,omitzero"`
}

// Queue is how a queue gets its pilots.
type Queue struct {
	// Address is HOST:PORT, where pilots call. Either part may be empty, to leave it to Sluice.
	Address string `json:"address,omitempty"`
	// MaxPilots is how many it may have submitted at a time, with these options of sbatch. With 0 it submits none.
	MaxPilots int    `json:"max_pilots,omitempty"`
	Options   string `json:"options,omitempty"`
	// Idle is their --idle, if that was given.
	Idle string `json:"idle,omitempty"`
}

// Settings is what a folder records of how it is run.
type Settings struct {
	Version int    `json:"version"`
	Host    string `json:"host"`
	Shape
	// BootID is the boot in which the hardware was last detected.
	BootID string `json:"boot_id,omitempty"`
	// GPUSelection has CUDA_VISIBLE_DEVICES and its like as they were when the cluster was started.
	GPUSelection []string `json:"gpu_selection,omitempty"`
	// Site marks a site's host, whose daemons no command starts.
	Site bool `json:"site,omitempty"`
	// NewController marks a controller that has joined and has not yet made its log.
	NewController bool `json:"new_controller,omitempty"`
	// Features are those of the node that a site's host registers, if it may.
	Features []string `json:"features,omitempty"`
	// Address is where the site's other hosts call this one. With no host in it, the controllers use the one they see.
	Address string `json:"address,omitempty"`
}

// Settings returns what the folder records, or nil if it holds no cluster yet.
func (h Home) Settings() (*Settings, error) {
	data, err := os.ReadFile(h.Path(settingsFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var s Settings
	if err := json.Unmarshal(data, &s); err != nil {
		return nil, fmt.Errorf("%s is damaged: %w", h.Path(settingsFile), err)
	}
	if s.Version != settingsVersion {
		return nil, fmt.Errorf("%s has format %d, and this Sluice reads format %d",
			h.Path(settingsFile), s.Version, settingsVersion)
	}
	host, err := os.Hostname()
	if err != nil {
		return nil, err
	}
	if s.Host != host && s.Pilots {
		return nil, &ElsewhereError{&s}
	} else if s.Host != host {
		return nil, fmt.Errorf(
			"%s holds the cluster of host %s, and this is %s: give each host its own %s, or if this host was renamed, correct %s",
			h.Dir, s.Host, host, Variable, h.Path(settingsFile))
	}
	return &s, nil
}

// ElsewhereError says that a folder holds a queue for pilots that another host serves.
type ElsewhereError struct{ *Settings }

func (e *ElsewhereError) Error() string {
	return fmt.Sprintf("your queue is on %s: log in there, or move it with `sluice down` there and `sluice up --pilots` here",
		e.Host)
}

// Save records the settings as this host's.
func (h Home) Save(s Settings) (err error) {
	s.Version = settingsVersion
	if s.Host, err = os.Hostname(); err != nil {
		return err
	}
	data, err := json.MarshalIndent(s, "", "  ")
	if err != nil {
		return err
	}
	return WriteFile(h.Path(settingsFile), append(data, '\n'))
}

// IsDown reports whether `sluice down` stopped the cluster, and nothing has started it since.
func (h Home) IsDown() bool { return h.marked(downFile) }

// SetDown records whether the cluster was stopped on purpose.
func (h Home) SetDown(down bool) error { return h.mark(downFile, down) }

// IsUnasked reports whether the cluster began where its owner may have expected a site, and no `sluice up` has confirmed it.
func (h Home) IsUnasked() bool { return h.marked(unaskedFile) }

// SetUnasked records that.
func (h Home) SetUnasked(unasked bool) error { return h.mark(unaskedFile, unasked) }

func (h Home) marked(name string) bool {
	_, err := os.Stat(h.Path(name))
	return err == nil
}

func (h Home) mark(name string, set bool) error {
	if set {
		return WriteFile(h.Path(name), nil)
	}
	return os.RemoveAll(h.Path(name))
}

// gpuSelectors are the variables by which a user, or another workload manager, says which cards a program may use.
var gpuSelectors = []string{"CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"}

// GPUSelection returns those of them that this process has, with their values.
func GPUSelection() (variables []string) {
	for _, name := range gpuSelectors {
		if value, ok := os.LookupEnv(name); ok {
			variables = append(variables, name+"="+value)
		}
	}
	return variables
}
