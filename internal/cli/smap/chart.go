package smap

import (
	"slices"
	"strconv"
	"strings"

	"charm.land/lipgloss/v2"
	"github.com/charmbracelet/x/ansi"

	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/slurm/view"
	"github.com/sluice-hpc/sluice/internal/slurm/view/smapview"
)

// glyph is one character of the map. Each meaning has its own, so that the map reads without colour.
type glyph struct {
	char rune
	// colour is one of the terminal's 256, or plain.
	colour int
	chosen bool
}

const (
	plain, red, green, yellow, blue, magenta, grey = -1, 1, 2, 3, 4, 5, 244

	letters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
	// shades show how busy a group of nodes is, from a little to full.
	shades = "▂▄▆█"
	gap    = 2
)

var (
	idle     = glyph{char: '·', colour: grey}
	down     = glyph{char: '#', colour: red}
	drained  = glyph{char: '-', colour: yellow}
	reserved = glyph{char: '=', colour: magenta}
	transit  = glyph{char: '+', colour: blue}
	busy     = glyph{char: '█', colour: green}
	blank    = glyph{char: ' ', colour: plain}

	// jobColours read on both light and dark backgrounds.
	jobColours = [...]int{33, 166, 35, 170, 136, 37, 204, 99, 70, 173, 31}
)

func markGlyph(mark int) glyph {
	return glyph{char: rune(letters[mark%len(letters)]), colour: jobColours[mark%len(jobColours)]}
}

func tint(colour int) lipgloss.Style {
	if colour == plain {
		return lipgloss.NewStyle()
	}
	return lipgloss.NewStyle().Foreground(lipgloss.Color(strconv.Itoa(colour)))
}

// paint styles each run of equal glyphs once.
func paint(glyphs ...glyph) string {
	var out strings.Builder
	for len(glyphs) > 0 {
		g, n := glyphs[0], 1
		for n < len(glyphs) && glyphs[n] == g {
			n++
		}
		out.WriteString(tint(g.colour).Reverse(g.chosen).Render(strings.Repeat(string(g.char), n)))
		glyphs = glyphs[n:]
	}
	return out.String()
}

// zoom is the map's scale: a node is a bar of chars characters or, if chars is 0, one character stands for nodes nodes.
type zoom struct{ chars, nodes int }

// pitch is the width of a cell and of the space that follows it.
func (z zoom) pitch() int {
	if z.chars == 0 {
		return 1
	}
	return z.chars + 1
}

// box is a section's place on the map.
type box struct {
	smapview.Section
	cells, columns, width int
}

func (b box) height() int { return 1 + (b.cells+b.columns-1)/b.columns }

// arrange flows the sections into rows, and returns how many lines they take.
func arrange(sections []smapview.Section, z zoom, width int) (rows [][]box, height int) {
	used, tallest := width, 0
	for _, s := range sections {
		b := box{Section: s, cells: max(1, (len(s.Nodes)+z.nodes-1)/z.nodes)}
		b.columns = max(1, min(b.cells, width/z.pitch()))
		if s.Columns > 0 && z.nodes == 1 {
			b.columns = min(b.columns, s.Columns)
		}
		b.width = min(width, max(b.columns*z.pitch(), ansi.StringWidth(s.Title)))
		if used+b.width > width {
			rows = append(rows, nil)
			height += tallest
			used, tallest = 0, 0
		}
		rows[len(rows)-1] = append(rows[len(rows)-1], b)
		used, tallest = used+b.width+gap, max(tallest, b.height())
		if s.Last && z.nodes == 1 {
			used = width
		}
	}
	return rows, height + tallest
}

// fit returns the largest zoom at which the sections fit. If none does, it returns the one that needs least scrolling.
func fit(sections []smapview.Section, width, height int) (best zoom) {
	zooms := []zoom{{16, 1}, {8, 1}, {4, 1}, {2, 1}, {1, 1}}
	for nodes := 1; nodes <= 1024; nodes *= 2 {
		zooms = append(zooms, zoom{0, nodes})
	}
	least := 0
	for _, z := range zooms {
		rows, lines := arrange(sections, z, width)
		if z.chars > 0 && slices.ContainsFunc(rows, wrapsTorus) {
			continue
		}
		if lines <= height {
			return z
		}
		if least == 0 || lines < least {
			best, least = z, lines
		}
	}
	return best
}

// wrapsTorus reports whether a row is too narrow to keep a torus's shape.
func wrapsTorus(row []box) bool {
	b := row[len(row)-1]
	return b.columns < b.Columns || b.Followed
}

// chart draws the nodes.
type chart struct {
	*snapshot
	zoom    zoom
	byState bool
	// chosen is the selected job, and planned the nodes that it is expected to get.
	chosen  uint32
	planned map[*view.Node]bool
}

// draw returns up to height lines of the map, starting at line offset, and the height of the whole map.
func (c *chart) draw(sections []smapview.Section, width, offset, height int) (lines []string, total int) {
	c.zoom = fit(sections, width, height)
	rows, total := arrange(sections, c.zoom, width)
	offset = max(0, min(offset, total-height))
	at := 0
	for _, row := range rows {
		tallest := slices.MaxFunc(row, func(a, b box) int { return a.height() - b.height() }).height()
		for y := range tallest {
			at++
			if at <= offset || len(lines) == height {
				continue
			}
			var line strings.Builder
			for _, b := range row {
				line.WriteString(pad(c.line(b, y), b.width) + strings.Repeat(" ", gap))
			}
			lines = append(lines, line.String())
		}
	}
	return lines, total
}

