// Package simulate replays a log of jobs under several scheduling policies, and compares them.
package simulate

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/term"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/core/sim"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
)

// Command is sluice simulate.
var Command = &cli.Command{
	Name: "simulate", Summary: "Replay a log of jobs under several scheduling policies.", Operands: "TRACE.swf[.gz] | --history",
	Details: "The policies are fcfs, easy, adaptive and, with --config or --history, current.\n" +
		"With no --policy, all are compared, or adaptive alone is run for --jobs-csv.\n" +
		"--suspend-time runs current or else adaptive, and adds the node-hours powered and the number of boots.",
	Options: func() []getopt.Spec { return cli.Specs(optionTable()) },
	Run:     run,
}

type options struct {
	config, csv, chart, since string
	policies                  []string
	history                   bool
	suspendTimes              []int64
	bootTime                  int64
}

func optionTable() []cli.Option[options] {
	return []cli.Option[options]{
		{
			Spec: getopt.Spec{Long: "policy", Value: "NAMES", Help: "the policies to run, separated by commas"},
			Set: func(o *options, value string) error {
				o.policies = append(o.policies, strings.Split(value, ",")...)
				return nil
			},
		},
		{
			Spec: getopt.Spec{Long: "config", Value: "FILE", Help: "replay on the nodes and partitions of this slurm.conf"},
			Set:  cli.Text(func(o *options) *string { return &o.config }),
		},
		cli.Switch("history", 0, "replay the jobs that this cluster has run", func(o *options) *bool { return &o.history }),
		{
			Spec: getopt.Spec{Long: "since", Value: "TIME", Help: "with --history, leave out the jobs that ended before this"},
			Set:  cli.Text(func(o *options) *string { return &o.since }),
		},
		{
			Spec: getopt.Spec{
				Long: "suspend-time", Value: "SECONDS", Help: "compare these values of SuspendTime, such as 60,900,INFINITE",
			},
			Set: func(o *options, list string) error {
				for text := range strings.SplitSeq(list, ",") {
					seconds, err := parseSeconds("suspend-time", text, true)
					if err != nil {
						return err
					}
					o.suspendTimes = append(o.suspendTimes, seconds)
				}
				return nil
			},
		},
		{
			Spec: getopt.Spec{
				Long: "boot-time", Value: "SECONDS", Help: "how long a node takes to power up, if not its ResumeTimeout",
			},
			Set: func(o *options, text string) (err error) {
				o.bootTime, err = parseSeconds("boot-time", text, false)
				return err
			},
		},
		{
			Spec: getopt.Spec{Long: "jobs-csv", Value: "FILE", Help: "write each job's start and end under one policy"},
			Set:  cli.Text(func(o *options) *string { return &o.csv }),
		},
		{
			Spec: getopt.Spec{Long: "svg", Value: "FILE", Help: "draw a chart of the waits"},
			Set:  cli.Text(func(o *options) *string { return &o.chart }),
		},
	}
}

func parseSeconds(option, text string, mayBeEndless bool) (int64, error) {
	if mayBeEndless && units.IsUnlimited(text) {
		return -1, nil
	}
	seconds, err := strconv.ParseUint(text, 10, 31)
	if err != nil || seconds == 0 {
		return 0, fmt.Errorf("--%s takes a number of seconds from 1, not %q", option, text)
	}
	return int64(seconds), nil
}

// withPower returns each policy once for each SuspendTime that is to be compared.
func (o *options) withPower(policies []sim.Policy) (all []sim.Policy, _ error) {
	times := o.suspendTimes
	if times == nil {
		times = []int64{0}
	}
	for _, p := range policies {
		for _, p.SuspendTime = range times {
			p.BootTime = o.bootTime
			all = append(all, p)
		}
	}
	if len(o.suspendTimes) > 1 && o.csv+o.chart != "" {
		return nil, fault.New("--jobs-csv and --svg take one --suspend-time")
	}
	return all, nil
}

func run(ctx context.Context, c *cli.Call) error {
	o := &options{}
	operands, err := cli.Parse(c, optionTable(), o, getopt.Anywhere)
	if err != nil {
		return err
	}
	policies, err := o.choosePolicies()
	if err != nil {
		return err
	}
	if policies, err = o.withPower(policies); err != nil {
		return err
	}
	workload, err := o.load(ctx, c, operands)
	if err != nil {
		return err
	}
	results, err := replayAll(ctx, c, workload, policies)
	if err != nil {
		return err
	}
	if o.bootTime != 0 && !results[0].SavesPower {
		c.Notef("--boot-time has no effect without --suspend-time, or power saving in the configuration")
	}
	report(c, workload, results)
	if err := save(o.csv, results[0].WriteCSV); err != nil {
		return err
	}
	return save(o.chart, func(w io.Writer) error { return sim.WriteChart(w, results) })
}

