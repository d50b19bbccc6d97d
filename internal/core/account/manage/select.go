package manage

import (
	"cmp"
	"iter"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/core/account"
)

// Row is what a condition is tested on: an association with its account and user, or one record alone.
type Row struct {
	Association *api.Association
	Account     *api.Account
	User        *api.AccountUser
	QOS         *api.QOS
}

func rowOf(d *account.Directory, a *api.Association) Row {
	return Row{Association: a, Account: d.Account(a.Account), User: d.User(a.User)}
}

// Name is the name of the row's record of one entity.
func (r Row) Name(entity api.Entity) string {
	switch entity {
	case api.Entity_USER, api.Entity_COORDINATOR:
		return r.User.GetName()
	case api.Entity_QUALITY_OF_SERVICE:
		return r.QOS.GetName()
	}
	return r.Account.GetName()
}

// A condition is one key of the `where` part. The wanted values are in lower case, unless they are names of users,
// which the system tells apart by case.
type condition struct {
	names string
	test  func(r Row, wanted set[string]) bool
}

// The conditions that an index can answer, or that need more than one look.
const (
	byName      = "Names"
	byQOSName   = "Names QOSLevel"
	byAccount   = "Accounts Acct"
	byUser      = "Users"
	byPartition = "Partitions"
	byParent    = "Parents"
	byQOS       = "QOSLevel"
	byWCKey     = "WCKeys"
)

func (s *Selector) conditionTable() []condition {
	of := func(names string, value func(r Row) string) condition {
		return condition{names, func(r Row, wanted set[string]) bool { return wanted[s.fold(names, value(r))] }}
	}
	name, cluster := func(r Row) string { return r.Name(s.entity) }, func(Row) string { return s.cluster }
	switch s.entity {
	case api.Entity_CLUSTER:
		return []condition{of("Names Clusters", cluster)}
	case api.Entity_QUALITY_OF_SERVICE:
		return []condition{
			of(byQOSName, name),
			of("Descriptions", func(r Row) string { return r.QOS.Description }),
			of("Ids", func(r Row) string { return strconv.Itoa(int(r.QOS.Id)) }),
			of("PreemptMode", func(r Row) string { return PreemptModeText(r.QOS) }),
		}
	}
	table := []condition{
		of(byName, name),
		of("Clusters", cluster),
		{byAccount, s.inAccounts},
		of(byUser, func(r Row) string { return r.Association.User }),
		of(byPartition, func(r Row) string { return r.Association.Partition }),
		{byParent, func(r Row, wanted set[string]) bool { return r.User == nil && wanted[r.Account.GetParent()] }},
		of("Descriptions", func(r Row) string { return r.Account.GetDescription() }),
		of("Organizations", func(r Row) string { return r.Account.GetOrganization() }),
		of("DefaultAccount", func(r Row) string { return r.User.GetDefaultAccount() }),
		{"AdminLevel", func(r Row, wanted set[string]) bool {
			level := r.User.GetLevel()
			return wanted[strings.ToLower(LevelName(level))] || level == account.Admin && wanted["admin"]
		}},
		of("Ids", func(r Row) string { return strconv.Itoa(int(r.Association.Id)) }),
		{byQOS, s.mayUseAny},
		of("DefaultQOS", func(r Row) string { return s.dir.DefaultQOSOf(r.Association) }),
	}
	if s.entity != api.Entity_USER {
		return table
	}
	return append(table, of("DefaultWCKey", func(r Row) string { return r.User.GetDefaultWckey() }),
		condition{byWCKey, func(r Row, wanted set[string]) bool {
			return slices.ContainsFunc(r.User.GetWckeys(), func(key string) bool { return wanted[key] })
		}})
}

func (s *Selector) fold(key, value string) string {
	if key == byUser || key == byName && s.entity == api.Entity_USER {
		return value
	}
	return strings.ToLower(value)
}

func (s *Selector) inAccounts(r Row, wanted set[string]) bool {
	for name := range s.dir.Ancestry(r.Association.Account) {
		if wanted[name] || !s.Subaccounts {
			return wanted[name]
		}
	}
	return false
}

func (s *Selector) mayUseAny(r Row, wanted set[string]) bool {
	for name := range wanted {
		if s.dir.MayUse(r.Association, name) {
			return true
		}
	}
	return false
}

// Selector is the `where` part of a sacctmgr command.
type Selector struct {
	// Subaccounts makes Account= match the accounts below too.
	Subaccounts bool
	// accountsOnly leaves out the associations of users.
	accountsOnly bool

	dir        *account.Directory
	entity     api.Entity
	cluster    string
	conditions []condition
	wanted     map[string]set[string]
}

