package squeue

import (
	"strconv"

	"github.com/sluice-hpc/sluice/internal/cli/listopt"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
)

// describe answers --verbose.
func (o *options) describe() {
	c, flag := o.call, strconv.FormatBool
	typed := func(long string) string { return listopt.Typed(c, long, "(null)") }
	bit := func(on bool) string { return format.Either(on, "1", "0") }
	o.Describe(c, []listopt.Setting{
		{"all         ", flag(o.All || c.Given("partition"))}, {"array", flag(o.tasks)},
		{"federation", flag(c.Given("federation"))},
		{"format", typed("format")}, {"iterate", listopt.Typed(c, "iterate", "0")}, {"job_flag", bit(o.byID && !o.steps)},
		{"jobs", format.Null(format.Join(o.filter.Jobs, job.RefText))}, {"licenses", typed("licenses")},
		{"local", flag(c.Given("local"))}, {"names", typed("name")}, {"nodes", o.filter.Nodes},
		{"only_job_state ", flag(o.onlyState)}, {"partitions", typed("partition")}, {"priority", flag(o.eachPartition)},
		{"reservation", typed("reservation")}, {"sibling      ", flag(c.Given("sibling"))}, {"sort", typed("sort")},
		{"start_flag", bit(o.start)}, {"states", typed("states")}, {"step_flag", bit(o.steps)}, {"steps", typed("steps")},
		{"users", typed("user")},
	})
}
