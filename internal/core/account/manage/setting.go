package manage

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/core/account"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

const (
	maxText = 1024
	// maxLimits is for one record. Every start is tested against each.
	maxLimits = 1000
	maxFactor = 1000
	// unset clears a number.
	unset = "-1"
)

// part is the record that a setting changes.
type part uint8

const (
	// naming settings say which records an addition makes.
	naming part = iota
	ofRecord
	ofAssociation
)

// setting is one key of the `set` part. apply changes the row's records, which are copies.
type setting struct {
	names string
	part  part
	apply func(e *editor, r Row, w word) error
	// list says that += and -= have a meaning.
	list bool
}

func (s setting) spellings() string { return s.names }

func (s setting) name() string {
	name, _, _ := strings.Cut(s.names, " ")
	return name
}

func settingsOf(entity api.Entity) []setting {
	table := []setting{{names: "Names"}, {names: "Clusters"}}
	switch entity {
	case api.Entity_QUALITY_OF_SERVICE:
		return slices.Concat(table[:1], qosSettings(), limitSettings(true))
	case api.Entity_COORDINATOR:
		return []setting{{names: "Names Users"}, {names: "Accounts"}}
	case api.Entity_ACCOUNT:
		table[0].names += " Accounts"
		table = append(table,
			setting{names: "Description", part: ofRecord, apply: func(_ *editor, r Row, w word) error {
				return setText(&r.Account.Description, strings.ToLower(w.value))
			}},
			setting{names: "Organization", part: ofRecord, apply: func(_ *editor, r Row, w word) error {
				return setText(&r.Account.Organization, strings.ToLower(w.value))
			}},
			setting{names: "Parent", part: ofAssociation, apply: (*editor).setParent})
	case api.Entity_USER:
		table[0].names += " Users"
		table = append(table, setting{names: "Accounts"}, setting{names: "Partitions"},
			setting{names: "AdminLevel", part: ofRecord, apply: setLevel},
			setting{names: "DefaultAccount", part: ofRecord, apply: func(_ *editor, r Row, w word) error {
				return setText(&r.User.DefaultAccount, strings.ToLower(w.value))
			}},
			setting{names: "DefaultWCKey", part: ofRecord, apply: setDefaultWCKey}, setting{names: "WCKeys"})
	}
	return slices.Concat(table, associationSettings(), limitSettings(false))
}

func associationSettings() []setting {
	return []setting{
		{names: "Fairshare Shares", part: ofAssociation, apply: setShares},
		{names: "Priority", part: ofAssociation, apply: func(_ *editor, r Row, w word) error {
			if w.value == unset {
				r.Association.Priority = nil
				return nil
			}
			r.Association.Priority = new(uint32)
			return setNumber(r.Association.Priority, w.value, 0)
		}},
		{names: "QOS QOSLevel", part: ofAssociation, apply: (*editor).setAllowedQOS, list: true},
		{names: "DefaultQOS", part: ofAssociation, apply: func(e *editor, r Row, w word) (err error) {
			r.Association.DefaultQos = ""
			if w.value != unset && w.value != "" {
				r.Association.DefaultQos, err = e.findQOS(w.value)
			}
			return err
		}},
		{names: "Comment", part: ofAssociation, apply: func(_ *editor, r Row, w word) error {
			return setText(&r.Association.Comment, w.value)
		}},
		{names: "RawUsage", part: ofAssociation, apply: (*editor).resetUsage},
	}
}

