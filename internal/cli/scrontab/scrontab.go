// Package scrontab keeps a user's table of recurring jobs.
package scrontab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/api/apiconnect"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/printable"
	"github.com/sluice-hpc/sluice/internal/base/users"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/cli/jobopt"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/client/fetch"
	"github.com/sluice-hpc/sluice/internal/slurm/crontab"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
)

// Command is scrontab.
var Command = &cli.Command{
	Name: "scrontab", Slurm: true, Summary: "Edit, list or remove your table of recurring jobs.", Operands: "[FILE | -]",
	Details: `FILE, or standard input for -, replaces the table. Each entry is a schedule, as in cron, and a command.
#SCRON lines give sbatch's options to the entry that follows them.`,
	Options: func() []getopt.Spec { return cli.Specs(optionTable()) },
	Run:     run,
}

const template = `# Each entry is a schedule and a command. #SCRON lines give sbatch's options to the next entry.
#
# #SCRON --time=10 --output=nightly.log
# minute hour day month weekday command
# 30     2    *   *     mon-fri ./nightly.sh
`

type session struct {
	*cli.Call
	cluster    *client.Client
	automation apiconnect.AutomationClient
	user       users.User

	edit, list, remove bool
	userName           string
}

func optionTable() []cli.Option[session] {
	return []cli.Option[session]{
		cli.Switch("edit", 'e', "edit the table with $VISUAL or $EDITOR (the default)", func(s *session) *bool {
			return &s.edit
		}),
		cli.Switch("list", 'l', "print the table", func(s *session) *bool { return &s.list }),
		cli.Switch("remove", 'r', "remove the table; a job that is running goes on", func(s *session) *bool { return &s.remove }),
		{
			Spec: getopt.Spec{Long: "user", Short: 'u', Value: "USER", Help: "list or remove this user's table"},
			Set:  cli.Text(func(s *session) *string { return &s.userName }),
		},
	}
}

func run(ctx context.Context, c *cli.Call) error {
	s := &session{Call: c, cluster: client.New()}
	files, err := cli.Parse(c, optionTable(), s, getopt.Anywhere)
	if err != nil {
		return err
	}
	chosen := len(files)
	for _, given := range []bool{s.edit, s.list, s.remove} {
		if given {
			chosen++
		}
	}
	if chosen > 1 {
		return errors.New("give only one of -e, -l, -r and a file")
	}
	s.automation = fetch.Automation(s.cluster)
	s.user, _ = users.ByID(uint32(os.Getuid())) // one with no entry is named by number
	if s.userName != "" {
		var known bool
		if s.user, known = users.ByName(s.userName); !known {
			return fmt.Errorf("there is no user %s", s.userName)
		}
	}
	switch {
	case s.list:
		return s.print(ctx)
	case s.remove:
		_, err := s.automation.ClearCrontab(ctx, &api.ClearCrontabRequest{Uid: s.user.UID})
		return err
	case int(s.user.UID) != os.Getuid():
		return fault.Hintf(fault.AccessDenied, "jobs are submitted as whoever runs the command; use sudo -u %s", s.user.Name)
	case len(files) == 0:
		return s.runEditor(ctx)
	}
	return s.installFile(ctx, files[0])
}

func (s *session) current(ctx context.Context) (string, error) {
	tab, err := s.automation.GetCrontab(ctx, &api.GetCrontabRequest{Uid: s.user.UID})
	if err != nil {
		return "", err
	}
	return crontab.Text(tab), nil
}

func (s *session) print(ctx context.Context) error {
	text, err := s.current(ctx)
	if err != nil {
		return err
	}
	if text == "" {
		s.Linef("no crontab for %s", s.user.Name)
		return cli.Exit(1)
	}
	if int(s.user.UID) != os.Getuid() {
		text = printable.Lines(text)
	}
	_, err = fmt.Fprint(s.Out, text)
	return err
}

// runEditor keeps the file of an edit that is refused, so that the typing is not lost.
func (s *session) runEditor(ctx context.Context) error {
	text, err := s.current(ctx)
	if err != nil {
		return err
	}
	file, err := os.CreateTemp("", "scrontab-")
	if err != nil {
		return err
	}
	text = cmp.Or(text, template)
	_, err = file.WriteString(text)
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	editor := cmp.Or(os.Getenv("VISUAL"), os.Getenv("EDITOR"), "vi")
	cmd := exec.Command("/bin/sh", "-c", editor+` "$0"`, file.Name())
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	if err = cmd.Run(); err != nil {
		err = fmt.Errorf("%s: %w", editor, err)
	} else if edited, _ := os.ReadFile(file.Name()); string(edited) != text { // installFile reports a file that has gone
		err = s.installFile(ctx, file.Name())
	}
	if err == nil {
		return os.Remove(file.Name())
	}
	if _, reported := errors.AsType[cli.Exit](err); !reported {
		err = s.Fail("", err)
	}
	s.Hintf("the table is unchanged; mend %s, and install it with `scrontab %[1]s`", file.Name())
	return err
}

func (s *session) installFile(ctx context.Context, path string) error {
	read := func() ([]byte, error) { return jobopt.ReadText(path) }
	if path == "-" {
		read = func() ([]byte, error) { return jobopt.CleanText(os.Stdin) }
	}
	text, err := read()
	if err != nil {
		return err
	}
	entries, err := crontab.Parse(string(text))
	if err != nil {
		return fmt.Errorf("%s, %w", path, err)
	}
	if len(entries) == 0 {
		_, err := s.automation.ClearCrontab(ctx, &api.ClearCrontabRequest{Uid: s.user.UID, Text: string(text)})
		return err
	}
	submission := &api.SubmitRequest{Crontab: &api.Crontab{Text: string(text)}}
	var request *jobopt.Request
	for _, entry := range entries {
		if request, err = s.requestOf(path, entry); err != nil {
			return err
		}
		submission.Jobs = append(submission.Jobs, request.Parts[0].Spec)
		submission.Crontab.Entries = append(submission.Crontab.Entries, &api.CronEntry{Lines: entry.Lines})
	}
	reply, err := s.cluster.Sluice().Submit(ctx, submission)
	if err != nil {
		return request.Refused("the table is refused: ", err)
	}
	request.ShowMessages(reply.Messages)
	request.ShowNotes(reply.Notes)
	return nil
}

// requestOf makes an entry's job. As under cron, it runs in the user's home, with a login's environment and not the caller's.
func (s *session) requestOf(path string, entry crontab.Entry) (*jobopt.Request, error) {
	request, err := jobopt.ScanDirectives(s.Call, path, entry.Directives, s.user.Home)
	if err != nil {
		return nil, err
	}
	if len(request.Parts) > 1 || request.TestOnly || request.Wait {
		return nil, fmt.Errorf("%s, line %d: an entry takes no hetjob, --test-only or --wait", path, entry.Lines[0])
	}
	spec := request.Parts[0].Spec
	spec.Name = cmp.Or(spec.Name, strings.Fields(entry.Command + " cron")[0])
	spec.Script = []byte("#!/bin/sh\n" + entry.Command + "\n")
	spec.Queueing.Cron, spec.Program.LoginEnvironment = entry.Schedule, true
	spec.Environment, err = request.Parts[0].Environment()
	return request, err
}
