package account

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
)

// editor makes a change on a copy of the directory.
type editor struct {
	*Directory
	cfg    *api.Config
	user   string
	level  Level
	owner  string
	resets []tallyKey
	notes  []string
	// stale holds the associations and QOS that go unless an edit names them.
	stale map[tallyKey]bool

	// Of the edit in hand.
	edit    *api.AccountEdit
	outcome *api.EditOutcome
	set     []assignment
	naming  map[string][]string
	tables  map[api.Entity][]setting
}

type assignment struct {
	setting
	word word
}

// Change makes all of a change's edits for a caller, or none.
func (b *Book) Change(c *api.AccountChange, by *api.Owner, level Level, now int64) (*api.AccountChangeResult, error) {
	edited, err := Edit(b.dir, b.cfg, c, by, level)
	if err == nil {
		err = b.CheckUnused(edited)
	}
	if err != nil {
		return nil, err
	}
	if edited.Records != nil {
		b.Put(edited.Records, now)
	}
	return edited.Result, nil
}

// Edit works out what a change's edits come to.
func Edit(base *Directory, cfg *api.Config, c *api.AccountChange, by *api.Owner, level Level) (*Edited, error) {
	b := &Book{dir: base, cfg: cfg}
	e := &editor{Directory: b.dir.clone(), cfg: b.cfg, user: by.GetUser(), level: level, owner: b.owner(), tables: map[api.Entity][]setting{}}
	result := &api.AccountChangeResult{Cluster: b.cfg.ClusterName}
	if err := e.beginReplacing(c.GetReplace()); err != nil {
		return nil, err
	}
	for _, edit := range c.GetEdits() {
		if err := e.run(edit); err != nil {
			if edit.GetSource() != "" {
				return nil, fault.From(err).Hintf("at %s; nothing was changed", edit.Source)
			}
			return nil, fault.From(err)
		}
		result.Outcomes = append(result.Outcomes, e.outcome)
	}
	e.outcome = &api.EditOutcome{}
	if err := e.dropStale(); err != nil {
		return nil, err
	}
	result.Removed = e.outcome
	if err := e.checkDefaults(b.dir); err != nil {
		return nil, err
	}
	edited := &Edited{Result: result, Base: base, next: e.Directory}
	if result.Notes = e.notes; !c.GetDryRun() {
		edited.Records = e.records(base)
	}
	return edited, nil
}

func (b *Book) commit(e *editor, now int64) {
	old := b.dir
	b.dir, b.now = e.Directory, max(b.now, now)
	b.relink()
	for _, reset := range e.resets {
		for k, t := range b.tallies {
			if k == reset || reset.qos == "" && reset.User == "" && k.qos == "" && b.dir.Listed(k.Account, one(reset.Account)) {
				t.forget(b.now)
			}
		}
	}
	maps.DeleteFunc(b.tallies, func(k tallyKey, t *tally) bool {
		if k.qos != "" {
			return b.QOS(k.qos) == nil
		}
		return t.submitted == 0 && old.Associations[k.Key] != nil && b.dir.Associations[k.Key] == nil
	})
}

