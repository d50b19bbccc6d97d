package account

import (
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-hpc/sluice/api"
)

// Row is what a condition is tested on: an association with its account and user, or one record alone.
type Row struct {
	Association *api.Association
	Account     *api.Account
	User        *api.AccountUser
	QOS         *api.QOS
}

// Row returns an association's row.
func (d *Directory) Row(a *api.Association) Row {
	return Row{Association: a, Account: d.Accounts[a.Account], User: d.Users[a.User]}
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

type condition struct {
	names  string
	values func(s *Selector, r Row) []string
}

func one(value string) []string { return []string{value} }

func conditionsOf(entity api.Entity) []condition {
	name := condition{"Names", func(_ *Selector, r Row) []string { return one(r.Name(entity)) }}
	cluster := condition{"Clusters", func(s *Selector, _ Row) []string { return one(s.cluster) }}
	switch entity {
	case api.Entity_CLUSTER:
		return []condition{{"Names Clusters", cluster.values}}
	case api.Entity_QUALITY_OF_SERVICE:
		return []condition{
			{"Names QOSLevel", name.values},
			{"Descriptions", func(_ *Selector, r Row) []string { return one(r.QOS.Description) }},
			{"Ids", func(_ *Selector, r Row) []string { return one(strconv.Itoa(int(r.QOS.Id))) }},
			{"PreemptMode", func(_ *Selector, r Row) []string { return one(PreemptModeText(r.QOS)) }},
		}
	}
	return []condition{
		name, cluster,
		{"Accounts Acct", func(_ *Selector, r Row) []string { return one(r.Association.Account) }},
		{"Users", func(_ *Selector, r Row) []string { return one(r.Association.User) }},
		{"Partitions", func(_ *Selector, r Row) []string { return one(r.Association.Partition) }},
		{"Parents", func(_ *Selector, r Row) []string {
			if r.User != nil {
				return nil
			}
			return one(r.Account.GetParent())
		}},
		{"Descriptions", func(_ *Selector, r Row) []string { return one(r.Account.GetDescription()) }},
		{"Organizations", func(_ *Selector, r Row) []string { return one(r.Account.GetOrganization()) }},
		{"DefaultAccount", func(_ *Selector, r Row) []string { return one(r.User.GetDefaultAccount()) }},
		{"AdminLevel", func(_ *Selector, r Row) []string {
			name := LevelName(r.User.GetLevel())
			return []string{name, strings.TrimSuffix(name, "istrator")}
		}},
		{"Ids", func(_ *Selector, r Row) []string { return one(strconv.Itoa(int(r.Association.Id))) }},
		{"QOSLevel", func(s *Selector, r Row) []string { return s.dir.AllowedQOS(r.Association) }},
		{"DefaultQOS", func(s *Selector, r Row) []string { return one(s.dir.Effective(r.Association).DefaultQos) }},
	}
}

// Selector is the `where` part of a sacctmgr command.
type Selector struct {
	// Subaccounts makes Account= match the accounts below too.
	Subaccounts bool

	dir        *Directory
	entity     api.Entity
	cluster    string
	conditions []condition
	wanted     map[string][]string
}

// NewSelector reads conditions on an entity of a cluster.
func (d *Directory) NewSelector(entity api.Entity, cluster string, where []string) (*Selector, error) {
	s := &Selector{dir: d, entity: entity, cluster: cluster, conditions: conditionsOf(entity), wanted: map[string][]string{}}
	spellings := func(c condition) string { return c.names }
	for _, text := range where {
		w := parseWord(text)
		c, ok := Lookup(s.conditions, w.key, spellings)
		if !ok || w.op != assign {
			return nil, unknownKey("condition", w, s.conditions, spellings)
		}
		values := items(w.value)
		if len(values) == 0 {
			values = one("")
		}
		s.wanted[c.names] = append(s.wanted[c.names], values...)
	}
	return s, nil
}

// narrows reports whether there is a condition on any of the keys.
func (s *Selector) narrows(keys ...string) bool {
	return slices.ContainsFunc(keys, func(key string) bool { return s.wanted[key] != nil })
}

// Matches reports whether a row passes every condition.
func (s *Selector) Matches(r Row) bool {
	for _, c := range s.conditions {
		wanted := s.wanted[c.names]
		if wanted == nil || s.Subaccounts && c.names == "Accounts Acct" && s.dir.Listed(r.Association.Account, wanted) {
			continue
		}
		// The system tells users apart by case.
		exact := c.names == "Users" || c.names == "Names" && s.entity == api.Entity_USER
		if !slices.ContainsFunc(c.values(s, r), func(value string) bool {
			return slices.ContainsFunc(wanted, func(w string) bool { return w == value || !exact && strings.EqualFold(w, value) })
		}) {
			return false
		}
	}
	return true
}

// Associations returns the rows that match, as the tree runs.
func (s *Selector) Associations() (rows []Row) {
	for _, a := range s.dir.Tree() {
		if r := s.dir.Row(a); s.Matches(r) {
			rows = append(rows, r)
		}
	}
	return rows
}

// QOS returns the rows that match, oldest first.
func (s *Selector) QOS() (rows []Row) {
	for _, q := range s.dir.Records().Qos {
		if r := (Row{QOS: q}); s.Matches(r) {
			rows = append(rows, r)
		}
	}
	return rows
}
