package state

import (
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// Config is the configuration in force.
func (s *State) Config() *api.Config { return s.config }

// ConfigDigest is that of the configuration as it was last read, whatever scontrol has changed since.
func (s *State) ConfigDigest() []byte { return s.configDigest }

// Partition returns the partition of that name, or nil.
func (s *State) Partition(name string) *api.Partition { return s.partitions[name] }

func (s *State) countsMemory() bool { return s.config.Scheduling.GetCountMemory() }

// CopyConfig returns a configuration to change that shares cfg's parts.
func CopyConfig(cfg *api.Config) *api.Config {
	copied := &api.Config{}
	cfg.ProtoReflect().Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		copied.ProtoReflect().Set(field, value)
		return true
	})
	return copied
}

// configure replaces the configuration. What follows for the nodes is in a NodeChange of the same decision.
func (s *State) configure(change *storepb.Configure) {
	cfg, formerMode := change.Config, s.config.Mode
	if cfg == nil {
		cfg = &api.Config{}
	}
	s.configDigest = change.Digest
	s.startHooks(cfg)
	s.nodes.configured = make(map[string]*api.NodeSpec, len(cfg.Nodes))
	for _, spec := range cfg.Nodes {
		s.nodes.configured[spec.Name] = spec
	}
	if cfg.Jobs.GetKillInvalidDependents() && !s.config.Jobs.GetKillInvalidDependents() {
		s.reviewFailedDependencies()
	}
	s.setConfig(cfg)
	if cfg.Mode != formerMode {
		s.nodes.arrange(cfg.Mode)
	}
}

func (s *State) setPartitions(partitions []*api.Partition) {
	cfg := CopyConfig(s.config)
	cfg.Partitions = partitions
	s.setConfig(cfg)
}

func (s *State) setConfig(cfg *api.Config) {
	s.config, s.partitions, s.withDynamicNodes = cfg, map[string]*api.Partition{}, nil
	for _, p := range cfg.Partitions {
		s.partitions[p.Name] = p
	}
	s.book.Configure(cfg)
	s.effects.Configured = true
}
