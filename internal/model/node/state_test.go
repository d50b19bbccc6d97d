package node

import (
	"strings"
	"testing"

	"github.com/sluice-hpc/sluice/api"
)

func TestStateOf(t *testing.T) {
	// Jobs may have three of its four CPUs.
	spec := &api.NodeSpec{Layout: &api.Layout{Sockets: 1, CoresPerSocket: 4, ThreadsPerCore: 1}, ReservedCores: 1}
	for _, c := range []struct {
		node        *api.Node
		names, word string
	}{
		{&api.Node{}, "UNKNOWN+NOT_RESPONDING", "unk*"},
		{&api.Node{Host: "h"}, "IDLE", "idle"},
		{&api.Node{Host: "h", Use: &api.NodeUse{Cpus: 2}}, "MIXED", "mix"},
		{&api.Node{Host: "h", Use: &api.NodeUse{Cpus: 3}}, "ALLOCATED", "alloc"},
		{&api.Node{Host: "h", Drain: true, Use: &api.NodeUse{Cpus: 1}}, "MIXED+DRAIN", "drng"},
		{&api.Node{Host: "h", Down: true, Silent: true}, "DOWN+NOT_RESPONDING", "down*"},
		{&api.Node{Host: "h", Use: &api.NodeUse{Maintenance: true}}, "IDLE+MAINTENANCE", "maint"},
		{
			&api.Node{Host: "h", Silent: true, Use: &api.NodeUse{Cpus: 1, Maintenance: true}},
			"MIXED+MAINTENANCE+NOT_RESPONDING", "mix$",
		},
	} {
		c.node.Spec = spec
		state := StateOf(c.node)
		word, _ := state.Words()
		if names := strings.Join(state.Names(), "+"); names != c.names || word != c.word {
			t.Errorf("got %s and %s, want %s and %s", names, word, c.names, c.word)
		}
	}
}
