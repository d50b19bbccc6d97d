package importer

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/client/fetch"
	"github.com/sluice-hpc/sluice/internal/core/account/manage"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
)

// dumpName is what refusals call the output of `sacctmgr dump`.
const dumpName = "dump"

// accounts brings the accounts, users and QOS, with their limits, in one change.
func (im *importer) accounts(ctx context.Context) error {
	im.Progress("Reading the accounts")
	dump, err := im.dump(ctx)
	if err != nil {
		return err
	}
	edits, err := manage.ReadDump(dumpName, dump, im.ours.ClusterName)
	if err != nil {
		return err
	}
	edits = withOneFlagEach(edits)
	for {
		result, err := im.changeAccounts(ctx, edits, im.DryRun)
		if err == nil {
			for _, note := range result.Notes {
				im.Note(note)
			}
			break
		}
		if edits, err = im.withoutRefused(ctx, edits, err); err != nil {
			return err
		}
	}
	count := func(entity api.Entity) int {
		names := map[string]bool{}
		for _, edit := range edits {
			if edit.Entity == entity {
				names[edit.Set[0]] = true
			}
		}
		return len(names)
	}
	im.Brought(fmt.Sprintf("%s, %s and %d QOS", format.Counted(count(api.Entity_ACCOUNT), "account"),
		format.Counted(count(api.Entity_USER), "user"), count(api.Entity_QUALITY_OF_SERVICE)))
	return nil
}

func (im *importer) changeAccounts(ctx context.Context, edits []*api.AccountEdit, dry bool) (*api.AccountChangeResult, error) {
	return fetch.Accounts(im.cluster).ChangeAccounts(ctx, &api.AccountChange{Edits: edits, DryRun: dry})
}