func qosSettings() []setting {
	return []setting{
		{names: "Description", part: ofRecord, apply: func(_ *editor, r Row, w word) error {
			if w.value == r.QOS.Description { // as a dump has that of the first QOS, with its capitals
				return nil
			}
			return setText(&r.QOS.Description, strings.ToLower(w.value))
		}},
		{names: "Priority", part: ofRecord, apply: func(_ *editor, r Row, w word) error {
			return setNumber(&r.QOS.Priority, w.value, 0)
		}},
		{names: "Flags", part: ofRecord, apply: setFlags, list: true},
		{names: "Preempt", part: ofRecord, apply: (*editor).setPreempt, list: true},
		{names: "PreemptMode", part: ofRecord, apply: setPreemptMode},
		{names: "PreemptExemptTime", part: ofRecord, apply: func(_ *editor, r Row, w word) error {
			return setSeconds(&r.QOS.PreemptExemptTime, w.value)
		}},
		{names: "GraceTime", part: ofRecord, apply: func(_ *editor, r Row, w word) error {
			if !strings.ContainsAny(w.value, ":-") {
				w.value = "0:" + w.value
			}
			return setSeconds(&r.QOS.GraceTime, w.value)
		}},
		{names: "UsageFactor", part: ofRecord, apply: func(_ *editor, r Row, w word) error {
			return setFactor(&r.QOS.UsageFactor, w.value, 1)
		}},
		{names: "LimitFactor", part: ofRecord, apply: func(_ *editor, r Row, w word) error {
			return setFactor(&r.QOS.LimitFactor, w.value, 0)
		}},
		{names: "UsageThreshold", part: ofRecord, apply: func(_ *editor, r Row, w word) error {
			return setFactor(&r.QOS.UsageThreshold, w.value, 0)
		}},
		{names: "RawUsage", part: ofRecord, apply: (*editor).resetUsage},
	}
}

// shorthand is an older name for a limit on one resource.
type shorthand struct {
	names string
	kind  api.LimitKind
	tres  string
}

var shorthands = [...]shorthand{
	{"GrpCPUs", api.LimitKind_GRP_TRES, job.TresCPU},
	{"GrpMemory", api.LimitKind_GRP_TRES, job.TresMemory},
	{"GrpNodes", api.LimitKind_GRP_TRES, job.TresNode},
	{"GrpCPUMins", api.LimitKind_GRP_TRES_MINS, job.TresCPU},
	{"GrpCPURunMins", api.LimitKind_GRP_TRES_RUN_MINS, job.TresCPU},
	{"MaxCPUs MaxCPUsPerJob", api.LimitKind_MAX_TRES, job.TresCPU},
	{"MaxNodes MaxNodesPerJob", api.LimitKind_MAX_TRES, job.TresNode},
	{"MaxCPUMins MaxCPUMinsPerJob", api.LimitKind_MAX_TRES_MINS, job.TresCPU},
	{"MaxCPUsPerUser MaxCPUsPU", api.LimitKind_MAX_TRES_PER_USER, job.TresCPU},
	{"MaxNodesPerUser MaxNodesPU", api.LimitKind_MAX_TRES_PER_USER, job.TresNode},
	{"MinCPUs MinCPUsPerJob", api.LimitKind_MIN_TRES, job.TresCPU},
}

func limitSettings(ofQOS bool) (table []setting) {
	all := make([]shorthand, account.LimitKinds)
	for kind := range account.LimitKinds {
		all[kind] = shorthand{names: strings.Join(account.LimitNames(kind), " "), kind: kind}
	}
	for _, s := range append(all, shorthands[:]...) {
		apply := func(e *editor, r Row, w word) error {
			if s.tres != "" {
				w.value = s.tres + "=" + w.value
			}
			if ofQOS {
				return e.setLimits(&r.QOS.Limits, s.kind, w.value)
			}
			return e.setLimits(&r.Association.Limits, s.kind, w.value)
		}
		if ofQOS {
			table = append(table, setting{names: s.names, part: ofRecord, apply: apply})
		} else if !account.TypeOf(s.kind).OnlyForQOS() {
			table = append(table, setting{names: s.names, part: ofAssociation, apply: apply})
		}
	}
	return table
}

