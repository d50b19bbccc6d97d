package smap

import (
	"bufio"
	"cmp"
	"fmt"
	"slices"
	"strings"

	tea "charm.land/bubbletea/v2"
	"charm.land/lipgloss/v2"
	"github.com/charmbracelet/x/ansi"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/printable"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/view"
)

const (
	// sideBySide is the least width at which the queue stands beside the map.
	sideBySide = 140
	// footerLines hold the selected job's status, and the keys.
	footerLines         = 3
	minWidth, minHeight = 30, 12
)

// clean makes a user's text safe to draw.
func clean(text string) string { return strings.ReplaceAll(printable.Text(text), "\t", " ") }

// pad cuts or fills a styled line to a width.
func pad(line string, width int) string {
	line = ansi.Truncate(line, width, "")
	return line + strings.Repeat(" ", width-ansi.StringWidth(line))
}

// fill cuts or fills lines to a height.
func fill(lines []string, height int) []string {
	return append(lines, make([]string, max(0, height-len(lines)))...)[:height]
}

func rule(title string, width int) string {
	return tint(grey).Render(ansi.Truncate("── "+title+" "+strings.Repeat("─", width), width, ""))
}

func (m *model) View() tea.View {
	view := tea.NewView(strings.Join(m.frame(), "\n"))
	view.AltScreen = true
	return view
}

// frame draws the screen.
func (m *model) frame() []string {
	if m.width < minWidth || m.height < minHeight {
		return []string{ansi.Truncate("The window is too small.", m.width, "")}
	}
	lines, bodyHeight := []string{m.header(m.width)}, m.height-1-footerLines
	if m.width >= sideBySide {
		width := m.width * 2 / 5
		left := fill(m.mapPanel(width, bodyHeight), bodyHeight)
		right := fill(m.queuePanel(m.width-width-gap, bodyHeight), bodyHeight)
		for y := range bodyHeight {
			lines = append(lines, pad(left[y], width)+strings.Repeat(" ", gap)+right[y])
		}
	} else {
		chart := m.mapPanel(m.width, bodyHeight*3/5)
		lines = slices.Concat(lines, chart, fill(m.queuePanel(m.width, bodyHeight-len(chart)), bodyHeight-len(chart)))
	}
	lines = slices.Concat(lines, fill(m.statusLines(), footerLines-1), []string{m.prompt()})
	for i := range lines {
		lines[i] = ansi.Truncate(lines[i], m.width, "")
	}
	return lines
}

// plainFrame draws the frame of --once: no selection, and the whole queue.
func (m *model) plainFrame(width int) []string {
	m.once, m.cursor = true, len(m.listed)
	_, height := arrange(m.sections, fit(m.sections, width, onceMapHeight), width)
	return slices.Concat([]string{m.header(width)}, m.mapPanel(width, height+2), m.queuePanel(width, len(m.listed)+3))
}

func (m *model) header(width int) string {
	nodes, cpus := view.CountNodes(m.now.Members)
	var gpus, gpusUsed int
	for _, n := range m.now.Members {
		all, used := n.GPUs()
		gpus, gpusUsed = gpus+all, gpusUsed+used
	}
	items := []string{
		lipgloss.NewStyle().Bold(true).Render(clean(m.now.Config.ClusterName)),
		fmt.Sprintf("nodes %d/%d", nodes.Allocated, nodes.Total), fmt.Sprintf("CPUs %d/%d", cpus.Allocated, cpus.Total),
	}
	if gpus > 0 {
		items = append(items, fmt.Sprintf("GPUs %d/%d", gpusUsed, gpus))
	}
	items[len(items)-1] += " in use"
	if nodes.Other > 0 {
		items = append(items, tint(red).Render(fmt.Sprintf("%d unavailable", nodes.Other)))
	}
	return ansi.Truncate(strings.Join(items, "   "), width, "")
}

// mapPanel takes only the lines that it needs.
func (m *model) mapPanel(width, height int) []string {
	c := &chart{snapshot: m.now, byState: m.byState, planned: map[*view.Node]bool{}}
	if j, ok := m.selected(); ok {
		c.chosen = j.Id
		for _, n := range m.now.NodesIn(j.PlannedNodes) {
			c.planned[n] = true
		}
	}
	lines, total := c.draw(m.sections, width, m.scroll, height-2)
	m.scroll = min(m.scroll, total-len(lines))
	title := "Nodes by " + string(m.layout)
	if total > len(lines) {
		title += fmt.Sprintf(", lines %d-%d of %d; [ ] scroll", m.scroll+1, m.scroll+len(lines), total)
	}
	return slices.Concat([]string{rule(title, width)}, lines, []string{c.legend()})
}

func queueFields() format.Fields[view.Job] {
	type row = view.Job
	return format.Fields[row]{
		format.Text("", 'i', "JOBID", row.Label),
		format.Text("", 'j', "NAME", func(j row) string { return clean(j.Name) }),
		format.Text("", 'u', "USER", func(j row) string { return j.Owner.User }),
		format.Text("", 'P', "PARTITION", row.Partition),
		format.Text("", 't', "ST", func(j row) string { return job.StateCode(job.Shown(j.Job)) }),
		format.Text("", 'M', "TIME", func(j row) string { return units.Compact(j.Elapsed()) }),
		format.Count("", 'D', "NODES", row.NodeCount),
		format.Text("", 'R', "NODELIST(REASON)", row.NodesOrReason),
	}
}

