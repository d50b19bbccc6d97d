package conf

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
)

func powerKeys(p *api.PowerPolicy) []key {
	return []key{
		{"SuspendProgram", verbatim(&p.SuspendProgram)},
		{"ResumeProgram", verbatim(&p.ResumeProgram)},
		{"ResumeFailProgram", verbatim(&p.ResumeFailProgram)},
		{"SuspendTime", powerTime(&p.Times, func(t *api.PowerTimes) value { return suspendTime(&t.SuspendTime, "INFINITE") })},
		{"SuspendTimeout", powerTime(&p.Times, func(t *api.PowerTimes) value {
			v := timeout(&t.SuspendTimeout, false)
			return v.showing(formatWhole(cmp.Or(t.SuspendTimeout, node.DefaultSuspendTimeout)) + " sec")
		})},
		{"SuspendRate", rate(&p.SuspendRate, node.DefaultSuspendRate)},
		{"ResumeRate", rate(&p.ResumeRate, node.DefaultResumeRate)},
		{"SuspendExcNodes", parsed(&p.ExcludedNodes, parseExclusions, formatExclusions)},
		{"SuspendExcParts", list(&p.ExcludedPartitions)},
		{"SuspendExcStates", excludedStates(&p.ExcludedStates)},
	}
}

// powerTime is one of some times that are absent until one is set.
func powerTime(field **api.PowerTimes, of func(*api.PowerTimes) value) value {
	times := func() *api.PowerTimes { return cmp.Or(*field, &api.PowerTimes{}) }
	return value{show: func() string { return of(times()).show() }, set: func(text string) error {
		t := times()
		err := of(t).set(text)
		if *field = t; proto.Size(t) == 0 {
			*field = nil
		}
		return err
	}}
}

// suspendTime is shown as unset if it is. As 0 means that, a SuspendTime of 0 is kept as one second.
func suspendTime(field *int64, unset string) value {
	return parsed(field, func(text string) (int64, error) {
		if hasFold([]string{"-1", "INFINITE", "UNLIMITED", "NONE"}, text) {
			text = "INFINITE"
		}
		switch {
		case strings.EqualFold(text, unset):
			return 0, nil
		case text == "INFINITE":
			return -1, nil
		}
		n, err := parseWhole(text)
		return max(1, int64(n)), err
	}, func(n int64) string {
		return format.Either(n == 0, unset, format.Either(n < 0, "INFINITE", formatWhole(n)+" sec"))
	})
}

// timeout is a SuspendTimeout or, if it may be endless, a ResumeTimeout.
func timeout(field *int64, mayBeEndless bool) value {
	v := suspendTime(field, "GLOBAL")
	return value{show: v.show, set: func(text string) error {
		err := v.set(text)
		if *field < 0 && !mayBeEndless {
			return fmt.Errorf("it cannot be %s, or no node that was powered down could be woken", text)
		}
		return err
	}}
}

func rate(field *int64, byDefault int64) value {
	return parsed(field, func(text string) (int64, error) {
		n, err := parseWhole(text)
		return cmp.Or(int64(n), -1), err
	}, func(n int64) string { return formatWhole(max(0, cmp.Or(n, byDefault))) + " nodes/min" })
}

// parseExclusions reads a list such as a[1-9]:4,b,c[1-2].
func parseExclusions(text string) (all []*api.PowerExclusion, _ error) {
	for text != "" {
		end, depth := 0, 0
		for ; end < len(text) && (text[end] != ',' || depth > 0); end++ {
			depth += strings.Count(text[end:end+1], "[") - strings.Count(text[end:end+1], "]")
		}
		nodes, count, counted := strings.Cut(text[:end], ":")
		exclusion := &api.PowerExclusion{Nodes: nodes}
		_, err := hostlist.Count(nodes)
		if err == nil && counted {
			exclusion.Count, err = parseWhole(count)
		}
		if err != nil {
			return nil, err
		}
		if nodes != "" && (!counted || exclusion.Count > 0) {
			all = append(all, exclusion)
		}
		text = text[min(end+1, len(text)):]
	}
	return all, nil
}

func formatExclusions(all []*api.PowerExclusion) string {
	return format.Null(format.Join(all, func(e *api.PowerExclusion) string {
		return e.Nodes + format.Either(e.Count == 0, "", ":"+formatWhole(e.Count))
	}))
}

func excludedStates(field *[]string) value {
	const known = "CLOUD DOWN DRAIN DYNAMIC_FUTURE DYNAMIC_NORM FAIL INVALID_REG MAINTENANCE NOT_RESPONDING PLANNED RESERVED"
	return value{show: list(field).show, set: func(text string) error {
		*field = splitList(strings.ToUpper(text))
		for _, state := range *field {
			if !slices.Contains(strings.Fields(known), state) {
				return fmt.Errorf("%+.40q is not one of %s", state, known)
			}
		}
		return nil
	}}
}

// finishPower checks the keys of power saving against one another, and against the nodes and partitions.
func (l *loader) finishPower(file Position) {
	c, p := l.config, l.config.Power
	at := func(key string) Position {
		given, _ := l.globals.find(key)
		return cmp.Or(given.at, file)
	}
	// A slip in an exclusion would power down what was meant to stay up.
	for _, exclusion := range p.ExcludedNodes {
		if _, err := resolveNodes(c, exclusion.Nodes); err != nil && c.MaxNodes == 0 {
			l.fail(at("SuspendExcNodes"), "SuspendExcNodes: %w", err)
		}
	}
	for _, name := range p.ExcludedPartitions {
		if !slices.ContainsFunc(c.Partitions, func(part *api.Partition) bool { return part.Name == name }) {
			l.fail(at("SuspendExcParts"), "SuspendExcParts: there is no partition %+.40q", name)
		}
	}
	ofPartition := func(part *api.Partition) bool { return part.Power.GetSuspendTime() > 0 || part.PowerDownOnIdle }
	ofNode := func(n *api.NodeSpec) bool { return n.SuspendTime > 0 || n.Cloud }
	wanted := p.Times.GetSuspendTime() > 0 || slices.ContainsFunc(c.Partitions, ofPartition) ||
		slices.ContainsFunc(c.Nodes, ofNode)
	switch {
	case l.overrides() && (wanted || p.SuspendProgram != ""):
		l.warn(at("SuspendTime"), "power saving has no effect: it is for a site")
	case !node.SavesPower(c) && (wanted || p.SuspendProgram != "" || p.ResumeProgram != ""):
		l.warn(at("SuspendTime"), "power saving has no effect: it needs both SuspendProgram and ResumeProgram")
	}
	if proto.Size(p) == 0 {
		c.Power = nil
	}
}
