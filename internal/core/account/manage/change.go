// Package manage is sacctmgr's language: it reads commands and dump files, selects records, and works out what a change
// comes to. It changes nothing. Edit returns the records that would differ, for the leader to put in the log.
//
// An edit finds its records through the directory's indexes, so it costs in proportion to what it touches. One that would
// cost too much is refused: see budget.
package manage

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/core/account"
)

// editor makes a change on a draft of the directory.
type editor struct {
	*account.Draft
	budget
	base  *account.Directory
	cfg   *api.Config
	user  string
	level account.Level

	notes      []string
	noted      set[string]
	partitions set[string]
	tables     map[api.Entity][]setting
	// These go unless an edit names them.
	staleAssociations set[account.Key]
	staleQOS          set[string]
	// preemptsSet says where each QOS was given a list of those that it preempts, in case that closes a circle.
	preemptsSet map[string]origin

	// Of the edit in hand.
	edit    *api.AccountEdit
	outcome *api.EditOutcome
	named   set[string]
	set     []assignment
	naming  map[string][]string
	// rowWork is what it costs to apply the settings to one row.
	rowWork int
}

type assignment struct {
	setting
	word word
}

// origin is a word, and the line of a file that it came from, if any.
type origin struct {
	word   word
	source string
}

// Edit works out what a change comes to if a user of some level makes it. All of its edits succeed, or none does.
func Edit(
	base *account.Directory, cfg *api.Config, change *api.AccountChange, by *api.Owner, level account.Level,
) (*account.Edited, error) {
	e := &editor{
		Draft: base.Draft(), budget: budgetFor(level), base: base, cfg: cfg, user: by.GetUser(), level: level,
		noted: set[string]{}, partitions: set[string]{}, tables: map[api.Entity][]setting{}, preemptsSet: map[string]origin{},
	}
	for _, p := range cfg.Partitions {
		e.partitions[p.Name] = true
	}
	result := &api.AccountChangeResult{Cluster: cfg.ClusterName}
	if err := e.beginReplacing(change.GetReplace()); err != nil {
		return nil, err
	}
	for _, edit := range change.GetEdits() {
		if err := e.run(edit); err != nil {
			return nil, locate(err, edit.GetSource())
		}
		result.Outcomes = append(result.Outcomes, e.outcome)
	}
	e.beginOutcome()
	if err := e.dropStale(); err != nil {
		return nil, err
	}
	result.Removed, result.Notes = e.outcome, e.notes

	edited := e.Edited()
	if err := e.checkWhole(edited.Records); err != nil {
		return nil, err
	}
	edited.Result = result
	if change.GetDryRun() {
		edited.Records = nil
	}
	return edited, nil
}

func locate(err error, source string) error {
	if source == "" {
		return fault.From(err)
	}
	return fault.From(err).Hintf("%s", Located(source))
}

// Located is the last hint of a refusal of the edit with that source.
func Located(source string) string { return "at " + source + "; nothing was changed" }

func (e *editor) beginOutcome() { e.outcome, e.named = &api.EditOutcome{}, set[string]{} }

func (e *editor) run(edit *api.AccountEdit) error {
	if _, known := api.Entity_name[int32(edit.GetEntity())]; !known || edit == nil {
		return fault.Hintf(fault.BadRequest, "the edit names no entity")
	}
	e.edit = edit
	e.beginOutcome()
	if err := e.spend(workPerRow + workPerWord*(len(edit.Set)+len(edit.Where)) + edit.SizeVT()/bytesPerWork); err != nil {
		return err
	}
	if err := e.readSettings(); err != nil {
		return err
	}
	if edit.Entity == api.Entity_QUALITY_OF_SERVICE && e.level == account.None {
		return e.denied("change a QOS")
	}
	switch {
	case edit.Entity == api.Entity_COORDINATOR && edit.Verb != api.EditVerb_EDIT_MODIFY:
		return e.editCoordinators()
	case edit.Verb == api.EditVerb_EDIT_ADD || edit.Verb == api.EditVerb_EDIT_ENSURE:
		return e.add()
	case edit.Entity == api.Entity_COORDINATOR:
	case edit.Verb == api.EditVerb_EDIT_MODIFY:
		return e.modify()
	case edit.Verb == api.EditVerb_EDIT_DELETE:
		return e.delete()
	}
	return fault.Hintf(fault.BadRequest, "that cannot be done to this entity")
}

func (e *editor) readSettings() error {
	entity, words := e.edit.Entity, e.edit.Set
	if e.tables[entity] == nil {
		e.tables[entity] = settingsOf(entity)
	}
	if entity == api.Entity_COORDINATOR {
		words = slices.Concat(e.edit.Where, words)
	}
	e.set, e.naming, e.rowWork = nil, map[string][]string{}, workPerRow
	for _, text := range words {
		w := parseWord(text)
		s, ok := Lookup(e.tables[entity], w.key, setting.spellings)
		switch {
		case !ok || s.part == naming && e.edit.Verb == api.EditVerb_EDIT_MODIFY:
			return unknownKey("option", w, e.tables[entity], setting.spellings)
		case w.op != assign && !s.list:
			return badValue(w, fmt.Errorf("%s is not a list, so it takes = alone", s.name()))
		case s.part == naming:
			e.naming[s.name()] = append(e.naming[s.name()], items(w.value)...)
			continue
		}
		e.set = append(e.set, assignment{s, w})
		e.rowWork += workPerWord*(1+strings.Count(w.value, ",")) + len(w.value)/bytesPerWork
		shown := &api.Setting{Key: s.name(), Value: w.op.sign() + w.value}
		if s.part == ofRecord {
			e.outcome.Settings = append(e.outcome.Settings, shown)
		} else {
			e.outcome.AssociationSettings = append(e.outcome.AssociationSettings, shown)
		}
	}
	return nil
}