func (im *importer) dump(ctx context.Context) (string, error) {
	dir, err := os.MkdirTemp("", "sluice-import-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, dumpName)
	if _, err := im.Slurm.output(ctx, "sacctmgr", "--quiet", "dump", im.theirs["ClusterName"], "file="+path); err != nil {
		return "", err
	}
	dump, err := os.ReadFile(path)
	if err != nil || strings.Contains(string(dump), "\nQOS - ") {
		return string(dump), err
	}
	qos, err := im.listQOS(ctx) // older releases leave them out of a dump
	return qos + string(dump), err
}

// listQOS returns the QOS as the lines of a dump.
func (im *importer) listQOS(ctx context.Context) (lines string, _ error) {
	keys := strings.Fields(`Name Description Priority GraceTime Preempt PreemptExemptTime PreemptMode Flags UsageThreshold
		UsageFactor LimitFactor GrpTRES GrpTRESMins GrpTRESRunMins GrpJobs GrpJobsAccrue GrpSubmitJobs GrpWall MaxTRESPerJob
		MaxTRESPerNode MaxTRESMinsPerJob MaxWall MaxTRESPerUser MaxJobsPerUser MaxJobsAccruePerUser MaxSubmitJobsPerUser
		MaxTRESPerAccount MaxJobsPerAccount MaxJobsAccruePerAccount MaxSubmitJobsPerAccount MinTRESPerJob MinPrioThreshold`)
	out, err := im.Slurm.output(ctx, "sacctmgr", "--noheader", "--parsable2", "show", "qos", "format="+strings.Join(keys, ","))
	for line := range strings.Lines(out) {
		values := strings.Split(strings.TrimSuffix(line, "\n"), "|")
		if len(values) != len(keys) {
			return "", fault.Hintf(unreadable, "sacctmgr show qos printed %q", line)
		}
		lines += "QOS - '" + values[0] + "'"
		for i, value := range values[1:] {
			if value != "" {
				lines += ":" + keys[i+1] + "='" + value + "'"
			}
		}
		lines += "\n"
	}
	return lines, err
}

// withOneFlagEach gives each flag of a QOS an edit of its own, so that one which Sluice lacks does not take the others with it.
func withOneFlagEach(edits []*api.AccountEdit) (all []*api.AccountEdit) {
	for _, edit := range edits {
		all = append(all, edit)
		i := slices.IndexFunc(edit.Set, func(word string) bool { return strings.HasPrefix(word, "Flags=") })
		if i < 0 || edit.Entity != api.Entity_QUALITY_OF_SERVICE {
			continue
		}
		for n, flag := range format.SplitList(strings.Trim(strings.TrimPrefix(edit.Set[i], "Flags="), `'"`)) {
			all = append(all, &api.AccountEdit{
				Verb: edit.Verb, Entity: edit.Entity, Set: []string{edit.Set[0], "Flags+=" + flag},
				Source: fmt.Sprint(edit.Source, " flag ", n),
			})
		}
		edit.Set[i] = "Flags="
	}
	return all
}

// withoutRefused leaves out the setting for which some edits were refused, or else the whole edit, and reports that.
// It returns the refusal itself if that is about no one edit.
func (im *importer) withoutRefused(ctx context.Context, edits []*api.AccountEdit, refusal error) ([]*api.AccountEdit, error) {
	at := -1
	for i, edit := range edits { // a QOS has two edits of one line, and the later has its settings
		if slices.Contains(fault.From(refusal).Hints, manage.Located(edit.Source)) {
			at = i
		}
	}
	if at < 0 || !refused(ctx, refusal) {
		return nil, refusal
	}
	edit, words := edits[at], edits[at].Set
	why := cause(withoutLastHint(refusal))
	// The name and the place in the tree come first, and then each setting is added in turn.
	placing := func(word string) bool {
		key, _, keyed := strings.Cut(word, "=")
		return !keyed || slices.Contains([]string{"Parent", "Account", "Accounts", "Partition"}, key)
	}
	edit.Set = slices.DeleteFunc(slices.Clone(words), func(word string) bool { return !placing(word) })
	for _, word := range append([]string{""}, slices.DeleteFunc(slices.Clone(words), placing)...) {
		if word != "" {
			edit.Set = append(edit.Set, word)
		}
		_, err := im.changeAccounts(ctx, edits[:at+1], true)
		switch {
		case err == nil:
		case !refused(ctx, err):
			return nil, err
		case word == "":
			im.Left(describe(edit), why)
			return slices.DeleteFunc(edits, func(e *api.AccountEdit) bool { return e.Source == edit.Source }), nil
		default:
			edit.Set = words
			im.dropSetting(edits, edit.Entity, word, cause(withoutLastHint(err)))
			return edits, nil
		}
	}
	return nil, refusal // it is sound alone, and at odds with a later edit
}

// dropSetting takes a word from every edit that has it, as thousands of users may.
func (im *importer) dropSetting(edits []*api.AccountEdit, entity api.Entity, word, why string) {
	for _, edit := range edits {
		if i := slices.Index(edit.Set, word); i > 0 && edit.Entity == entity {
			edit.Set = slices.Delete(edit.Set, i, i+1)
			im.Left(word+" of "+describe(edit), why)
		}
	}
}

// withoutLastHint drops the line of the dump, which nobody can look at.
func withoutLastHint(err error) error {
	refusal := *fault.From(err)
	refusal.Hints = refusal.Hints[:max(0, len(refusal.Hints)-1)]
	return &refusal
}

func describe(edit *api.AccountEdit) string {
	entity := format.Either(edit.Entity == api.Entity_QUALITY_OF_SERVICE, "QOS", strings.ToLower(edit.Entity.String()))
	return entity + " " + strings.Trim(edit.Set[0], "'")
}

// usage brings what each association and QOS has used, on which fair share and budgets go on.
func (im *importer) usage(ctx context.Context) error {
	out, err := im.Slurm.output(ctx, "scontrol", "--oneliner", "show", "assoc_mgr", "flags=assoc,qos")
	if err != nil {
		return err
	}
	request := &api.ImportUsageRequest{}
	for line := range strings.Lines(out) {
		if u := usageIn(keyedWords(line)); u != nil {
			request.Usage = append(request.Usage, u)
		}
	}
	if !im.DryRun {
		if _, err := im.imports.ImportUsage(ctx, request); err != nil {
			return err
		}
	}
	im.Brought(fmt.Sprintf("the usage of %d associations and QOS", len(request.Usage)))
	return nil
}

// usageIn reads a record of `scontrol show assoc_mgr`, in which a limit is followed by its use in brackets.
// It returns nil if nothing was used.
func usageIn(record map[string]string) *api.DecayedUsage {
	name := func(key string) string { before, _, _ := strings.Cut(record[key], "("); return before }
	u := &api.DecayedUsage{Account: record["Account"], User: name("UserName"), Partition: record["Partition"]}
	if qos := name("QOS"); qos != "" {
		u = &api.DecayedUsage{Qos: qos}
	}
	add := func(tres, amount string, seconds float64) {
		if n, _ := strconv.ParseFloat(amount, 64); n > 0 && n < 1<<63 {
			u.Seconds = append(u.Seconds, &api.Weight{Tres: tres, Weight: n * seconds})
		}
	}
	used := func(limit string) string { _, n, _ := strings.Cut(limit, "("); return strings.TrimSuffix(n, ")") }
	raw, _, _ := strings.Cut(record["UsageRaw/Norm/Efctv"]+record["UsageRaw"], "/")
	add(job.TresBilling, raw, 1)
	add("", used(record["GrpWall"]), 60)
	for _, item := range format.SplitList(record["GrpTRESMins"]) {
		if tres, limit, _ := strings.Cut(item, "="); tres != job.TresBilling {
			add(tres, used(limit), 60)
		}
	}
	if len(u.Seconds) == 0 {
		return nil
	}
	return u
}
