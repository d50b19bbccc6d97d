// Package smap draws a live map of the cluster's nodes, beside its queue.
//
// It is a Bubble Tea program. A goroutine fetches a snapshot whenever the cluster changes (smap.go), the model takes in
// snapshots and keys (model.go), view.go lays out the screen, and chart.go draws the nodes at the largest zoom that fits.
package smap

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"
	"golang.org/x/term"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/home"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/client/fetch"
	"github.com/sluice-hpc/sluice/internal/net/rpc"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
	"github.com/sluice-hpc/sluice/internal/slurm/view/smapview"
)

// Command is smap.
var Command = &cli.Command{
	Name:    "smap",
	Slurm:   true,
	Summary: "Watch a map of the nodes, beside the queue.",
	Details: "Keys: up and down select a job, Enter shows its details, x cancels it, / filters the queue,\n" +
		"v changes the layout, c colours by job or by state, [ and ] scroll the map, and q quits.",
	Options: func() []getopt.Spec { return cli.Specs(optionTable()) },
	Run:     run,
}

const (
	// minFetchGap is the least time between two fetches, so that a burst of changes costs few.
	minFetchGap = 250 * time.Millisecond
	// After a fetch, smap rests restFactor times as long as it took, so that a long queue cannot keep the controller busy.
	restFactor = 4
	// defaultInterval is how often the jobs' times are brought up to date.
	defaultInterval = 5 * time.Second
	// onceWidth and onceMapHeight shape a frame that goes to no terminal.
	onceWidth, onceMapHeight = 100, 30
)

func optionTable() []cli.Option[model] {
	return []cli.Option[model]{
		{
			Spec: getopt.Spec{Long: "once", Short: 'c', Aliases: []string{"commandline"}, Help: "print one plain frame"},
			Set:  cli.Flag(func(m *model) *bool { return &m.once }),
		},
		{
			Spec: getopt.Spec{Long: "view", Value: "LAYOUT", Help: "lay the nodes out by partition, switch or torus"},
			Set: func(m *model, value string) error {
				m.layout = smapview.Layout(value)
				if !slices.Contains(smapview.Layouts, m.layout) {
					return fault.Unknown("Invalid --view", "layout", value,
						[]string{string(smapview.ByPartition), string(smapview.BySwitch), string(smapview.ByTorus)})
				}
				return nil
			},
		},
		cli.Switch("state", 0, "colour the nodes by state, not by job", func(m *model) *bool { return &m.byState }),
		{
			Spec: getopt.Spec{Long: "filter", Value: "WORDS", Help: "list only the jobs whose line has all these words"},
			Set:  cli.Text(func(m *model) *string { return &m.filter }),
		},
		{
			Spec: getopt.Spec{
				Long: "iterate", Short: 'i', Value: "SECONDS", Help: "bring the jobs' times up to date this often (default 5)",
			},
			Set: func(m *model, value string) (err error) { m.interval, err = cli.Interval(value); return err },
		},
	}
}

func run(ctx context.Context, c *cli.Call) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	cluster := client.New()
	m := &model{interval: defaultInterval, cancel: func(ref *api.JobRef) error { return cancelJob(ctx, cluster, ref) }}
	operands, err := cli.Parse(c, optionTable(), m, getopt.Anywhere)
	if err != nil {
		return err
	}
	if len(operands) > 0 {
		return fault.Hintf(fault.Kind("Unrecognized option: "+operands[0]), "--filter narrows the queue")
	}
	first, err := fetchSnapshot(ctx, cluster, nil)
	if err != nil {
		return err
	}
	if m.layout != "" && len(smapview.Divide(first.Cluster, m.layout, cli.UID())) == 0 {
		return fault.Hintf("Invalid --view", "this cluster has no %s", m.layout)
	}
	m.take(first)
	if m.once || !term.IsTerminal(int(os.Stdout.Fd())) {
		for _, line := range m.plainFrame(frameWidth()) {
			fmt.Fprintln(c.Out, strings.TrimRight(ansi.Strip(line), " "))
		}
		return nil
	}
	folder, err := home.Find()
	if err != nil {
		return err
	}
	cluster = client.At(folder) // a map that is left open must not start a cluster that was stopped
	program := tea.NewProgram(m, tea.WithContext(ctx), tea.WithFPS(20))
	go follow(ctx, cluster, first, program.Send)
	_, err = program.Run()
	return err
}

func frameWidth() int {
	if width, _, err := term.GetSize(int(os.Stdout.Fd())); err == nil && width > 0 {
		return width
	}
	if width, err := strconv.ParseUint(os.Getenv("COLUMNS"), 10, 12); err == nil && width > 0 {
		return int(width)
	}
	return onceWidth
}

func cancelJob(ctx context.Context, cluster *client.Client, ref *api.JobRef) error {
	results, err := cluster.Sluice().Cancel(ctx, &api.CancelRequest{Filter: &api.JobFilter{Jobs: []*api.JobRef{ref}}})
	if len(results.GetFaults()) > 0 {
		return fault.FromProto(results.Faults[0].Fault)
	}
	return err
}

func fetchSnapshot(ctx context.Context, cluster *client.Client, previous *snapshot) (*snapshot, error) {
	nodes, err := fetch.Cluster(ctx, cluster)
	if err != nil {
		return nil, err
	}
	queue, err := fetch.Jobs(ctx, cluster, &api.ListJobsRequest{Brief: true})
	if err != nil {
		return nil, err
	}
	queue.TaskListWidth = cli.TaskListWidth()
	return newSnapshot(nodes, queue, previous), nil
}

// follow sends a snapshot, or an outage, whenever the cluster changes.
func follow(ctx context.Context, cluster *client.Client, last *snapshot, send func(tea.Msg)) {
	changed := make(chan struct{}, 1)
	go watch(ctx, cluster, changed, send)
	for {
		select {
		case <-ctx.Done():
			return
		case <-changed:
		}
		began := time.Now()
		if next, err := fetchSnapshot(ctx, cluster, last); err != nil {
			send(outage{err})
		} else {
			last = next
			send(next)
		}
		time.Sleep(max(minFetchGap, restFactor*time.Since(began)))
	}
}

// watch signals on changed at each change in the cluster. It also does so when the stream breaks, as changes may be missed then.
func watch(ctx context.Context, cluster *client.Client, changed chan<- struct{}, send func(tea.Msg)) {
	for pace := new(rpc.Backoff); ; {
		for _, err := range client.Stream(ctx, cluster.Sluice().WatchCluster, &api.WatchClusterRequest{}) {
			if fault.Is(err, fault.Unreachable) {
				send(outage{err})
			}
			select {
			case changed <- struct{}{}:
			default:
			}
		}
		if pace.Wait(ctx) != nil {
			return
		}
	}
}
