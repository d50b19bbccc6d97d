package sinfo

import (
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/cli/listopt"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
	"github.com/sluice-hpc/sluice/internal/slurm/view/sinfoview"
)

type options struct {
	listopt.Table
	call      *cli.Call
	selection sinfoview.Selection

	reasons, reservations, summary bool
}

var variables = []cli.Variable{
	{Name: "SINFO_ALL", Option: "all"},
	{Name: "SINFO_FEDERATION", Option: "federation"},
	{Name: "SINFO_FUTURE", Option: "future"},
	{Name: "SINFO_LOCAL", Option: "local"},
	{Name: "SINFO_PARTITION", Option: "partition"},
	{Name: "SINFO_SORT", Option: "sort"},
	{Name: "SLURM_CLUSTERS", Option: "clusters"},
}

func optionTable() []cli.Option[options] {
	return cli.WithVariables(variables, append([]cli.Option[options]{
		{
			Spec: getopt.Spec{
				Long: "partition", Short: 'p', Aliases: []string{"partitions"}, Value: "NAMES", Help: "only these partitions",
			},
			Set: func(o *options, value string) error { o.selection.Partitions = format.SplitList(value); return nil },
		},
		{Spec: getopt.Spec{Long: "nodes", Short: 'n', Value: "NODES", Help: "only these nodes"}, Set: (*options).setNodes},
		{
			Spec: getopt.Spec{Long: "states", Short: 't', Value: "STATES", Help: "only nodes in these states"},
			Set:  (*options).setStates,
		},
		cli.Switch("dead", 'd', "only nodes that do not respond", func(o *options) *bool { return &o.selection.Dead }),
		cli.Switch("responding", 'r', "only nodes that respond", func(o *options) *bool { return &o.selection.Responding }),
		cli.Switch("exact", 'e', "keep nodes of different sizes apart", func(o *options) *bool { return &o.selection.Exact }),
		cli.Switch("Node", 'N', "one line for each node in each partition", func(o *options) *bool {
			return &o.selection.EachNode
		}),
		cli.Switch("list-reasons", 'R', "say why nodes are down or drained", func(o *options) *bool { return &o.reasons }),
		cli.Switch("reservation", 'T', "list the reservations", func(o *options) *bool { return &o.reservations }),
		cli.Switch("summarize", 's', "one line for each partition", func(o *options) *bool { return &o.summary }),
		{
			Spec: getopt.Spec{Long: "helpformat", Help: "list the letters of --format"},
			Set:  func(o *options, _ string) error { return cli.HelpLetters(o.call, sinfoview.Fields()) },
		},
		{
			Spec: getopt.Spec{Long: "helpFormat", Help: "list the fields of --Format"},
			Set:  func(o *options, _ string) error { return cli.HelpWords(o.call, sinfoview.Fields().Names()) },
		},
		{
			Spec: getopt.Spec{Long: "helpstate", Help: "list the states"},
			Set:  func(o *options, _ string) error { return cli.HelpWords(o.call, sinfoview.StateNames()) },
		},
		{Spec: getopt.Spec{Long: "future", Short: 'F', Absent: "no node is in the state FUTURE"}},
	}, listopt.TableOptions(func(o *options) *listopt.Table { return &o.Table })...))
}

func (o *options) setNodes(list string) error {
	names, err := hostlist.Expand(list)
	if err != nil {
		return fault.Hintf(fault.Kind("'"+list+"' invalid entry for --nodes"), "%v", err)
	}
	o.selection.Nodes = make(map[string]bool, len(names))
	for _, name := range names {
		o.selection.Nodes[name] = true
	}
	return nil
}

func (o *options) setStates(list string) (err error) {
	o.selection.States, err = sinfoview.ParseStates(list)
	return err
}
