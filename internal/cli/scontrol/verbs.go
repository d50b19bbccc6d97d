package scontrol

import (
	"context"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/slurm"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/keyvalue"
	"github.com/sluice-hpc/sluice/internal/slurm/options"
)

type action = func(s *session, ctx context.Context, args []string) error

// keyword is a command, or a thing to show.
type keyword struct {
	// name is written as for keyvalue.Spells: a | follows the shortest abbreviation.
	name string
	// least and most bound the arguments.
	least, most int
	run         action
	// instead is set in place of run for a keyword that Sluice does not support. It says what to do instead.
	instead string
}

const many = 1 << 30

func (k keyword) String() string { return strings.Replace(k.name, "|", "", 1) }

func verbs() []keyword {
	setting := func(set func(*session)) action {
		return func(s *session, _ context.Context, _ []string) error { set(s); return nil }
	}
	const logs = "the daemons have one level of logging; `sluice status` names their folder"
	return []keyword{
		{name: "sho|w", least: 1, most: many, run: (*session).show},
		{name: "hold", least: 1, most: many, run: control(api.JobAction_HOLD)},
		{name: "uhold", least: 1, most: many, run: control(api.JobAction_USER_HOLD)},
		{name: "holdu", least: 1, most: many, run: control(api.JobAction_USER_HOLD)},
		{name: "rel|ease", least: 1, most: many, run: control(api.JobAction_RELEASE)},
		{name: "req|ueue", least: 1, most: many, run: control(api.JobAction_REQUEUE)},
		{name: "requeueh|old", least: 1, most: many, run: control(api.JobAction_REQUEUE_HOLD)},
		{name: "su|spend", least: 1, most: many, run: control(api.JobAction_SUSPEND)},
		{name: "res|ume", least: 1, most: many, run: control(api.JobAction_RESUME)},
		{name: "top", least: 1, most: 1, run: (*session).top},
		{name: "listp|ids", most: 2, run: (*session).listPids},
		{name: "listj|obs", most: 1, run: (*session).listJobs},
		{name: "lists|teps", most: 1, run: (*session).listSteps},
		{name: "pid|info", least: 1, most: 1, run: (*session).pidInfo},
		{name: "n|otify", least: 2, most: many, run: (*session).notify},
		{name: "u|pdate", least: 1, most: many, run: (*session).update},
		{name: "cr|eate", least: 1, most: many, run: (*session).create},
		{name: "del|ete", least: 1, most: 2, run: (*session).remove},
		{name: "wr|ite", least: 1, most: 3, run: (*session).write},
		{name: "wa|it_job", least: 1, most: 1, run: (*session).waitJob},
		{name: "rec|onfigure", run: (*session).reconfigure},
		{name: "reb|oot", most: many, run: (*session).reboot},
		{name: "reboot_nodes", most: many, run: (*session).reboot},
		{name: "ca|ncel_reboot", most: 1, run: (*session).cancelReboot},
		{name: "po|wer", least: 2, most: many, run: (*session).power},
		{name: "tok|en", most: 2, run: (*session).token},
		{name: "pin|g", run: (*session).ping},
		{name: "co|mpleting", run: (*session).completing},
		{name: "cl|uster", most: 1, run: func(s *session, ctx context.Context, args []string) error {
			return cli.ConfirmCluster(ctx, s.cluster, strings.Join(args, ""))
		}},
		{name: "al|l", run: setting(func(s *session) { s.all = true })},
		{name: "hi|de", run: setting(func(s *session) { s.all = false })},
		{name: "det|ails", run: setting(func(s *session) { s.details = true })},
		{name: "o|neliner", run: setting(func(s *session) { s.oneLine = true })},
		{name: "quie|t", run: setting(func(s *session) { s.quiet = true })},
		{name: "verb|ose", run: setting(func(s *session) { s.quiet = false })},
		{name: "vers|ion", run: setting(func(s *session) { s.say("slurm %s", slurm.Version) })},
		{name: "he|lp", run: setting(func(s *session) { s.Help() })},
		{name: "quit", run: setting(func(s *session) { s.done = true })},
		{name: "ex|it", run: setting(func(s *session) { s.done = true })},
		{name: "shutdown", instead: "`sluice down` stops the cluster"},
		{name: "abort", instead: "`sluice down` stops the cluster"},
		{name: "takeover", instead: "the controllers elect a leader by themselves"},
		{name: "setdebug", instead: logs},
		{name: "setdebugflags", instead: logs},
		{name: "schedloglevel", instead: logs},
		{name: "fsdampeningfactor", instead: "fair share has no damping factor"},
		{name: "errnumstr", instead: "errors have words and no numbers"},
	}
}

// reference lists scontrol's words for the manual.
func reference() []cli.Terms {
	var refused []string
	supported := func(keywords []keyword, prefix string) (names []string) {
		for _, k := range keywords {
			if k.run != nil {
				names = append(names, k.String())
			} else {
				refused = append(refused, prefix+k.String())
			}
		}
		return names
	}
	commands := supported(verbs(), "")
	things := supported(entities(), "show ")
	return []cli.Terms{
		{Title: "Commands", Words: commands},
		{Title: "Things to show", Words: things},
		{Title: "Keys of `update JobId=`", Words: options.UpdateKeys()},
		{Title: "Refused", Words: append(refused, "update SuspendExcNodes=", "update SuspendExcParts=",
			"update SuspendExcStates=")},
	}
}

func (s *session) execute(ctx context.Context, words []string) error {
	if err := cli.ConfirmCluster(ctx, s.cluster, s.clusters); err != nil {
		return err
	}
	return s.dispatch(ctx, verbs(), words, "")
}

// dispatch runs the keyword that the first word spells. within is the command that came before, such as "show", or empty.
func (s *session) dispatch(ctx context.Context, keywords []keyword, words []string, within string) error {
	i := slices.IndexFunc(keywords, func(k keyword) bool { return keyvalue.Spells(words[0], k.name) })
	if i < 0 {
		message := "invalid keyword: " + words[0]
		if within != "" {
			message = "invalid entity:" + words[0] + " for keyword:" + within
		}
		status := s.refuse(message)
		if near := units.Nearest(words[0], slices.Collect(format.Each(keywords, keyword.String))); len(near) > 0 {
			s.Hintf("did you mean %s?", strings.Join(near, " or "))
		}
		return status
	}
	k := keywords[i]
	args := words[1:]
	name := format.Either(within == "", words[0], within)
	switch {
	case k.run == nil:
		return fault.Hintf(fault.Kind(strings.TrimSpace(within+" "+k.String())+" is not supported"), "%s", k.instead)
	case len(args) < k.least && slices.Contains([]string{"update", "create", "delete"}, k.String()):
		return s.refuse("too few arguments for " + name + " keyword")
	case len(args) < k.least:
		return s.refuse("too few arguments for keyword:" + name)
	case len(args) > k.most:
		return s.refuse("too many arguments for keyword:" + name)
	}
	return k.run(s, ctx, args)
}