func (m *model) queuePanel(width, height int) []string {
	if j, ok := m.selected(); ok && m.detailed {
		return append([]string{rule("Job "+j.Label(), width)}, details(j, width)...)
	}
	title := fmt.Sprintf("Queue: %d running, %d waiting", m.now.running, m.now.waiting)
	if m.filter != "" {
		title += fmt.Sprintf("; %d with %q", len(m.listed), m.filter)
	}
	if len(m.listed) == 0 {
		return []string{
			rule(title, width), tint(grey).Render(format.Either(m.filter == "", "No jobs wait or run.", "No job matches.")),
		}
	}
	rows := height - 2
	m.top = max(0, m.cursor-rows+1, min(m.top, m.cursor, len(m.listed)-rows))
	shown := m.listed[m.top:min(len(m.listed), m.top+rows)]
	table := tabulate(shown, width)
	lines := []string{rule(title, width), "  " + lipgloss.NewStyle().Bold(true).Render(table[0])}
	for i, j := range shown {
		mark, line := blank, table[i+1]
		if number, ok := m.now.marks[j.Id]; ok {
			mark = markGlyph(number)
		}
		if m.top+i == m.cursor {
			lines = append(lines, paint(mark)+">"+lipgloss.NewStyle().Reverse(true).Render(pad(line, width-2)))
		} else {
			lines = append(lines, paint(mark)+" "+line)
		}
	}
	return lines
}

// tabulate returns a header and a line for each job, with no column so wide that it pushes out the others.
func tabulate(jobs []view.Job, width int) []string {
	layout, _ := queueFields().Letters("%#i %#j %#u %#P %2t %.#M %.#D %R")
	layout.Fit(jobs)
	for i := range layout.Columns {
		layout.Columns[i].Size = min(layout.Columns[i].Size, max(12, width/5))
	}
	var text strings.Builder
	w := bufio.NewWriter(&text)
	layout.Write(w, jobs, true)
	_ = w.Flush() // a Builder does not fail
	return strings.Split(text.String(), "\n")
}

// details packs facts about a job into lines.
func details(j view.Job, width int) (lines []string) {
	q := j.Queue
	line := ""
	for _, fact := range [][2]string{
		{"name", j.Name}, {"user", j.Owner.User}, {"account", j.Queueing.Account}, {"QOS", j.Queueing.Qos},
		{"partition", j.Partition()}, {"state", job.StateName(job.Shown(j.Job))}, {"reason", j.Reason},
		{"priority", format.Int(j.Priority)}, {"asked for", q.Tres(job.Requested(j.Resources))},
		{"holds", q.Tres(job.Held(j.Job))},
		{"nodes", j.Allocation.GetNodes()}, {"transit", j.Allocation.GetTransitNodes()}, {"planned on", j.PlannedNodes},
		{"submitted", q.Time(j.SubmitTime, "")}, {format.Either(j.Waiting(), "expected", "started"), q.Time(j.Start(), "")},
		{"limit", units.Compact(cmp.Or(j.TimeLimit, units.Unlimited))},
		{"after", job.DependencyText(j.Dependency)}, {"comment", j.Queueing.Comment},
	} {
		item := tint(grey).Render(fact[0]) + " " + clean(fact[1]) + "   "
		switch {
		case fact[1] == "":
		case line != "" && ansi.StringWidth(line+item) > width+len("   "):
			lines = append(lines, line)
			line = item
		default:
			line += item
		}
	}
	return append(lines, line)
}

// statusLines says why the selected job waits, or where it runs.
func (m *model) statusLines() []string {
	j, ok := m.selected()
	if !ok {
		return nil
	}
	text := "runs on " + j.Allocation.GetNodes()
	if nodes := j.Allocation.GetTransitNodes(); nodes != "" {
		text += ", with traffic through " + nodes
	}
	switch {
	case j.Waiting():
		text = "waits: " + cmp.Or(view.Cause(j.Job), j.ReasonText())
	case j.Completing:
		text = "is ending on " + j.Allocation.GetNodes()
	case j.State == api.JobState_SUSPENDED:
		text = "is suspended on " + j.Allocation.GetNodes()
	}
	return strings.Split(ansi.Wrap(clean("Job "+j.Label()+" "+text), m.width, ""), "\n")
}

func (m *model) prompt() string {
	alert := lipgloss.NewStyle().Bold(true)
	switch {
	case m.toCancel != nil:
		return alert.Render("Cancel job " + job.RefText(m.toCancel) + "? y/n")
	case m.typing:
		return "Filter: " + clean(m.filter) + alert.Reverse(true).Render(" ")
	case m.notice != "":
		return alert.Render(clean(m.notice))
	case m.outageText != "":
		return tint(red).Bold(true).Render("Out of date: " + clean(m.outageText))
	}
	return tint(grey).Render("↑↓ select  enter details  / filter  x cancel  v layout  c colours  q quit")
}