func (o *options) choosePolicies() (chosen []sim.Policy, err error) {
	all := slices.DeleteFunc(sim.Policies(), func(p sim.Policy) bool {
		return p.Name == sim.Current && o.config == "" && !o.history
	})
	switch {
	case o.policies != nil:
	case o.csv == "" && o.suspendTimes == nil:
		return all, nil
	case o.suspendTimes != nil && all[0].Name == sim.Current:
		return all[:1], nil
	default:
		o.policies = []string{"adaptive"}
	}
	var names []string
	for _, p := range all {
		names = append(names, p.Name)
	}
	for _, name := range o.policies {
		i := slices.Index(names, name)
		if i < 0 {
			return nil, fault.Unknown("Invalid policy", "policy", name, names)
		}
		if !slices.Contains(chosen, all[i]) {
			chosen = append(chosen, all[i])
		}
	}
	if len(chosen) > 1 && o.csv != "" {
		return nil, fault.New("--jobs-csv takes the schedule of one policy, and several were named")
	}
	return chosen, nil
}

func replayAll(ctx context.Context, c *cli.Call, w *sim.Workload, policies []sim.Policy) ([]*sim.Result, error) {
	bar := &progress{to: c.Err, done: make([]int, len(policies)), total: len(policies) * len(w.Jobs)}
	if !term.IsTerminal(int(os.Stderr.Fd())) {
		bar.to = io.Discard
	}
	defer fmt.Fprint(bar.to, "\r\x1b[K")
	results := make([]*sim.Result, len(policies))
	group, ctx := errgroup.WithContext(ctx)
	for i, policy := range policies {
		group.Go(func() (err error) {
			results[i], err = sim.Replay(ctx, w, policy, func(done int) { bar.show(i, done) })
			return err
		})
	}
	return results, group.Wait()
}

type progress struct {
	sync.Mutex
	to    io.Writer
	done  []int
	total int
	shown time.Time
}

func (p *progress) show(replay, done int) {
	const width = 30
	p.Lock()
	defer p.Unlock()
	p.done[replay] = done
	if time.Since(p.shown) < 100*time.Millisecond {
		return
	}
	sum := 0
	for _, n := range p.done {
		sum += n
	}
	p.shown = time.Now()
	fmt.Fprintf(p.to, "\rreplaying [%-*s] %d%%", width, strings.Repeat("=", width*sum/p.total), 100*sum/p.total)
}

type row struct {
	sim.Summary
	*sim.Result
}

func report(c *cli.Call, w *sim.Workload, results []*sim.Result) {
	wait := func(letter byte, header string, of func(row) int64) format.Field[row] {
		return format.Text("", letter, header, func(r row) string { return units.Compact(of(r)) })
	}
	fields := format.Fields[row]{
		format.Text("", 'p', "POLICY", func(r row) string { return r.Policy.Name }),
		format.Count("", 'j', "JOBS", func(r row) int { return r.Ran }),
		format.Text("", 's', "SLOWDOWN", func(r row) string { return fmt.Sprintf("%.2f", r.Slowdown) }),
		wait('m', "MEAN_WAIT", func(r row) int64 { return int64(r.MeanWait + 0.5) }),
		wait('h', "MEDIAN_WAIT", func(r row) int64 { return r.Wait(0.5) }),
		wait('n', "P95_WAIT", func(r row) int64 { return r.Wait(0.95) }),
		wait('x', "MAX_WAIT", func(r row) int64 { return r.Wait(1) }),
		format.Text("", 'u', "UTILISATION", func(r row) string { return fmt.Sprintf("%.1f%%", 100*r.Utilisation) }),
		format.Text("", 't', "SUSPEND_TIME", func(r row) string {
			return format.Either(r.Policy.SuspendTime < 0, "INFINITE", format.IntOr(r.Policy.SuspendTime, "current"))
		}),
		format.Text("", 'o', "NODE_HOURS", func(r row) string { return fmt.Sprintf("%.1f", float64(r.NodeSeconds)/3600) }),
		format.Text("", 'b', "BOOTS", func(r row) string { return format.Int(r.Boots) }),
	}
	var rows []row
	noted := 0
	for _, result := range results {
		r := row{result.Summarise(), result}
		rows = append(rows, r)
		if r.LeftOut != noted && r.LeftOut > 0 {
			c.Notef("under %s, %d of %d jobs never ran; for the first, %s",
				r.Policy.Name, r.LeftOut, len(w.Jobs), result.WhyLeftOut)
			noted = r.LeftOut
		}
	}
	layout, _ := fields.Letters("%8p %.8j %.9s %.12m %.12h %.12n %.12x %.12u" +
		format.Either(results[0].SavesPower, " %.12t %.12o %.8b", ""))
	layout.Write(c.Out, rows, true)
}

func save(path string, write func(io.Writer) error) error {
	if path == "" {
		return nil
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := write(file); err != nil {
		return err
	}
	return file.Close()
}
