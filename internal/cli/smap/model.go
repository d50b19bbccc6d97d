package smap

import (
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	tea "charm.land/bubbletea/v2"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/view"
	"github.com/sluice-hpc/sluice/internal/slurm/view/smapview"
)

// model is what the screen shows.
type model struct {
	once     bool
	interval time.Duration
	cancel   func(*api.JobRef) error

	now      *snapshot
	layout   smapview.Layout
	sections []smapview.Section
	byState  bool
	filter   string
	// listed are the jobs that pass the filter; cursor and top are positions among them.
	listed      []view.Job
	cursor, top int
	// scroll is the map's first line.
	scroll        int
	width, height int

	typing, detailed bool
	// toCancel is the job to cancel if the next key is y.
	toCancel *api.JobRef
	// notice is shown until the next key, and outageText until the next snapshot.
	notice, outageText string
}

type (
	outage struct{ error }
	notice string
)

func (m *model) Init() tea.Cmd { return m.tick() }

func (m *model) tick() tea.Cmd {
	return tea.Tick(m.interval, func(now time.Time) tea.Msg { return now })
}

func (m *model) Update(message tea.Msg) (tea.Model, tea.Cmd) {
	switch message := message.(type) {
	case *snapshot:
		m.take(message)
	case outage:
		m.outageText, m.notice = message.Error(), ""
	case time.Time:
		if m.outageText == "" {
			m.now.advance(message)
		}
		return m, m.tick()
	case notice:
		m.notice = string(message)
	case tea.WindowSizeMsg:
		m.width, m.height = message.Width, message.Height
	case tea.KeyPressMsg:
		return m, m.press(message)
	}
	return m, nil
}

// take shows a new snapshot. It moves to another layout if the cluster no longer has the current one.
func (m *model) take(s *snapshot) {
	m.now, m.outageText = s, ""
	m.sections = nil
	if m.layout != "" {
		m.sections = smapview.Divide(s.Cluster, m.layout, cli.UID())
	}
	if len(m.sections) == 0 {
		m.nextLayout()
	}
	m.list()
}

// nextLayout moves on to the next layout that the cluster has.
func (m *model) nextLayout() {
	for range smapview.Layouts {
		m.layout = smapview.Layouts[(slices.Index(smapview.Layouts, m.layout)+1)%len(smapview.Layouts)]
		m.sections = smapview.Divide(m.now.Cluster, m.layout, cli.UID())
		m.scroll = 0
		if len(m.sections) > 0 {
			return
		}
	}
}

// list applies the filter, and keeps the cursor on its job.
func (m *model) list() {
	was, _ := m.selected()
	m.listed = m.now.jobs
	if words := strings.Fields(strings.ToLower(m.filter)); len(words) > 0 {
		m.listed = slices.DeleteFunc(slices.Clone(m.listed), func(j view.Job) bool {
			line := strings.ToLower(j.Label() + " " + j.Name + " " + j.Owner.User + " " + j.Partition() + " " +
				job.StateName(job.Shown(j.Job)) + " " + j.NodesOrReason())
			return slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(line, word) })
		})
	}
	if i := slices.IndexFunc(m.listed, func(j view.Job) bool { return j.Id == was.GetId() }); i >= 0 {
		m.cursor = i
	}
	m.move(0)
}

func (m *model) selected() (view.Job, bool) {
	if m.cursor >= len(m.listed) {
		return view.Job{}, false
	}
	return m.listed[m.cursor], true
}

func (m *model) move(by int) { m.cursor = max(0, min(m.cursor+by, len(m.listed)-1)) }

func (m *model) press(key tea.KeyPressMsg) tea.Cmd {
	name, toCancel := key.String(), m.toCancel
	m.notice, m.toCancel = "", nil
	switch {
	case name == "ctrl+c":
		return tea.Quit
	case name == "ctrl+z":
		return tea.Suspend
	case toCancel != nil && name == "y":
		return func() tea.Msg {
			if err := m.cancel(toCancel); err != nil {
				return notice("Job " + job.RefText(toCancel) + ": " + err.Error())
			}
			return notice("Cancelled job " + job.RefText(toCancel))
		}
	case toCancel != nil:
	case m.typing:
		m.edit(name, key.Text)
	case name == "q":
		return tea.Quit
	default:
		m.navigate(name)
	}
	return nil
}

func (m *model) edit(key, text string) {
	switch key {
	case "enter":
		m.typing = false
	case "esc":
		m.typing, m.filter = false, ""
	case "backspace":
		_, size := utf8.DecodeLastRuneInString(m.filter)
		m.filter = m.filter[:len(m.filter)-size]
	default:
		m.filter += text
	}
	m.list()
}

func (m *model) navigate(key string) {
	page := max(1, m.height/3)
	moves := map[string]int{
		"up": -1, "k": -1, "down": 1, "j": 1, "pgup": -page, "pgdown": page,
		"home": -len(m.listed), "g": -len(m.listed), "end": len(m.listed), "G": len(m.listed),
	}
	m.move(moves[key])
	switch key {
	case "enter":
		m.detailed = !m.detailed
	case "esc":
		if !m.detailed {
			m.filter = ""
		}
		m.detailed = false
		m.list()
	case "/":
		m.typing, m.detailed = true, false
	case "v":
		m.nextLayout()
	case "c":
		m.byState = !m.byState
	case "[":
		m.scroll = max(0, m.scroll-page)
	case "]":
		m.scroll += page
	case "x":
		if j, ok := m.selected(); ok {
			m.toCancel = j.Ref()
		}
	}
}
