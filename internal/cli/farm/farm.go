// Package farm is `sluice farm`, which runs a file of commands across an allocation.
package farm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/cli/allocation"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
	"github.com/sluice-hpc/sluice/internal/tools/farm"
)

// Command is `sluice farm`.
var Command = &cli.Command{
	Name:     "farm",
	Summary:  "Run one shell command per line of a file, across an allocation.",
	Operands: "FILE",
	Details: "Results go to FILE.farm: what line N printed is in N.out. Run the same command again to\n" +
		"go on where it stopped. Outside a job it takes an allocation, by default of one whole node.",
	Options: func() []getopt.Spec { return cli.Specs(options()) },
	Run:     run,
}

// Worker is what Command starts on each node.
var Worker = &cli.Command{
	Name: "farm-worker",
	Run:  func(context.Context, *cli.Call) error { return farm.Work(os.Stdin, os.Stdout) },
}

type settings struct {
	balance       farm.Balance
	retries, cpus int
	atOnce        int // 0 for as many as the CPUs allow
	results       string
	status        bool
	request       []string // for salloc
}

type option = cli.Option[settings]

func options() []option {
	forSalloc := func(long string, short rune, value, help string) option {
		return option{
			Spec: getopt.Spec{Long: long, Short: short, Value: value, Help: "outside a job: " + help},
			Set: func(s *settings, v string) error {
				s.request = append(s.request, "--"+long+"="+v)
				return nil
			},
		}
	}
	return []option{
		{
			Spec: getopt.Spec{Long: "balance", Value: "WAY", Help: "dynamic (the default), weighted or round-robin"},
			Set: func(s *settings, v string) error {
				s.balance = farm.Balance(v)
				if !slices.Contains([]farm.Balance{farm.Dynamic, farm.Weighted, farm.RoundRobin}, s.balance) {
					return fmt.Errorf("%q is not dynamic, weighted or round-robin", v)
				}
				return nil
			},
		},
		{
			Spec: getopt.Spec{Long: "retries", Value: "N", Help: "run a task that fails up to N more times"},
			Set:  func(s *settings, v string) error { return setNumber(&s.retries, v, 0) },
		},
		{
			Spec: getopt.Spec{
				Long: "cpus-per-task", Short: 'c', Value: "N", Help: "CPUs for each task; by default the job's own setting, or 1",
			},
			Set: func(s *settings, v string) error { return setNumber(&s.cpus, v, 1) },
		},
		{
			Spec: getopt.Spec{Long: "results", Value: "DIR", Help: "keep the results here, in place of FILE.farm"},
			Set:  func(s *settings, v string) error { s.results = v; return nil },
		},
		{
			Spec: getopt.Spec{Long: "status", Help: "list each task's result, and run nothing"},
			Set:  func(s *settings, _ string) error { s.status = true; return nil },
		},
		{
			Spec: getopt.Spec{
				Long: "ntasks", Short: 'n', Value: "N", Help: "run at most N tasks at once; outside a job, ask for their CPUs",
			},
			Set: func(s *settings, v string) error { return setNumber(&s.atOnce, v, 1) },
		},
		forSalloc("nodes", 'N', "N", "how many nodes to take"),
		forSalloc("time", 't', "MINUTES", "the time limit"),
		forSalloc("partition", 'p', "NAME", "the partition"),
		forSalloc("account", 'A', "NAME", "the account"),
		forSalloc("qos", 'q', "NAME", "the quality of service"),
		forSalloc("gres", 0, "LIST", "GPUs and other resources on each node, as in gpu:4"),
		forSalloc("gpus-per-task", 0, "N", "GPUs for each task, or part of one, as in 0.25"),
		forSalloc("mem-per-cpu", 0, "MB", "memory for each CPU"),
	}
}

func setNumber(target *int, value string, least int) (err error) {
	if *target, err = strconv.Atoi(value); err != nil || *target < least {
		return fmt.Errorf("%q is not a whole number of %d or more", value, least)
	}
	return nil
}

