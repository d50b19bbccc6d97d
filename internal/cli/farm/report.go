package farm

import (
	"fmt"
	"os"
	"time"

	"golang.org/x/term"

	"github.com/sluice-hpc/sluice/internal/base/printable"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/tools/farm"
)

// meter shows progress: in place on a terminal, and as an occasional line in a log.
type meter struct {
	call     *cli.Call
	start    time.Time
	left     int // at the start
	terminal bool
}

func newMeter(c *cli.Call, t farm.Tally) *meter {
	return &meter{call: c, start: time.Now(), left: t.Left(), terminal: term.IsTerminal(int(os.Stderr.Fd()))}
}

func (m *meter) interval() time.Duration {
	if m.terminal {
		return time.Second / 2
	}
	return time.Minute
}

func (m *meter) show(t farm.Tally) {
	text := counts(t)
	if ended := m.left - t.Left(); ended > 0 {
		text += ", about " + units.Compact(int64(time.Since(m.start).Seconds()*float64(t.Left())/float64(ended))+1) + " left"
	}
	if !m.terminal {
		m.call.Sayf("%s", text)
		return
	}
	fmt.Fprintf(m.call.Err, "\r%s: %s\x1b[K", m.call.Name(), text)
}

func (m *meter) clear() {
	if m.terminal {
		fmt.Fprint(m.call.Err, "\r\x1b[K")
	}
}

func counts(t farm.Tally) string {
	return fmt.Sprintf("%d of %d succeeded, %d failed", t.Succeeded, t.Total, t.Failed)
}

func reportOutcome(c *cli.Call, t farm.Tally, results string) error {
	c.Sayf("%s; results are in %s", counts(t), results)
	if t.Failed > 0 {
		c.Hintf("--status lists the tasks that failed, and --retries runs them again")
	}
	if t.Left() > 0 {
		c.Errorf("%d tasks have not run, and no node is left", t.Left())
		c.Hintf("the same command goes on from here")
	}
	if t.Succeeded < t.Total {
		return cli.Exit(1)
	}
	return nil
}

func list(c *cli.Call, record farm.Record, tasks []farm.Task) error {
	history, err := record.History()
	if err != nil {
		return err
	}
	const row = "%7v %-9s %4v %8v %9s %-10s %s\n"
	fmt.Fprintf(c.Out, row, "LINE", "STATE", "EXIT", "ATTEMPTS", "SECONDS", "NODE", "COMMAND")
	for _, t := range tasks {
		command := printable.Text(string(t.Command))
		outcome, attempts := history.Of(t)
		if attempts == 0 {
			fmt.Fprintf(c.Out, row, t.Line, "PENDING", "-", 0, "-", "-", command)
			continue
		}
		state := "COMPLETED"
		if outcome.Status != 0 {
			state = "FAILED"
		}
		fmt.Fprintf(c.Out, row, t.Line, state, outcome.Status, attempts, fmt.Sprintf("%.3f", outcome.Elapsed.Seconds()),
			outcome.Node, command)
	}
	return nil
}