// line draws a box's title, or a row of its cells.
func (c *chart) line(b box, y int) string {
	if y == 0 {
		title := lipgloss.NewStyle().Bold(true).Render(clean(b.Title))
		if names := " " + view.HostList(slices.DeleteFunc(slices.Clone(b.Nodes), isHole)); len(b.Title)+len(names) <= b.width {
			title += tint(grey).Render(names)
		}
		return title
	}
	var glyphs []glyph
	for cell := (y - 1) * b.columns; cell < y*b.columns && cell*c.zoom.nodes < len(b.Nodes); cell++ {
		nodes := b.Nodes[cell*c.zoom.nodes : min(len(b.Nodes), (cell+1)*c.zoom.nodes)]
		if c.zoom.nodes > 1 {
			glyphs = append(glyphs, c.blend(nodes))
		} else {
			glyphs = append(glyphs, c.bar(nodes[0], max(1, c.zoom.chars))...)
		}
		if c.zoom.chars > 0 {
			glyphs = append(glyphs, blank)
		}
	}
	return paint(glyphs...)
}

func isHole(n *view.Node) bool { return n == nil }

// cpusInUse counts a node's allocated CPUs. A transit node's are allocated only to keep other jobs off it, and do not count.
func cpusInUse(n *view.Node) int {
	if n.Use.Transit {
		return 0
	}
	return int(n.Use.Cpus)
}

// unusedGlyph returns the glyph for the part of a node that no job uses, which shows the node's state.
func (c *chart) unusedGlyph(n *view.Node) glyph {
	g := idle
	switch state := n.State(); {
	case state.Has(node.Transit):
		g = transit
		if owner, ok := c.transit[n]; ok && !c.byState {
			g.colour = markGlyph(c.marks[owner]).colour
		}
	case state.Has(node.Drain):
		g = drained
	case state.Unavailable() || state.Has(node.NotResponding):
		g = down
	case state.Has(node.Reserved | node.Maintenance):
		g = reserved
	}
	g.chosen = c.planned[n] || c.chosen != 0 && c.transit[n] == c.chosen
	return g
}

// bar draws a node's CPUs in size characters. If there are more jobs than characters, the chosen job is moved to the
// front so that it shows.
func (c *chart) bar(n *view.Node, size int) []glyph {
	if isHole(n) {
		return slices.Repeat([]glyph{blank}, size)
	}
	if size == 1 && c.byState {
		return []glyph{c.blend([]*view.Node{n})}
	}
	occupants := slices.Clone(c.occupants[n])
	if i := slices.IndexFunc(occupants, func(t occupant) bool { return t.job == c.chosen }); i >= size {
		occupants[0], occupants[i] = occupants[i], occupants[0]
	}
	var glyphs []glyph
	// fill extends the bar with g until it covers that many CPUs, and by at least least characters.
	fill := func(g glyph, cpus, least int) {
		end := min(size, max(len(glyphs)+least, (cpus*size+n.CPUs()/2)/n.CPUs()))
		glyphs = append(glyphs, slices.Repeat([]glyph{g}, end-len(glyphs))...)
	}
	used := 0
	for _, t := range occupants {
		g := busy
		if !c.byState {
			g = markGlyph(c.marks[t.job])
		}
		g.chosen = t.job == c.chosen || c.planned[n]
		used += t.cpus
		if c.byState && g.chosen {
			g.colour, g.chosen = plain, false // a full block would vanish in reverse video
		}
		fill(g, used, 1)
	}
	if cpusInUse(n) > used { // jobs that the caller may not see
		fill(busy, cpusInUse(n), 1)
	}
	fill(c.unusedGlyph(n), n.CPUs(), 0)
	return glyphs
}

// blend draws several nodes as one character: a shade for how much of them is in use, or else their commonest state.
func (c *chart) blend(nodes []*view.Node) glyph {
	g, counts := blank, map[glyph]int{}
	var used, total int
	var chosen bool
	for _, n := range nodes {
		if isHole(n) {
			continue
		}
		v := c.unusedGlyph(n)
		chosen = chosen || v.chosen || slices.ContainsFunc(c.occupants[n], func(t occupant) bool { return t.job == c.chosen })
		v.chosen = false
		used += cpusInUse(n)
		total += n.CPUs()
		counts[v]++
		if counts[v] > counts[g] {
			g = v
		}
	}
	if levels := []rune(shades); used > 0 && (g == idle || 2*used >= total) {
		g = glyph{char: levels[min(used, total)*(len(levels)-1)/total], colour: green}
	}
	if mark, marked := c.marks[c.chosen]; chosen && marked {
		g = markGlyph(mark)
	}
	g.chosen = chosen
	return g
}

func (c *chart) legend() string {
	var items []string
	add := func(g glyph, meaning string) { items = append(items, paint(g)+" "+tint(grey).Render(meaning)) }
	if c.byState || c.zoom.nodes > 1 {
		add(busy, "in use")
	} else {
		add(markGlyph(0), "job")
	}
	add(idle, "idle")
	shown := map[rune]bool{}
	for _, n := range c.Members {
		shown[c.unusedGlyph(n).char] = true
	}
	meanings := [...]string{"transit", "reserved", "drained", "down"}
	for i, g := range [...]glyph{transit, reserved, drained, down} {
		if shown[g.char] {
			add(g, meanings[i])
		}
	}
	if len(c.planned) > 0 {
		add(glyph{char: ' ', colour: grey, chosen: true}, "planned for the job")
	}
	if c.zoom.nodes > 1 {
		items = append(items, tint(grey).Render(strconv.Itoa(c.zoom.nodes)+" nodes a cell"))
	}
	return strings.Join(items, "  ")
}