func (e *editor) setLimits(limits *[]*api.Limit, kind api.LimitKind, text string) error {
	list := one("=" + text)
	if account.TypeOf(kind).OfTres() {
		list = items(strings.ToLower(text))
	}
	values := map[string]int64{}
	for _, l := range *limits {
		if l.Kind == kind {
			values[l.Tres] = l.Value
		}
	}
	if account.TypeOf(kind).OfTres() && (text == unset || text == "") {
		list, values = nil, nil
	}
	for _, item := range list {
		w := parseWord(item)
		if w.op == assign && units.IsUnlimited(w.value) {
			delete(values, w.key)
			continue
		}
		l := &api.Limit{Kind: kind, Tres: w.key}
		if err := e.readLimit(l, w.value); err != nil {
			return err
		}
		switch w.op {
		case assign:
			values[l.Tres] = l.Value
		case extend:
			values[l.Tres] = min(account.MaxLimit, values[l.Tres]+l.Value)
		case reduce:
			values[l.Tres] = max(0, values[l.Tres]-l.Value)
		}
		if !e.cfg.Accounting.GetEnforceLimits() {
			e.note("limits take effect only with AccountingStorageEnforce=limits in slurm.conf, " +
				"under which every user needs an account")
		}
	}
	*limits = slices.DeleteFunc(*limits, func(l *api.Limit) bool { return l.Kind == kind })
	for tres, value := range values {
		*limits = append(*limits, &api.Limit{Kind: kind, Tres: tres, Value: value})
	}
	if len(*limits) > maxLimits {
		return fmt.Errorf("an association or a QOS has at most %d limits", maxLimits)
	}
	slices.SortFunc(*limits, account.CompareLimits)
	return e.spend(len(*limits))
}

func (e *editor) readLimit(l *api.Limit, text string) (err error) {
	kind := account.TypeOf(l.Kind)
	if kind.OfTres() && !knowsTres(e.cfg, l.Tres) {
		return fmt.Errorf("the cluster has no resource %q; write such as cpu=8,mem=16G,node=2,gres/gpu=1", l.Tres)
	}
	switch {
	case l.Tres == "" && kind.Timed():
		l.Value, err = units.ParseSeconds(text)
		l.Value = (l.Value + 59) / 60
	case l.Tres == job.TresMemory:
		l.Value, err = units.ParseMemory(text)
	default:
		l.Value, err = strconv.ParseInt(text, 10, 64)
		if err != nil {
			err = fmt.Errorf("%q is not a whole number", text)
		}
	}
	if err == nil && (l.Value < 0 || l.Value > account.MaxLimit) {
		return fmt.Errorf("%s is not between 0 and %d; -1 clears a limit", text, account.MaxLimit)
	}
	return err
}

func knowsTres(cfg *api.Config, tres string) bool {
	if gres, ok := strings.CutPrefix(tres, "gres/"); ok {
		gres, _, _ = strings.Cut(gres, ":")
		return gres == job.GPU || slices.Contains(cfg.GresTypes, gres)
	}
	return slices.Contains(account.TresNames(cfg), tres) ||
		slices.ContainsFunc(cfg.Licenses, func(l *api.Count) bool { return "license/"+l.Name == tres })
}

func setText(field *string, text string) error {
	if len(text) > maxText || strings.ContainsFunc(text, unicode.IsControl) {
		return fmt.Errorf("it must be one line of at most %d bytes", maxText)
	}
	*field = text
	return nil
}

func setNumber(field *uint32, text string, cleared uint32) error {
	if text == unset {
		*field = cleared
		return nil
	}
	n, err := strconv.ParseUint(text, 10, 32)
	*field = uint32(n)
	if err != nil {
		return fmt.Errorf("%q is not a whole number below 2^32", text)
	}
	return nil
}

func setSeconds(field *int64, text string) error {
	seconds, err := units.ParseSeconds(text)
	*field = max(0, seconds)
	return err
}

func setShares(_ *editor, r Row, w word) error {
	// Slurm's dump writes "parent" as this number.
	r.Association.ParentsShares = strings.EqualFold(w.value, "parent") || w.value == strconv.Itoa(math.MaxInt32)
	if r.Association.ParentsShares {
		w.value = unset
	}
	return setNumber(&r.Association.Shares, w.value, 1)
}

func setLevel(_ *editor, r Row, w word) error {
	level, ok := parseLevel(w.value)
	if !ok {
		return errors.New("the levels are None, Operator and Administrator")
	}
	r.User.Level = level
	return nil
}

func setFactor(field *float64, text string, cleared float64) (err error) {
	if text == unset {
		*field = cleared
		return nil
	}
	*field, err = strconv.ParseFloat(text, 64)
	if err == nil && *field >= 0 && *field <= maxFactor {
		return nil
	}
	return fmt.Errorf("%q is not a number between 0 and %d", text, maxFactor)
}

