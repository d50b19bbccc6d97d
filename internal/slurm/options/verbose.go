package options

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
)

// Settings lists the options in force, as --verbose does.
func (p *Part) Settings() (lines []string) {
	values, uses := map[string]string{}, map[string]int{}
	for _, s := range p.given {
		uses[s.option.Long]++
		values[s.option.Long] = cmp.Or(p.understood(s, uses[s.option.Long]), s.value, "set")
	}
	for name, value := range values {
		lines = append(lines, fmt.Sprintf("%-20s: %s", name, value))
	}
	slices.Sort(lines)
	return lines
}

// understood writes what a value was taken to mean, for the options whose values Slurm does not show as typed.
func (p *Part) understood(s setting, uses int) string {
	r, q := p.Spec.Resources, p.Spec.Queueing
	date := func(unix int64) string {
		return time.Unix(unix, 0).In(p.request.input.Now.Location()).Format("2006-01-02T15:04:05")
	}
	switch s.option.Long {
	case "verbose":
		return strconv.Itoa(uses)
	case "time":
		return units.Clock(q.TimeLimit)
	case "time-min":
		return units.Clock(q.TimeMin)
	case "begin":
		return date(q.Begin)
	case "deadline":
		return date(q.Deadline)
	case "mem", "mem-per-cpu", "mem-per-gpu":
		return units.Memory(r.MemoryMib)
	case "tmp":
		return units.Memory(r.TmpDiskMib)
	case "nice":
		return format.Int(q.Nice)
	case "chdir":
		return p.Spec.Program.WorkDir
	case "exclusive":
		return cmp.Or(s.value, "exclusive")
	case "open-mode":
		return s.value[:1]
	case "gres":
		return format.Join(format.SplitList(s.value), func(item string) string { return "gres/" + withoutGresPrefix(item) })
	case "mail-type":
		return format.Join(q.MailEvents, func(e api.MailEvent) string { return strings.TrimPrefix(e.String(), "MAIL_") })
	case "nodes":
		if r.MaxNodes > r.MinNodes && len(r.NodeCounts) == 0 {
			return fmt.Sprintf("%d-%d", r.MinNodes, r.MaxNodes)
		}
	}
	return ""
}
