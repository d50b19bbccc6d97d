package stepio

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/step"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// gatherTime is how long a task's failure waits for others like it, to share their line.
const gatherTime = 100 * time.Millisecond

// completed is what --verbose says of tasks that did not fail.
const completed = "Completed"

// results is how the tasks have ended so far.
type results struct {
	// ended holds the exit of each task that has one.
	ended map[int]*api.Exit
	// failures are not reported yet, and due fires when they must be.
	failures []failure
	due      <-chan time.Time
	worst    *api.Exit
	// verdict, if set, stands for the whole step whatever its tasks did.
	override *api.Exit
	stop     *hostpb.StepStop
	// resumes says that a node has failed, and the step is to be started again.
	resumes bool
}

type failure struct {
	node, rank int
	text       string
}

func (t *results) worsen(exit *api.Exit) {
	if t.worst == nil || job.Status(exit) > job.Status(t.worst) {
		t.worst = exit
	}
}

func (c *client) say(format string, args ...any) {
	c.writing.Lock()
	defer c.writing.Unlock()
	_, _ = io.WriteString(c.Stderr, c.lines(c.Name+": "+fmt.Sprintf(format, args...)+"\n")) // there is nowhere else to say it
}

func (c *client) inform(format string, args ...any) {
	if !c.Quiet {
		c.say(format, args...)
	}
}

// lines makes text fit for a terminal in raw mode.
func (c *client) lines(text string) string {
	if c.raw.Load() {
		return strings.ReplaceAll(text, "\n", "\r\n")
	}
	return text
}

func (c *client) taskExited(node uint32, e *hostpb.TaskExit) {
	t := &c.results
	if t.ended == nil {
		t.ended = map[int]*api.Exit{}
	}
	exit := cmp.Or(e.Exit, &api.Exit{})
	t.ended[int(e.Rank)] = exit
	t.worsen(exit)
	var text string
	switch {
	case e.OutOfMemory:
		text = "Out Of Memory"
	case exit.Signal != 0:
		text = units.SignalText(syscall.Signal(exit.Signal))
		if e.CoreDumped {
			text += " (core dumped)"
		}
	case exit.Code != 0 && c.steps[0].spec.GetKind() != hostpb.StepKind_STEP_INTERNAL: // a helper has said why itself
		text = fmt.Sprint("Exited with exit code ", exit.Code)
	case c.Verbose && c.steps[0].spec.GetKind() == hostpb.StepKind_STEP_ORDINARY:
		text = completed
	default:
		return
	}
	t.failures = append(t.failures, failure{int(node), int(e.Rank), text})
	if t.due == nil {
		t.due = time.After(gatherTime)
	}
}

func (c *client) reportExits() {
	t := &c.results
	slices.SortFunc(t.failures, func(a, b failure) int { return a.rank - b.rank })
	var order []failure
	groups := map[failure][]int{}
	for _, f := range t.failures {
		key := failure{node: f.node, text: f.text}
		if groups[key] == nil {
			order = append(order, key)
		}
		groups[key] = append(groups[key], f.rank)
	}
	for _, key := range order {
		prefix := "error: "
		if key.text == completed {
			prefix = ""
		}
		if key.node < len(c.world.Nodes) {
			c.say("%s%s: %s: %s", prefix, c.world.Nodes[key.node], taskList(groups[key]), key.text)
		}
	}
	t.failures, t.due = nil, nil
}

// taskList names rising ranks, such as "task 3" or "tasks 0-2,5".
func taskList(ranks []int) string {
	if len(ranks) == 1 {
		return "task " + strconv.Itoa(ranks[0])
	}
	var ranges []string
	for len(ranks) > 0 {
		n := 1
		for n < len(ranks) && ranks[n] == ranks[0]+n {
			n++
		}
		text := strconv.Itoa(ranks[0])
		if n > 1 {
			text += "-" + strconv.Itoa(ranks[n-1])
		}
		ranges, ranks = append(ranges, text), ranks[n:]
	}
	return "tasks " + strings.Join(ranges, ",")
}

// announceLaunch answers --verbose.
func (c *client) announceLaunch(s *remoteStep) {
	if s.spec.Kind == hostpb.StepKind_STEP_INTERNAL {
		c.say("jobid      = %d", s.jobID)
		c.say("node_list  = %s", s.allocation.Step.Nodes)
		return
	}
	for _, share := range s.allocation.Shares {
		var ranks []int
		for _, task := range share.Tasks {
			ranks = append(ranks, int(s.world.FirstRank+task))
		}
		_, list, _ := strings.Cut(taskList(ranks), " ")
		if len(share.Tasks) > 1 {
			list = "[" + list + "]"
		}
		c.say("launching StepId=%s on host %s, %d tasks: %s", label(s), share.Node, len(share.Tasks), list)
	}
}

func (c *client) reportStates() {
	for _, s := range c.steps {
		var running, failed, exited []int
		for task := range int(s.allocation.Step.Tasks) {
			switch rank := int(s.world.FirstRank) + task; {
			case c.results.ended[rank] == nil:
				running = append(running, rank)
			case job.Status(c.results.ended[rank]) != 0:
				failed = append(failed, rank)
			default:
				exited = append(exited, rank)
			}
		}
		for i, ranks := range [...][]int{running, failed, exited} {
			if len(ranks) > 0 {
				c.say("StepId=%s %s: %s", label(s), taskList(ranks), [...]string{"running", "exited abnormally", "exited"}[i])
			}
		}
	}
}

// stopping reports that a step is being ended, and ends the steps that started with it.
func (c *client) stopping(s *remoteStep, stop *hostpb.StepStop) {
	t := &c.results
	if t.stop != nil && !step.Overrules(stop, t.stop) {
		return
	}
	t.stop = stop
	c.reportExits()
	switch {
	case stop.Exit != nil:
		t.override = stop.Exit
		c.say("error: %s", stop.Cause)
	case !stop.Silent:
		c.inform("Job step aborted: Waiting up to %d seconds for job step to finish.", s.allocation.KillWait+2)
	}
	c.stop(&hostpb.StepStop{Graceful: stop.Graceful, Silent: stop.Silent, Signal: stop.Signal})
}

func (c *client) nodeEnded(end *hostpb.NodeEnd) {
	c.reportExits()
	switch {
	case end.OutOfMemory:
	case end.LaunchFailed:
		c.say("error: Task launch failed on %s", end.Cause)
	case end.Lost:
		c.say("error: Node failure: %s", end.Cause)
	default:
		return
	}
	c.results.override = cmp.Or(c.results.override, &api.Exit{Code: 1})
}

// outputFailed ends a step whose output has nowhere to go.
func (c *client) outputFailed(err error) {
	if errors.Is(err, syscall.EPIPE) {
		c.results.override = &api.Exit{Signal: uint32(syscall.SIGPIPE)}
	} else {
		c.results.override = &api.Exit{Code: 1}
		c.say("error: the step's output is incomplete: %v", err)
	}
	c.stop(&hostpb.StepStop{Silent: true})
}

func (c *client) finalExit() *api.Exit {
	t := &c.results
	c.reportExits()
	exit := cmp.Or(t.override, t.worst, &api.Exit{})
	if cause := t.stop.GetCause(); cause != "" && t.stop.Exit == nil && job.Status(exit) != 0 {
		c.say("hint: %s", cause)
	}
	return exit
}