// NewSelector reads conditions on an entity of a cluster.
func NewSelector(d *account.Directory, entity api.Entity, cluster string, where []string) (*Selector, error) {
	s := &Selector{dir: d, entity: entity, cluster: cluster, wanted: map[string]set[string]{}}
	table, spellings := s.conditionTable(), func(c condition) string { return c.names }
	for _, text := range where {
		w := parseWord(text)
		c, ok := Lookup(table, w.key, spellings)
		if !ok || w.op != assign {
			return nil, unknownKey("condition", w, table, spellings)
		}
		if s.wanted[c.names] == nil {
			s.wanted[c.names] = set[string]{}
			s.conditions = append(s.conditions, c)
		}
		values := items(w.value)
		if len(values) == 0 {
			values = one("")
		}
		for _, value := range values {
			s.wanted[c.names][s.fold(c.names, value)] = true
		}
	}
	return s, nil
}

func (s *Selector) matches(r Row) bool {
	return !slices.ContainsFunc(s.conditions, func(c condition) bool { return !c.test(r, s.wanted[c.names]) })
}

// Associations returns the rows that match, in the order of the tree. A cluster's row is that of the root account.
func (s *Selector) Associations() []Row {
	rows, _ := s.findAssociations(unbounded)
	return rows
}

// QOS returns the rows that match, oldest first.
func (s *Selector) QOS() []Row {
	rows, _ := s.findQOS(unbounded)
	return rows
}

func unbounded(int) error { return nil }

func (s *Selector) findQOS(spend func(work int) error) (rows []Row, err error) {
	names := sorted(s.wanted[byQOSName])
	if names == nil {
		names = slices.Collect(s.dir.QOSNames())
	}
	if err := spend(len(names)); err != nil {
		return nil, err
	}
	for _, name := range names {
		if r := (Row{QOS: s.dir.QOS(name)}); r.QOS != nil && s.matches(r) {
			rows = append(rows, r)
		}
	}
	slices.SortFunc(rows, func(a, b Row) int { return cmp.Compare(a.QOS.Id, b.QOS.Id) })
	return rows, nil
}

func (s *Selector) findAssociations(spend func(work int) error) (rows []Row, err error) {
	for a := range s.candidates() {
		if err := spend(len(s.conditions) + len(s.wanted[byQOS])); err != nil {
			return nil, err
		}
		if a == nil || s.accountsOnly && a.User != "" {
			continue
		}
		if r := rowOf(s.dir, a); s.matches(r) {
			rows = append(rows, r)
		}
	}
	sortAsTree(s.dir, rows)
	return rows, nil
}

// candidates yields each association that may match, once, from the narrowest index. Some may be nil.
func (s *Selector) candidates() iter.Seq[*api.Association] {
	users, accounts := s.wanted[byUser], s.wanted[byAccount]
	switch named := s.wanted[byName]; {
	case named == nil, s.entity == api.Entity_COORDINATOR:
	case s.entity == api.Entity_USER:
		users = named
	default:
		accounts = named
	}
	switch {
	case s.entity == api.Entity_CLUSTER:
		return s.ownAssociations(slices.Values(one(account.Root)))
	case users != nil && !users[""] && len(accounts) == 1 && !s.Subaccounts:
		only := sorted(accounts)[0]
		members := func(user string) iter.Seq[*api.Association] { return s.dir.Members(only, user) }
		return flatten(slices.Values(sorted(users)), members)
	case users != nil && !users[""]:
		return mapped(flatten(slices.Values(sorted(users)), s.dir.Memberships), s.dir.Association)
	case accounts == nil && s.wanted[byParent] != nil:
		return s.ownAssociations(flatten(slices.Values(sorted(s.wanted[byParent])), s.dir.Subaccounts))
	}
	names := slices.Values(sorted(accounts))
	if accounts == nil {
		names = s.dir.Below(account.Root)
	} else if s.Subaccounts {
		names = s.dir.Below(sorted(accounts)...)
	}
	if s.accountsOnly {
		return s.ownAssociations(names)
	}
	return flatten(names, func(name string) iter.Seq[*api.Association] { return s.dir.Members(name, "") })
}

func (s *Selector) ownAssociations(accounts iter.Seq[string]) iter.Seq[*api.Association] {
	return mapped(accounts, func(name string) *api.Association { return s.dir.Association(account.Key{Account: name}) })
}

// sortAsTree puts rows in the order of Directory.Tree.
func sortAsTree(d *account.Directory, rows []Row) {
	paths := map[*api.Account][]string{}
	for _, r := range rows {
		if paths[r.Account] == nil {
			paths[r.Account] = slices.Collect(d.Ancestry(r.Association.Account))
			slices.Reverse(paths[r.Account])
		}
	}
	slices.SortFunc(rows, func(a, b Row) int {
		if a.Account != b.Account {
			return slices.Compare(paths[a.Account], paths[b.Account])
		}
		return account.KeyOf(a.Association).Compare(account.KeyOf(b.Association))
	})
}