func setPreemptMode(_ *editor, r Row, w word) error {
	// To Slurm, off means the cluster's mode, and gang is what lets suspended jobs resume.
	mode := strings.Join(without(items(strings.ToLower(w.value)), setOf([]string{"gang", "off", "cluster"})), ",")
	i := slices.Index(preemptModes[:], mode)
	r.QOS.PreemptMode = api.PreemptMode(max(0, i))
	if i < 0 && mode != "" || strings.EqualFold(w.value, "gang") {
		return errors.New("the modes are cluster, cancel, requeue and suspend")
	}
	return nil
}

func setFlags(_ *editor, r Row, w word) (err error) {
	r.QOS.Flags, err = amend(r.QOS.Flags, w.op, without(items(w.value), set[string]{unset: true}), findFlag)
	return err
}

func findFlag(typed string) (api.QOSFlag, error) {
	i := slices.IndexFunc(flagNames[:], func(name string) bool { return Abbreviates(typed, name) })
	if i < 0 {
		return 0, fmt.Errorf("Sluice has no flag %s; it has %s", typed, strings.Join(flagNames[:], ", "))
	}
	return api.QOSFlag(i), nil
}

// findQOS returns the name of a QOS that exists.
func (e *editor) findQOS(typed string) (string, error) {
	name := strings.ToLower(typed)
	if e.QOS(name) == nil {
		return "", fmt.Errorf("there is no QOS %q; the choices are %s", name, account.SomeOf(e.QOSNames()))
	}
	return name, nil
}

// setPreempt leaves circles to checkPreemption, as a search for each line of a file would take quadratic time.
func (e *editor) setPreempt(r Row, w word) (err error) {
	if err := e.spend(len(r.QOS.Preempt)); err != nil {
		return err
	}
	e.preemptsSet[r.QOS.Name] = origin{w, e.edit.Source}
	r.QOS.Preempt, err = amend(r.QOS.Preempt, w.op, items(w.value), e.findQOS)
	return err
}

// setAllowedQOS changes a list of plain names, which stands alone, or one of +names and -names, which amends the parent's.
func (e *editor) setAllowedQOS(r Row, w word) error {
	a := r.Association
	if err := e.spend(len(a.Qos)); err != nil {
		return err
	}
	amendments, replaces, err := readList(w.op, items(w.value))
	if err != nil {
		return err
	}
	entries, inherits := setOf(a.Qos), account.InheritsQOS(a)
	if replaces {
		entries, inherits = set[string]{}, len(amendments) == 0
	}
	for _, amendment := range amendments {
		name, err := e.findQOS(amendment.name)
		switch {
		case err != nil:
			return err
		case inherits:
			delete(entries, "+"+name)
			delete(entries, "-"+name)
			entries[amendment.op.sign()+name] = true
		case amendment.op == reduce:
			delete(entries, name)
		default:
			entries[name] = true
		}
	}
	if !inherits && len(entries) == 0 {
		return fmt.Errorf("%s would have no QOS left; QOS= gives it its parent's", account.KeyOf(a))
	}
	a.Qos = sorted(entries)
	return nil
}

func (e *editor) setParent(r Row, w word) error {
	parent := strings.ToLower(w.value)
	switch {
	case e.Account(parent) == nil:
		return e.noParent(parent)
	case e.Listed(parent, one(r.Account.Name)):
		return fmt.Errorf("account %s cannot go below itself", r.Account.Name)
	}
	r.Account.Parent = parent
	sinks := e.depth(parent) + 1 - e.depth(r.Account.Name)
	if sinks <= 0 {
		return nil
	}
	for name := range e.Below(r.Account.Name) {
		depth := e.depth(name)
		if depth+sinks > maxDepth {
			return tooDeep()
		}
		if err := e.spend(depth); err != nil {
			return err
		}
	}
	return nil
}

func (e *editor) resetUsage(r Row, w word) error {
	switch {
	case w.value != "0":
		return errors.New("usage can only be set to 0")
	case e.level == account.None:
		return e.denied("reset usage")
	case r.QOS != nil:
		e.ResetQOSUsage(r.QOS.Name)
	default:
		e.ResetUsage(account.KeyOf(r.Association))
	}
	return nil
}