func (e *editor) run(edit *api.AccountEdit) error {
	if _, known := api.Entity_name[int32(edit.GetEntity())]; !known || edit == nil {
		return fault.Hintf(fault.BadRequest, "the edit names no entity")
	}
	e.edit, e.outcome = edit, &api.EditOutcome{}
	if err := e.readSettings(); err != nil {
		return err
	}
	if edit.Entity == api.Entity_QUALITY_OF_SERVICE && e.level == None {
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
	e.set, e.naming = nil, map[string][]string{}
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
		if shown := (&api.Setting{Key: s.name(), Value: [...]string{assign: "", extend: "+", reduce: "-"}[w.op] + w.value}); s.part == ofRecord {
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

func (e *editor) note(text string) {
	if !slices.Contains(e.notes, text) {
		e.notes = append(e.notes, text)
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

// update applies the edit's settings to copies of a row's records, and stores those.
func (e *editor) update(old Row) error {
	r := Row{clone(old.Association), clone(old.Account), clone(old.User), clone(old.QOS)}
	for _, a := range e.set {
		if err := a.apply(e, r, a.word); err != nil {
			return badValue(a.word, err)
		}
	}
	if r.QOS != nil {
		e.QOS[r.QOS.Name] = r.QOS
		delete(e.stale, tallyKey{qos: r.QOS.Name})
		return nil
	}
	delete(e.stale, tallyKey{Key: KeyOf(r.Association)})
	if err := e.mayUpdate(old, r); err != nil {
		return err
	}
	e.Accounts[r.Account.Name], e.Associations[KeyOf(r.Association)] = r.Account, r.Association
	if r.User != nil {
		e.Users[r.User.Name] = r.User
	}
	return nil
}

// selected returns the rows that a modification or deletion names.
func (e *editor) selected() (*Selector, []Row, error) {
	entity := e.edit.Entity
	seen := e.Directory
	if e.level == None { // a refusal would name what PrivateData hides
		seen = e.SeenBy(e.user, e.cfg.Jobs.GetPrivate())
	}
	s, err := seen.NewSelector(entity, e.cfg.ClusterName, e.edit.Where)
	switch {
	case err != nil:
		return nil, nil, err
	case len(e.edit.Where) == 0:
		return nil, nil, fault.Hintf("No conditions given", "say which ones with a name, or `where KEY=VALUE`")
	case entity == api.Entity_QUALITY_OF_SERVICE:
		return s, s.QOS(), nil
	}
	return s, slices.DeleteFunc(s.Associations(), func(r Row) bool {
		return entity == api.Entity_USER && r.User == nil || entity == api.Entity_ACCOUNT && r.User != nil ||
			entity == api.Entity_CLUSTER && KeyOf(r.Association) != Key{Account: Root}
	}), nil
}

func (e *editor) modify() error {
	_, rows, err := e.selected()
	if err != nil {
		return err
	}
	if len(e.set) == 0 {
		return fault.Hintf("You didn't give me anything to set", "put the new values after the word `set`")
	}
	for _, r := range rows {
		if r.Association != nil {
			r = e.Row(r.Association) // an earlier row may have changed its user
		}
		if err := e.update(r); err != nil {
			return err
		}
		if e.sets(ofRecord) {
			e.touched(r.Name(e.edit.Entity))
		}
		if e.sets(ofAssociation) {
			e.outcome.Parents = append(e.outcome.Parents, r.Account.Parent)
			e.outcome.Associations = append(e.outcome.Associations, r.Association)
		}
	}
	return nil
}

func (e *editor) touched(name string) {
	if !slices.Contains(e.outcome.Names, name) {
		e.outcome.Names = append(e.outcome.Names, name)
	}
}

// checkDefaults refuses a change that leaves a default pointing at nothing.
func (e *editor) checkDefaults(old *Directory) error {
	member := map[Key]bool{}
	for k := range e.Associations {
		member[Key{k.Account, k.User, ""}] = true
	}
	for _, u := range byName(e.Users) {
		if !member[Key{u.DefaultAccount, u.Name, ""}] {
			return fault.Hintf("Can not leave a user without a default account", "user %s would not be in %q, their default account", u.Name, u.DefaultAccount).
				Hintf("choose another first: sacctmgr modify user %s set DefaultAccount=NAME", u.Name)
		}
	}
	for _, a := range e.Tree() {
		if name := e.deniedDefault(a); name != "" && name != old.deniedDefault(old.Associations[KeyOf(a)]) {
			return fault.Hintf("These associations don't have access to their default qos", "%s may not use %s, its default QOS; add QOS+=%[2]s", KeyOf(a), name)
		}
	}
	return nil
}

// deniedDefault returns an association's default QOS if it may not use it.
func (d *Directory) deniedDefault(a *api.Association) string {
	for above := range d.Lineage(a) {
		if above.DefaultQos != "" && slices.Contains(d.AllowedQOS(a), above.DefaultQos) {
			break
		} else if above.DefaultQos != "" {
			return above.DefaultQos
		}
	}
	return ""
}

// checkUnused refuses a directory that lacks something which live jobs use.
func (b *Book) checkUnused(d *Directory) error {
	jobs := map[string]int64{}
	for k, c := range b.classes {
		switch {
		case c.own.submitted == 0:
		case c.association != nil && d.Associations[KeyOf(c.association)] == nil:
			jobs[KeyOf(c.association).String()] += c.own.submitted
		case b.QOS(k.qos) != nil && d.QOS[k.qos] == nil:
			jobs["QOS "+k.qos] += c.own.submitted
		}
	}
	if len(jobs) == 0 {
		return nil
	}
	first := names(jobs)[0]
	return fault.Hintf("Job(s) active, cancel job(s) before remove", "%s has %d waiting or running", first, jobs[first])
}
