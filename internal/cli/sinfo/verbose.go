package sinfo

import (
	"strconv"

	"github.com/sluice-hpc/sluice/internal/cli/listopt"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
)

// describe answers --verbose.
func (o *options) describe() {
	c, s, flag := o.call, o.selection, strconv.FormatBool
	filters := s.Dead || s.Responding || s.Nodes != nil || s.Partitions != nil || s.States != nil
	usualColumns := !c.Given("format") && !o.Named
	o.Describe(c, []listopt.Setting{
		{"dead        ", flag(s.Dead)}, {"exact", format.Either(s.Exact, "1", "0")}, {"filtering", flag(filters)},
		{"format", o.Format}, {"iterate", listopt.Typed(c, "iterate", "0")}, {"long", flag(o.Long)},
		{"no_header", flag(o.NoHeader)}, {"node_field", flag(s.EachNode && usualColumns)},
		{"node_format", flag(s.EachNode)}, {"nodes", listopt.Typed(c, "nodes", "n/a")},
		{"part_field", flag(!o.reasons && usualColumns)},
		{"partition", listopt.Typed(c, "partition", "n/a")}, {"responding", flag(s.Responding)},
		{"states", listopt.Typed(c, "states", "(null)")}, {"sort", listopt.Typed(c, "sort", "(null)")},
		{"summarize", flag(o.summary)},
	})
}