func badValue(w word, err error) error {
	if _, ok := errors.AsType[*fault.Error](err); ok {
		return err
	}
	return fault.Hintf(fault.Kind("Bad value: "+w.text), "%v", err)
}

// note adds to what the caller is told, each thing once.
func (e *editor) note(text string) {
	switch {
	case e.noted[text]:
	case len(e.notes) < maxNotes:
		e.noted[text] = true
		e.notes = append(e.notes, text)
	case len(e.notes) == maxNotes:
		e.notes = append(e.notes, "further warnings are left out")
	}
}

// report lists a record in the edit's outcome, once.
func (e *editor) report(name string) {
	if !e.named[name] {
		e.named[name] = true
		e.outcome.Names = append(e.outcome.Names, name)
	}
}

func (e *editor) sets(p part) bool {
	return slices.ContainsFunc(e.set, func(a assignment) bool { return a.part == p })
}

// given returns the last value that the edit gives a setting, in lower case.
func (e *editor) given(name string) (value string) {
	for _, a := range e.set {
		if a.name() == name {
			value = strings.ToLower(a.word.value)
		}
	}
	return value
}

// update applies the edit's settings to copies of a row's records, and stores those. The caller has paid rowWork.
func (e *editor) update(old Row) error {
	r := Row{Association: proto.CloneOf(old.Association), Account: old.Account, User: proto.CloneOf(old.User)}
	r.QOS = proto.CloneOf(old.QOS)
	if e.edit.Entity == api.Entity_ACCOUNT {
		r.Account = proto.CloneOf(old.Account)
	}
	for _, a := range e.set {
		if err := a.apply(e, r, a.word); err != nil {
			return badValue(a.word, err)
		}
	}
	if r.QOS != nil {
		if r.QOS.UsageThreshold > 0 && !slices.Contains(r.QOS.Flags, api.QOSFlag_QOS_ENFORCE_USAGE_THRESHOLD) {
			e.note("UsageThreshold takes effect only with Flags=EnforceUsageThreshold")
		}
		delete(e.staleQOS, r.QOS.Name)
		return e.storeQOS(r.QOS)
	}
	delete(e.staleAssociations, account.KeyOf(r.Association))
	if err := e.mayUpdate(old, r); err != nil {
		return err
	}
	if r.User != nil {
		e.SetUser(r.User.Name, r.User)
	}
	if r.Account != old.Account {
		if err := e.storeAccount(r.Account); err != nil {
			return err
		}
	}
	e.SetAssociation(account.KeyOf(r.Association), r.Association)
	return e.write(r.Association.SizeVT() + r.User.SizeVT())
}

func (e *editor) storeAccount(a *api.Account) error {
	e.SetAccount(a.Name, a)
	return e.write(a.SizeVT())
}

func (e *editor) storeQOS(q *api.QOS) error {
	e.SetQOS(q.Name, q)
	return e.write(q.SizeVT())
}

// selected returns the rows that a modification or deletion names.
func (e *editor) selected() (*Selector, []Row, error) {
	entity := e.edit.Entity
	s, err := NewSelector(e.Directory, entity, e.cfg.ClusterName, e.edit.Where)
	switch {
	case err != nil:
		return nil, nil, err
	case len(e.edit.Where) == 0:
		return nil, nil, fault.Hintf("No conditions given", "say which ones with a name, or `where KEY=VALUE`")
	case entity == api.Entity_QUALITY_OF_SERVICE:
		rows, err := s.findQOS(e.spend)
		return s, rows, err
	}
	// `modify account A where user=U` is of that user's association.
	s.accountsOnly = entity == api.Entity_ACCOUNT && (e.edit.Verb != api.EditVerb_EDIT_MODIFY || s.wanted[byUser] == nil)
	rows, err := s.findAssociations(e.spend)
	if entity == api.Entity_USER {
		rows = slices.DeleteFunc(rows, func(r Row) bool { return r.User == nil })
	}
	if e.level == account.None { // a refusal would name what PrivateData hides
		visible := e.VisibleTo(e.user, e.cfg.Jobs.GetPrivate())
		rows = slices.DeleteFunc(rows, func(r Row) bool { return !visible(account.KeyOf(r.Association)) })
	}
	return s, rows, err
}

func (e *editor) modify() error {
	_, rows, err := e.selected()
	if err != nil {
		return err
	}
	if len(e.set) == 0 {
		return fault.Hintf("You didn't give me anything to set", "put the new values after the word `set`")
	}
	if err := e.spendProduct(len(rows), e.rowWork); err != nil {
		return err
	}
	for _, r := range rows {
		if r.Association != nil {
			r = rowOf(e.Directory, r.Association) // an earlier row may have changed its user
		}
		if err := e.update(r); err != nil {
			return err
		}
		if e.sets(ofRecord) {
			e.report(r.Name(e.edit.Entity))
		}
		if e.sets(ofAssociation) {
			e.outcome.Parents = append(e.outcome.Parents, r.Account.Parent)
			if err := e.reportAssociation(r.Association); err != nil {
				return err
			}
		}
	}
	return nil
}

// reportAssociation lists an association in the edit's outcome.
func (e *editor) reportAssociation(a *api.Association) error {
	e.outcome.Associations = append(e.outcome.Associations, a)
	return e.write(a.SizeVT())
}
