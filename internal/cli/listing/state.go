package listing

import (
	"strings"

	"github.com/sluice-hpc/sluice/internal/cli/format"
)

// State is a node's state as Slurm has it: one base, and any flags. Sorting by
// state goes by its value.
type State uint32

// The base states.
const (
	Unknown State = iota
	Down
	Idle
	Allocated
	Mixed

	baseMask = 1<<3 - 1
)

// The flags.
const (
	// Transit marks a node that is held for a job's traffic.
	Transit State = (baseMask + 1) << iota
	Reserved
	Drain
	Completing
	Silent
	Maintenance
)

var (
	baseNames = [...]string{Unknown: "UNKNOWN", Down: "DOWN", Idle: "IDLE", Allocated: "ALLOCATED", Mixed: "MIXED"}
	baseCodes = [...]string{Unknown: "unk", Down: "down", Idle: "idle", Allocated: "alloc", Mixed: "mix"}
	flagNames = [...]struct {
		flag State
		name string
	}{
		{Completing, "COMPLETING"}, {Drain, "DRAIN"}, {Maintenance, "MAINTENANCE"},
		{Reserved, "RESERVED"}, {Transit, "TRANSIT"}, {Silent, "NOT_RESPONDING"},
	}
)

// State returns n's state.
func (n *Node) State() State {
	s := Idle
	switch {
	case n.Down:
		s = Down
	case n.Host == "":
		s = Unknown
	case int(n.Use.Cpus) >= n.CPUs() || n.Use.Transit:
		s = Allocated
	case n.Use.Cpus > 0:
		s = Mixed
	}
	return s | Transit.when(n.Use.Transit) | Reserved.when(n.Use.Reservation != "") | Drain.when(n.Drain) |
		Completing.when(n.Use.Completing) | Silent.when(n.Silent || n.Host == "") | Maintenance.when(n.Use.Maintenance)
}

func (s State) when(condition bool) State {
	if condition {
		return s
	}
	return 0
}

// Base is s without its flags.
func (s State) Base() State { return s & baseMask }

// Has reports whether s has any of the flags.
func (s State) Has(flags State) bool { return s&flags != 0 }

// Busy reports whether jobs hold some of the node.
func (s State) Busy() bool { return s.Base() == Allocated || s.Base() == Mixed || s.Has(Completing) }

// Unavailable reports whether the node takes no more jobs.
func (s State) Unavailable() bool { return s.Base() == Down || s.Base() == Unknown || s.Has(Drain) }

// Names lists the base and the flags, as scontrol and JSON have them.
func (s State) Names() []string {
	names := []string{baseNames[s.Base()]}
	for _, f := range flagNames {
		if s.Has(f.flag) {
			names = append(names, f.name)
		}
	}
	return names
}

// Words returns sinfo's short and long word for s.
func (s State) Words() (short, long string) {
	suffix := format.Either(s.Has(Maintenance), "$", format.Either(s.Has(Silent), "*", ""))
	switch {
	case s.Has(Drain) && s.Busy():
		short, long = "drng", "draining"
	case s.Has(Drain):
		short, long = "drain", "drained"
	case s.Base() == Down:
		short, long = "down", "down"
	case s.Has(Completing):
		short, long = "comp", "completing"
	case s.Has(Maintenance) && !s.Busy():
		short, long, suffix = "maint", "maint", format.Either(s.Has(Silent), "*", "")
	case s.Has(Reserved) && s.Base() == Idle:
		short, long = "resv", "reserved"
	default:
		short, long = baseCodes[s.Base()], strings.ToLower(baseNames[s.Base()])
	}
	return short + suffix, long + suffix
}

// Tally counts nodes or CPUs by what they are doing.
type Tally struct {
	Allocated int
	Idle      int
	Other     int
	Total     int
}

// String writes allocated/idle/other/total.
func (t Tally) String() string {
	return format.Int(t.Allocated) + "/" + format.Int(t.Idle) + "/" + format.Int(t.Other) + "/" + format.Int(t.Total)
}

// Count tallies nodes and their CPUs.
func Count(members []*Node) (nodes, cpus Tally) {
	for _, n := range members {
		state, free := n.State(), n.CPUs()-int(n.Use.Cpus)
		switch {
		case state.Busy():
			nodes.Allocated++
		case state.Unavailable():
			nodes.Other++
		default:
			nodes.Idle++
		}
		if state.Unavailable() || state.Has(Transit) {
			cpus.Other += free
		} else {
			cpus.Idle += free
		}
		nodes.Total, cpus.Total, cpus.Allocated = nodes.Total+1, cpus.Total+n.CPUs(), cpus.Allocated+int(n.Use.Cpus)
	}
	return nodes, cpus
}
