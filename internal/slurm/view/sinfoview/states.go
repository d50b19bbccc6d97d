package sinfoview

import (
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/model/node"
)

// stateTests gives the meaning of each word of --states. A nil test is for Slurm's states that no node ever has here:
// they are accepted, and match nothing.
var stateTests = []struct {
	words string
	test  func(node.State) bool
}{
	{"allocated alloc", func(s node.State) bool { return s.Base() == node.Allocated || s.Base() == node.Mixed }},
	{"mixed mix", func(s node.State) bool { return s.Base() == node.Mixed }},
	{"idle", func(s node.State) bool { return s.Base() == node.Idle }},
	{"down", func(s node.State) bool { return s.Base() == node.Down }},
	{"unknown unk", func(s node.State) bool { return s.Base() == node.Unknown }},
	{"completing comp", func(s node.State) bool { return s.Has(node.Completing) }},
	{"drain", func(s node.State) bool { return s.Has(node.Drain) }},
	{"drained", func(s node.State) bool { return s.Has(node.Drain) && !s.Busy() }},
	{"draining drng", func(s node.State) bool { return s.Has(node.Drain) && s.Busy() }},
	{"maint maintenance", func(s node.State) bool { return s.Has(node.Maintenance) }},
	{"reserved resv", func(s node.State) bool { return s.Has(node.Reserved) }},
	{"no_respond not_responding", func(s node.State) bool { return s.Has(node.NotResponding) }},
	{"reboot_requested reboot boot", func(s node.State) bool { return s.Has(node.RebootRequested) }},
	{"reboot_issued reboot^ boot^", func(s node.State) bool { return s.Has(node.RebootIssued) }},
	{"transit", func(s node.State) bool { return s.Has(node.Transit) }},
	{"cloud", func(s node.State) bool { return s.Has(node.Cloud) }},
	{"dynamic_norm dynamic", func(s node.State) bool { return s.Has(node.Dynamic) }},
	{"power_down", func(s node.State) bool { return s.Has(node.PowerDownRequested) }},
	{"power_up", func(s node.State) bool { return s.Has(node.PowerUpRequested) }},
	{"powered_down", func(s node.State) bool { return s.Has(node.PoweredDown) }},
	{"powering_down", func(s node.State) bool { return s.Has(node.PoweringDown) }},
	{"powering_up", func(s node.State) bool { return s.Has(node.PoweringUp) }},
	{"all", func(node.State) bool { return true }},
	{"blocked error fail failing future futr inval planned plnd", nil},
}

// StateNames lists the states that --states takes.
func StateNames() (names []string) {
	for _, entry := range stateTests {
		if entry.test != nil {
			names = append(names, strings.Fields(entry.words)[0])
		}
	}
	return names
}

// ParseStates reads the value of --states into a test. A node needs any of the states or, if & or + joins them, all.
// A leading ~ negates one.
func ParseStates(list string) (func(node.State) bool, error) {
	var tests []func(node.State) bool
	for _, word := range strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == '&' || r == '+' }) {
		name, negated := strings.CutPrefix(strings.ToLower(word), "~")
		known := false
		for _, entry := range stateTests {
			if slices.Contains(strings.Fields(entry.words), name) {
				known = true
				tests = append(tests, func(s node.State) bool { return (entry.test != nil && entry.test(s)) != negated })
			}
		}
		if !known {
			return nil, fault.New(fault.Kind("valid states: " + strings.Join(StateNames(), ","))).
				After(`Bad state string: "` + word + `"`)
		}
	}
	needsAll := strings.ContainsAny(list, "&+")
	return func(s node.State) bool {
		passed := 0
		for _, test := range tests {
			if test(s) {
				passed++
			}
		}
		if needsAll {
			return passed == len(tests)
		}
		return passed > 0
	}, nil
}
