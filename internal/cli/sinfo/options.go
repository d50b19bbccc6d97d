package sinfo

import (
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/cli/listing"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
)

type options struct {
	listing.Table
	call       *cli.Call
	partitions []string
	// nodes and states select every node while they are nil.
	nodes  map[string]bool
	states func(listing.State) bool

	dead, responding, exact, eachNode, reasons, reservations, summary bool
}

var variables = []listing.Variable{
	{Name: "SINFO_ALL", Option: "all"},
	{Name: "SINFO_FEDERATION", Option: "federation"},
	{Name: "SINFO_FUTURE", Option: "future"},
	{Name: "SINFO_LOCAL", Option: "local"},
	{Name: "SINFO_PARTITION", Option: "partition"},
	{Name: "SINFO_SORT", Option: "sort"},
	{Name: "SLURM_CLUSTERS", Option: "clusters"},
}

func optionTable() []cli.Option[options] {
	flag := func(long string, short rune, help string, field func(*options) *bool) cli.Option[options] {
		return cli.Option[options]{Spec: getopt.Spec{Long: long, Short: short, Help: help}, Set: listing.Flag(field)}
	}
	return listing.WithVariables(variables, append([]cli.Option[options]{
		{
			Spec: getopt.Spec{Long: "partition", Short: 'p', Aliases: []string{"partitions"}, Value: "NAMES", Help: "only these partitions"},
			Set:  func(o *options, value string) error { o.partitions = cli.Words(value); return nil },
		},
		{Spec: getopt.Spec{Long: "nodes", Short: 'n', Value: "NODES", Help: "only these nodes"}, Set: (*options).setNodes},
		{Spec: getopt.Spec{Long: "states", Short: 't', Value: "STATES", Help: "only nodes in these states"}, Set: (*options).setStates},
		flag("dead", 'd', "only nodes that do not respond", func(o *options) *bool { return &o.dead }),
		flag("responding", 'r', "only nodes that respond", func(o *options) *bool { return &o.responding }),
		flag("exact", 'e', "keep nodes of different sizes apart", func(o *options) *bool { return &o.exact }),
		flag("Node", 'N', "one line for each node in each partition", func(o *options) *bool { return &o.eachNode }),
		flag("list-reasons", 'R', "say why nodes are down or drained", func(o *options) *bool { return &o.reasons }),
		flag("reservation", 'T', "list the reservations", func(o *options) *bool { return &o.reservations }),
		flag("summarize", 's', "one line for each partition", func(o *options) *bool { return &o.summary }),
		{
			Spec: getopt.Spec{Long: "helpformat", Help: "list the letters of --format"},
			Set:  func(o *options, _ string) error { return listing.HelpLetters(o.call, fields()) },
		},
		{
			Spec: getopt.Spec{Long: "helpFormat", Help: "list the fields of --Format"},
			Set:  func(o *options, _ string) error { return listing.HelpWords(o.call, fields().Names()) },
		},
		{
			Spec: getopt.Spec{Long: "helpstate", Help: "list the states"},
			Set:  func(o *options, _ string) error { return listing.HelpWords(o.call, stateNames()) },
		},
		{Spec: getopt.Spec{Long: "future", Short: 'F', Absent: "no node is in the state FUTURE"}},
	}, listing.TableOptions(func(o *options) *listing.Table { return &o.Table })...))
}

func (o *options) setNodes(list string) error {
	names, err := hostlist.Expand(list)
	if err != nil {
		return fault.Hintf(fault.Kind("'"+list+"' invalid entry for --nodes"), "%v", err)
	}
	o.nodes = make(map[string]bool, len(names))
	for _, name := range names {
		o.nodes[name] = true
	}
	return nil
}

// stateTests are the words of --states. Those with no test are states of Slurm's that no node has here.
var stateTests = []struct {
	words string
	test  func(listing.State) bool
}{
	{"allocated alloc", func(s listing.State) bool { return s.Base() == listing.Allocated || s.Base() == listing.Mixed }},
	{"mixed mix", func(s listing.State) bool { return s.Base() == listing.Mixed }},
	{"idle", func(s listing.State) bool { return s.Base() == listing.Idle }},
	{"down", func(s listing.State) bool { return s.Base() == listing.Down }},
	{"unknown unk", func(s listing.State) bool { return s.Base() == listing.Unknown }},
	{"completing comp", func(s listing.State) bool { return s.Has(listing.Completing) }},
	{"drain", func(s listing.State) bool { return s.Has(listing.Drain) }},
	{"drained", func(s listing.State) bool { return s.Has(listing.Drain) && !s.Busy() }},
	{"draining drng", func(s listing.State) bool { return s.Has(listing.Drain) && s.Busy() }},
	{"maint maintenance", func(s listing.State) bool { return s.Has(listing.Maintenance) }},
	{"reserved resv", func(s listing.State) bool { return s.Has(listing.Reserved) }},
	{"no_respond not_responding", func(s listing.State) bool { return s.Has(listing.Silent) }},
	{"transit", func(s listing.State) bool { return s.Has(listing.Transit) }},
	{"all", func(listing.State) bool { return true }},
	{"blocked cloud error fail failing future futr inval npc perfctrs planned plnd", nil},
	{"power_down power_up powered_down powering_down powering_up reboot reboot^ reboot_issued reboot_requested", nil},
}

func stateNames() (names []string) {
	for _, entry := range stateTests {
		if entry.test != nil {
			names = append(names, strings.Fields(entry.words)[0])
		}
	}
	return names
}

// setStates reads states of which a node needs any or, if & joins them, all. A ~ negates one.
func (o *options) setStates(list string) error {
	var tests []func(listing.State) bool
	for _, word := range strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == '&' }) {
		name, negated := strings.CutPrefix(strings.ToLower(word), "~")
		known := false
		for _, entry := range stateTests {
			if slices.Contains(strings.Fields(entry.words), name) {
				known = true
				tests = append(tests, func(s listing.State) bool { return (entry.test != nil && entry.test(s)) != negated })
			}
		}
		if !known {
			return fault.New(fault.Kind("valid states: " + strings.Join(stateNames(), ","))).After(`Bad state string: "` + word + `"`)
		}
	}
	every := strings.Contains(list, "&")
	o.states = func(s listing.State) bool {
		return slices.ContainsFunc(tests, func(test func(listing.State) bool) bool { return test(s) != every }) != every
	}
	return nil
}
