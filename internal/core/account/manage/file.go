package manage

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/core/account"
)

// line builds one line of Slurm's dump file.
type line struct{ strings.Builder }

func (l *line) begin(title, name string) { fmt.Fprintf(l, "\n%s - '%s'", title, name) }

func (l *line) number(key, value string) {
	if value != "" {
		fmt.Fprintf(l, ":%s=%s", key, value)
	}
}

func (l *line) text(key, value string) {
	quote := "'"
	if strings.Contains(value, quote) && !strings.Contains(value, `"`) {
		quote = `"`
	}
	if value != "" {
		l.number(key, quote+value+quote)
	}
}

func (l *line) limits(limits []*api.Limit, ofQOS bool) {
	for kind := range account.LimitKinds {
		title := account.TypeOf(kind).Title(ofQOS)
		value := account.LimitText(limits, kind)
		if only := account.FindLimit(limits, &api.Limit{Kind: kind}); only != nil {
			value = strconv.FormatInt(only.Value, 10) // wall time in minutes, as colons divide the line
		}
		// Exact MiB, where sacctmgr shows such as 1.50G.
		if memory := account.FindLimit(limits, &api.Limit{Kind: kind, Tres: "mem"}); memory != nil {
			exact := "mem=" + strconv.FormatInt(memory.Value, 10)
			value = strings.Replace(value, account.AmountText(memory, memory.Value), exact, 1)
		}
		if strings.Contains(value, ":") {
			l.text(title, value)
		} else {
			l.number(title, value)
		}
	}
}

func (l *line) terms(a *api.Association) {
	l.number("Fairshare", SharesText(a))
	if a.Priority != nil {
		l.number("Priority", strconv.Itoa(int(*a.Priority)))
	}
	l.limits(a.Limits, false)
	l.text("QOS", strings.Join(a.Qos, ","))
	l.text("DefaultQOS", a.DefaultQos)
	l.text("Comment", a.Comment)
}

// SharesText is an association's Fairshare.
func SharesText(a *api.Association) string {
	if a.ParentsShares {
		return "parent"
	}
	return strconv.Itoa(int(a.Shares))
}

// Dump writes the records in the format of `sacctmgr dump`.
func Dump(d *account.Directory, cluster string) string {
	var l line
	l.WriteString("# Accounts, users and QOS, for `sacctmgr load`.")
	records := d.Records()
	for _, q := range records.Qos {
		l.begin("QOS", q.Name)
		l.text("Description", q.Description)
		l.number("Priority", strconv.Itoa(int(q.Priority)))
		l.number("UsageFactor", strconv.FormatFloat(q.UsageFactor, 'f', -1, 64))
		if q.LimitFactor > 0 {
			l.number("LimitFactor", strconv.FormatFloat(q.LimitFactor, 'f', -1, 64))
		}
		if q.UsageThreshold > 0 {
			l.number("UsageThreshold", strconv.FormatFloat(q.UsageThreshold, 'f', -1, 64))
		}
		l.text("Flags", FlagText(q))
		l.text("Preempt", strings.Join(q.Preempt, ","))
		l.text("PreemptMode", PreemptModeText(q))
		l.number("GraceTime", strconv.FormatInt(q.GraceTime, 10))
		if q.PreemptExemptTime > 0 {
			l.text("PreemptExemptTime", fmt.Sprint("0:", q.PreemptExemptTime))
		}
		l.limits(q.Limits, true)
	}
	parent := ""
	for _, a := range records.Associations {
		if above := d.Parent(a).GetAccount(); above != parent {
			parent = above
			l.begin("Parent", parent)
		}
		switch r := rowOf(d, a); {
		case r.User != nil:
			l.begin("User", a.User)
			l.text("Partition", a.Partition)
			l.text("DefaultAccount", r.User.DefaultAccount)
			l.text("DefaultWCKey", r.User.DefaultWckey)
			l.text("WCKeys", strings.Join(r.User.Wckeys, ","))
			if r.User.Level > account.None {
				l.text("AdminLevel", LevelName(r.User.Level))
			}
			l.text("Coordinator", strings.Join(slices.Collect(d.Coordinated(a.User)), ","))
		case parent == "":
			l.begin("Cluster", cluster)
		default:
			l.begin("Account", a.Account)
			l.text("Description", r.Account.Description)
			l.text("Organization", r.Account.Organization)
		}
		l.terms(a)
	}
	return l.String() + "\n"
}

// ReadDump turns a dump file into edits. cluster, if given, replaces the name in the file.
func ReadDump(path, text, cluster string) ([]*api.AccountEdit, error) {
	r := dumpReader{parent: account.Root, appointments: map[string]*api.AccountEdit{}, appointed: set[account.Key]{}}
	text = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(strings.TrimPrefix(text, "\ufeff"))
	for i, line := range strings.Split(text, "\n") {
		r.source = fmt.Sprintf("%s:%d", path, i+1)
		if problem := r.read(strings.TrimSpace(line), cluster); problem != "" {
			return nil, fault.Hintf(fault.Kind("Problem with line("+strconv.Itoa(i+1)+")"), "%s: %s", r.source, problem)
		}
	}
	if len(r.edits) == 0 {
		return nil, fault.Hintf("Nothing new added.", "%s has no Cluster, QOS, Account or User lines", path)
	}
	return slices.Concat(r.first, r.edits, r.last), nil
}

