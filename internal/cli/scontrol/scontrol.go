// Package scontrol shows and changes jobs, nodes, partitions and reservations.
//
// Its commands are listed in verbs.go, and the things that it can show in show.go. The records that it prints are in
// slurm/view/scontrolview, and package slurm/keyvalue says where the keys of `update` are read.
package scontrol

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
)

// Command is scontrol.
var Command = &cli.Command{
	Name:     "scontrol",
	Slurm:    true,
	Scripted: true,
	Summary:  "Show or change jobs, nodes, partitions and reservations.",
	Operands: "[COMMAND]",
	Details: `Commands, which may be abbreviated; with none, they are read from standard input:
  show job|step|node|partition|reservation|licenses|topology [NAME]
  show config|daemons
  show assoc_mgr [users=|accounts=|qos=|flags=LIST]...
  show hostnames|hostlist|hostlistsorted LIST
  hold|uhold|release|requeue|requeuehold|suspend|resume JOBS
  update JobId=|StepId=|NodeName=|PartitionName=|ReservationName=NAME KEY=VALUE...
  create NodeName=|PartitionName=|ReservationName=NAME KEY=VALUE...
  delete NodeName=|PartitionName=|ReservationName=NAME
  write batch_script JOB [FILE], write config [FILE]
  reboot [ASAP] [FORCE] [nextstate=RESUME|DOWN] [reason=TEXT] NODES, cancel_reboot NODES
  power up|down [asap|force] NODES [reason=TEXT]
  top JOBS, wait_job JOB, notify JOB MESSAGE
  listpids [JOB[.STEP] [NODE]], listjobs [NODE], liststeps [NODE], pidinfo PID
  completing, ping, reconfigure`,
	Options:   func() []getopt.Spec { return cli.Specs(optionTable()) },
	Reference: reference,
	Run:       run,
}

// session is one run of scontrol, which may take many commands.
type session struct {
	*cli.Call
	cluster  *client.Client
	clusters string

	all, details, oneLine, quiet, json, done bool
}

var variables = []cli.Variable{
	{Name: "SCONTROL_ALL", Option: "all"},
	{Name: "SCONTROL_FEDERATION", Option: "federation"},
	{Name: "SCONTROL_FUTURE", Option: "future"},
	{Name: "SCONTROL_LOCAL", Option: "local"},
	{Name: "SCONTROL_SIBLING", Option: "sibling"},
	{Name: "SLURM_CLUSTERS", Option: "clusters"},
}

func optionTable() []cli.Option[session] {
	return cli.WithVariables(variables, append([]cli.Option[session]{
		cli.Switch("all", 'a', "include hidden partitions", func(s *session) *bool { return &s.all }),
		{
			Spec: getopt.Spec{Long: "hide", Help: "leave out hidden partitions (the default)"},
			Set:  func(s *session, _ string) error { s.all = false; return nil },
		},
		cli.Switch("details", 'd', "show the CPUs, memory and devices that are held", func(s *session) *bool {
			return &s.details
		}),
		cli.Switch("oneliner", 'o', "write each record on one line", func(s *session) *bool { return &s.oneLine }),
		cli.Switch("quiet", 'Q', "leave out notes and reports of success", func(s *session) *bool { return &s.quiet }),
		{
			Spec: getopt.Spec{
				Long: "clusters", Short: 'M', Aliases: []string{"cluster"}, Value: "NAME", Help: "this cluster's name",
			},
			Set: cli.Text(func(s *session) *string { return &s.clusters }),
		},
		{Spec: getopt.Spec{
			Long: "uid", Short: 'u', Value: "USER", Absent: "a command acts as the user who runs it; use sudo -u", Refused: true,
		}},
		{Spec: getopt.Spec{Long: "verbose", Short: 'v', Help: "count the jobs that are shown"}, Set: cli.Accept[session]},
		{Spec: getopt.Spec{Long: "future", Short: 'F', Absent: "no node is in the state FUTURE"}},
		{Spec: getopt.Spec{Long: "local"}, Set: cli.Accept[session]},
		{Spec: getopt.Spec{Long: "federation"}, Set: cli.Accept[session]},
		{Spec: getopt.Spec{Long: "sibling"}, Set: cli.Accept[session]},
	}, cli.DataOptions(func(s *session) *bool { return &s.json })...))
}

func run(ctx context.Context, c *cli.Call) error {
	s := &session{Call: c, cluster: client.New()}
	words, err := cli.ParseWithVariables(c, optionTable(), s)
	if err != nil {
		return err
	}
	if len(words) == 0 {
		return s.readCommands(ctx)
	}
	return s.execute(ctx, words)
}

// readCommands takes commands from standard input. It fails if any of them did.
func (s *session) readCommands(ctx context.Context) error {
	var status cli.Exit
	var last []string
	input := bufio.NewScanner(os.Stdin)
	for !s.done {
		fmt.Fprint(s.Out, "scontrol: ")
		if s.Out.Flush() != nil || !input.Scan() {
			fmt.Fprintln(s.Out)
			break
		}
		words, err := splitWords(input.Text())
		if len(words) == 1 && words[0] == "!!" {
			words = last
		}
		if len(words) > 0 {
			last = words
			err = s.execute(ctx, words)
		}
		if exit, reported := errors.AsType[cli.Exit](err); reported {
			status = max(status, exit)
		} else if err != nil {
			status = s.Fail("", err)
		}
	}
	if err := input.Err(); err != nil {
		return err
	}
	return status
}

// splitWords splits a line at blanks that are outside quotes.
func splitWords(line string) (words []string, err error) {
	var word strings.Builder
	var quote rune
	for _, r := range strings.TrimPrefix(line, "\ufeff") + " " {
		switch {
		case quote != 0 && r == quote:
			quote = 0
		case quote == 0 && (r == '"' || r == '\''):
			quote = r
		case quote != 0 || r != ' ' && r != '\t':
			word.WriteRune(r)
		case word.Len() > 0:
			words = append(words, word.String())
			word.Reset()
		}
	}
	if quote != 0 {
		return nil, fmt.Errorf("the line lacks a closing %c", quote)
	}
	return words, nil
}

// say writes a line of information to standard output, unless --quiet was given.
func (s *session) say(text string, args ...any) {
	if !s.quiet {
		format.Linef(s.Out, text, args...)
	}
}

// refuse writes lines to standard error with no prefix, as Slurm's scontrol does, and returns Exit(1).
func (s *session) refuse(lines ...string) cli.Exit {
	for _, line := range lines {
		s.Linef("%s", line)
	}
	return 1
}
