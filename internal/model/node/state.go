package node

import (
	"strings"

	"github.com/sluice-hpc/sluice/api"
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
	NotResponding
	Maintenance
	RebootRequested
	RebootIssued
	Cloud
	Dynamic
	PowerDownRequested
	PowerUpRequested
	PoweredDown
	PoweringDown
	PoweringUp
)

var (
	baseNames = [...]string{Unknown: "UNKNOWN", Down: "DOWN", Idle: "IDLE", Allocated: "ALLOCATED", Mixed: "MIXED"}
	baseCodes = [...]string{Unknown: "unk", Down: "down", Idle: "idle", Allocated: "alloc", Mixed: "mix"}
	flagNames = [...]struct {
		flag State
		name string
	}{
		{Cloud, "CLOUD"}, {Completing, "COMPLETING"}, {Drain, "DRAIN"}, {Dynamic, "DYNAMIC_NORM"}, {Maintenance, "MAINTENANCE"},
		{PowerDownRequested, "POWER_DOWN"}, {PowerUpRequested, "POWER_UP"}, {PoweredDown, "POWERED_DOWN"},
		{Reserved, "RESERVED"}, {Transit, "TRANSIT"}, {NotResponding, "NOT_RESPONDING"},
		{RebootRequested, "REBOOT_REQUESTED"}, {RebootIssued, "REBOOT_ISSUED"},
		{PoweringUp, "POWERING_UP"}, {PoweringDown, "POWERING_DOWN"},
	}
	// suffixes has sinfo's marks, of which a node shows the last that it has.
	suffixes = [...]struct {
		flag State
		mark string
	}{
		{NotResponding, "*"}, {PowerDownRequested, "!"}, {PoweredDown, "~"}, {PoweringDown, "%"}, {PoweringUp, "#"},
		{RebootRequested, "@"},
	}
)

// StateOf works out a node's state from its record. The record's Use says what jobs and reservations hold of it.
func StateOf(n *api.Node) State {
	use, power := n.Use, n.Power.GetState()
	base := Idle
	switch cpus := int(use.GetCpus()); {
	case n.Down:
		base = Down
	case n.Host == "":
		base = Unknown
	case cpus >= JobCPUs(n.Spec) || use.GetTransit():
		base = Allocated
	case cpus > 0:
		base = Mixed
	}
	return base |
		Transit.when(use.GetTransit()) |
		Reserved.when(use.GetReservation() != "") |
		Drain.when(n.Drain) |
		Completing.when(use.GetCompleting()) |
		NotResponding.when(n.Silent || n.Host == "" || power == api.PowerState_POWERING_UP) |
		Cloud.when(n.Spec.GetCloud()) |
		Dynamic.when(n.Dynamic != nil) |
		PowerDownRequested.when(n.Power.GetRequest() == api.PowerRequest_POWER_DOWN) |
		PowerUpRequested.when(n.Power.GetRequest() == api.PowerRequest_POWER_UP) |
		PoweredDown.when(power == api.PowerState_POWERED_DOWN) |
		PoweringDown.when(power == api.PowerState_POWERING_DOWN) |
		PoweringUp.when(power == api.PowerState_POWERING_UP) |
		RebootRequested.when(AwaitsReboot(n.Reboot)) |
		RebootIssued.when(Rebooting(n.Reboot)) |
		Maintenance.when(use.GetMaintenance())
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
	var suffix string
	for _, entry := range suffixes {
		if s.Has(entry.flag) {
			suffix = entry.mark
		}
	}
	switch {
	case s.Has(RebootIssued):
		return "boot^", "reboot^"
	case s.Has(RebootRequested) && !s.Busy():
		return "boot", "reboot"
	case s.Has(Drain) && s.Busy():
		short, long = "drng", "draining"
	case s.Has(Drain):
		short, long = "drain", "drained"
	case s.Base() == Down:
		short, long = "down", "down"
	case s.Has(Completing):
		short, long = "comp", "completing"
	case s.Has(Maintenance) && !s.Busy():
		return "maint" + suffix, "maint" + suffix
	case s.Has(Reserved) && s.Base() == Idle:
		short, long = "resv", "reserved"
	default:
		short, long = baseCodes[s.Base()], strings.ToLower(baseNames[s.Base()])
	}
	if s.Has(Maintenance) {
		suffix = "$"
	}
	return short + suffix, long + suffix
}