type dumpReader struct {
	source, parent string
	// Any line may name a QOS, and coordinators need their accounts.
	first, edits, last []*api.AccountEdit
	// Each account's coordinators are added by one edit, as an edit stores the whole list anew.
	appointments map[string]*api.AccountEdit
	appointed    set[account.Key]
}

func (r *dumpReader) appoint(user, accounts string) {
	for _, name := range items(accounts) {
		if r.appointments[name] == nil {
			r.appointments[name] = r.edit(api.Entity_COORDINATOR, "Accounts="+name)
			r.last = append(r.last, r.appointments[name])
		}
		if k := (account.Key{Account: name, User: user}); !r.appointed[k] {
			r.appointed[k] = true
			r.appointments[name].Set = append(r.appointments[name].Set, user)
		}
	}
}

func (r *dumpReader) edit(entity api.Entity, set ...string) *api.AccountEdit {
	return &api.AccountEdit{Verb: api.EditVerb_EDIT_ENSURE, Entity: entity, Set: set, Source: r.source}
}

func (r *dumpReader) read(line, cluster string) (problem string) {
	if line == "" || line[0] == '#' {
		return ""
	}
	if strings.ContainsRune(line, 0) {
		return "the file is not plain text; save it as UTF-8"
	}
	title, rest, _ := strings.Cut(line, "-")
	words, closed := splitFields(rest)
	if !closed {
		return "a quote is not closed"
	}
	if len(words) == 0 || strings.Contains(words[0], "=") {
		return "a line is Cluster, QOS, Parent, Account or User, then a hyphen and a name"
	}
	if i := slices.IndexFunc(words[1:], func(w string) bool { return !strings.Contains(w, "=") }); i >= 0 {
		return fmt.Sprintf("%q is not Key=value; put quotes around a value that has colons", words[i+1])
	}
	switch title = strings.ToLower(strings.TrimSpace(title)); {
	case title == "qos":
		for i, text := range words { // a bare number is minutes on the command line, but Slurm dumps seconds
			if w := parseWord(text); strings.EqualFold(w.key, "PreemptExemptTime") && !strings.ContainsAny(w.value, ":-") {
				words[i] = w.key + "=0:" + w.value
			}
		}
		r.first = append(r.first, r.edit(api.Entity_QUALITY_OF_SERVICE, words[0]))
		r.edits = append(r.edits, r.edit(api.Entity_QUALITY_OF_SERVICE, words...))
	case title == "cluster" || title == "machine":
		if cluster != "" {
			words[0] = cluster
		}
		r.edits = append(r.edits, r.edit(api.Entity_CLUSTER, words...))
	case title == "parent" && len(words) == 1:
		r.parent = words[0]
	case title == "account":
		r.edits = append(r.edits, r.edit(api.Entity_ACCOUNT, append(words, "Parent="+r.parent)...))
	case title == "user":
		settings := one(words[0])
		for _, text := range words[1:] {
			if w := parseWord(text); Abbreviates("Coord", w.key) {
				r.appoint(words[0], w.value)
			} else {
				settings = append(settings, text)
			}
		}
		r.edits = append(r.edits, r.edit(api.Entity_USER, append(settings, "Account="+r.parent)...))
	default:
		return "a line begins with Cluster, QOS, Parent, Account or User, and Parent has only a name"
	}
	return ""
}

// splitFields divides a line at colons, up to a comment. A quote counts only
// around a whole value. An unquoted colon also stays in a time or a GPU's type.
func splitFields(text string) (fields []string, closed bool) {
	var quote byte
	const maxJoined = 1000 // each copies the field
	start, joined := 0, 0
	cut := func(end int) {
		field := strings.TrimSpace(text[start:end])
		if n := len(fields); n > 1 && joined < maxJoined && continues(fields[n-1], field) {
			fields[n-1] += ":" + field
			joined++
		} else if field != "" {
			fields = append(fields, field)
		}
		start = end + 1
	}
	for i := range len(text) {
		switch c := text[i]; {
		case quote != 0:
			if rest := strings.TrimSpace(text[i+1:]); c == quote && (rest == "" || rest[0] == ':' || rest[0] == '#') {
				quote = 0
			}
		case c == '\'' || c == '"':
			if before := strings.TrimSpace(text[start:i]); before == "" || strings.HasSuffix(before, "=") {
				quote = c
			}
		case c == ':':
			cut(i)
		case c == '#':
			cut(i)
			return fields, true
		}
	}
	cut(len(text))
	return fields, quote == 0
}

func continues(previous, field string) bool {
	lastItem := previous[strings.LastIndexAny(previous, ",=")+1:]
	return field != "" && (strings.Trim(field, "0123456789") == "" || strings.HasPrefix(lastItem, "gres/"))
}