func run(_ context.Context, c *cli.Call) error {
	s := settings{balance: farm.Dynamic}
	operands, err := cli.Parse(c, options(), &s, getopt.Anywhere)
	if err != nil {
		return err
	}
	if len(operands) != 1 {
		return errors.New("name one file of commands")
	}
	tasks, err := readTasks(operands[0])
	if err != nil {
		return err
	}
	s.results = cmp.Or(s.results, operands[0]+".farm")
	dir, err := filepath.Abs(s.results)
	if err != nil {
		return err
	}
	record := farm.Record(dir)
	if s.status {
		return list(c, record, tasks)
	}
	lock, err := record.Lock()
	if err != nil {
		return err
	}
	defer lock.Close()
	history, err := record.History()
	if err != nil {
		return err
	}
	f := &farm.Farm{Record: record, Run: history.Runs + 1, Balance: s.balance, Retries: s.retries}
	if f.Tasks, f.Tally, err = history.Remaining(tasks, s.retries); err != nil {
		return fault.From(fmt.Errorf("%s: %w", operands[0], err)).
			Hintf("add new tasks at the end of the file, or remove %s to start again", s.results)
	}
	if len(f.Tasks) == 0 {
		return reportOutcome(c, f.Tally, s.results)
	}
	if !allocation.Inside() {
		return s.allocate(operands[0])
	}
	return s.work(c, f)
}

func readTasks(path string) ([]farm.Task, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a plain file, which the farm needs so that it can resume", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	tasks, err := farm.ReadTasks(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return tasks, nil
}

// allocate serves a farm that was started outside a job. It replaces this process with a salloc,
// which runs the same farm inside the new job.
func (s *settings) allocate(file string) error {
	request := append([]string{"sluice", "salloc", "--job-name=farm", "--no-kill"}, s.request...)
	inside := []string{
		allocation.Self(), "farm", "--balance=" + string(s.balance), "--retries=" + strconv.Itoa(s.retries),
		"--results=" + s.results,
	}
	if tasks := "--ntasks=" + strconv.Itoa(s.atOnce); s.atOnce > 0 {
		request = append(request, tasks)
		inside = append(inside, tasks)
	} else {
		request = append(request, "--exclusive")
	}
	if s.cpus > 0 {
		request = append(request, "--cpus-per-task="+strconv.Itoa(s.cpus))
	}
	return syscall.Exec(allocation.Self(), slices.Concat(request, inside, []string{"--", file}), os.Environ())
}

func (s *settings) nodes() ([]farm.Node, error) {
	names, err := allocation.Nodes()
	if err != nil {
		return nil, err
	}
	cpus, err := allocation.CPUs(len(names))
	if err != nil {
		return nil, err
	}
	ofJob, _ := strconv.Atoi(os.Getenv("SLURM_CPUS_PER_TASK"))
	each := cmp.Or(s.cpus, max(ofJob, 1))
	var nodes []farm.Node
	for i, name := range names {
		if cpus[i] >= each {
			nodes = append(nodes, farm.Node{Name: name, Slots: cpus[i] / each})
		}
	}
	if len(nodes) == 0 {
		return nil, fmt.Errorf("a task needs %d CPUs, and the job has at most %d on a node", each, slices.Max(cpus))
	}
	if s.atOnce > 0 {
		nodes = farm.Limit(nodes, s.atOnce)
	}
	return nodes, nil
}

func (s *settings) work(c *cli.Call, f *farm.Farm) (err error) {
	if len(s.request) > 0 {
		c.Notef("%s: no effect, as the farm uses the job that it runs in", strings.Join(s.request, " "))
	}
	if f.Nodes, err = s.nodes(); err != nil {
		return err
	}
	meter := newMeter(c, f.Tally)
	f.Progress, f.Interval = meter.show, meter.interval()
	f.Start = func(node farm.Node) *exec.Cmd {
		cmd := allocation.OnNode(node.Name, "farm", allocation.Self(), Worker.Name)
		cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // Ctrl-C ends us, and that ends the workers' input
		return cmd
	}
	f.Lost = func(node farm.Node, cause error) {
		meter.clear()
		c.Notef("lost the worker on %s (%v); any other nodes take its tasks", node.Name, cause)
	}
	tally := f.Do()
	meter.clear()
	return reportOutcome(c, tally, s.results)
}
