package sreportview

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/users"
	"github.com/sluice-hpc/sluice/internal/core/account"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
)

func (r *Report) utilization() error {
	rows := r.Usage.Supplies
	column := func(name string, seconds func(*api.Supply) int64) format.Field[*api.Supply] {
		return amounts(name, 8, rows, func(s *api.Supply) string { return r.amount(seconds(s), s.Seconds) })
	}
	none := func(*api.Supply) int64 { return 0 }
	spare := func(s *api.Supply) int64 { return s.Seconds - s.DownSeconds - s.AllocatedSeconds }
	plannedDown := column("PlannedDown", none)
	plannedDown.Header = "PLND Down"
	overcommitted := column("Overcommitted", func(s *api.Supply) int64 {
		return max(0, -spare(s)) + s.WaitedSeconds - s.PlannedSeconds
	})
	overcommitted.Header = "Over Comm"
	columns := "Cluster" + format.Either(r.NamedTres, ",TresName", "") + ",Allocated,Down,PlannedDown,Idle,Planned,Reported"
	layout, err := format.Fields[*api.Supply]{
		format.Sized("Cluster", 9, func(*api.Supply) string { return r.Cluster }),
		format.Headed("TresName", "TRES Name", 14, (*api.Supply).GetTres),
		amounts("TresCount", 10, rows, func(s *api.Supply) string { return format.Int(s.Count) }).Also("Count"),
		column("Allocated", (*api.Supply).GetAllocatedSeconds),
		column("Idle", func(s *api.Supply) int64 { return max(0, spare(s)-s.PlannedSeconds) }),
		overcommitted,
		column("Reported", (*api.Supply).GetSeconds),
		column("Down", (*api.Supply).GetDownSeconds),
		column("Planned", (*api.Supply).GetPlannedSeconds).Also("Reserved"), plannedDown,
	}.Table(cmp.Or(r.Format, columns), r.Style)
	if err != nil {
		return err
	}
	r.banner("Cluster Utilization", false, r.usageUnit())
	layout.Write(r.Out, rows, !r.NoHeader)
	return nil
}

// line is the usage of a user in an account or under a wckey, or of a whole account or wckey.
type line struct {
	account, wckey, user string
	depth                int
	seconds              job.Tres
}

// cell is what is printed as one row: a line's usage of one resource.
type cell struct {
	*line
	tres string
}

func (r *Report) wants(name, user string) bool {
	return (len(r.Users) == 0 || slices.Contains(r.Users, user)) &&
		(len(r.Accounts) == 0 || slices.Contains(r.Accounts, name) || r.Directory.Listed(name, r.Accounts))
}

// userLines lists users' usage in order of account and name.
func (r *Report) userLines() (lines []*line) {
	for _, t := range r.Usage.Totals {
		if !r.wants(t.Account, t.User) {
			continue
		}
		if n := len(lines); n == 0 || lines[n-1].account != t.Account || lines[n-1].user != t.User {
			lines = append(lines, &line{account: t.Account, user: t.User})
		}
		lines[len(lines)-1].seconds.Add(t.Tres, t.Seconds)
	}
	return lines
}

func (l *line) add(other *line) {
	for _, a := range other.seconds {
		l.seconds.Add(a.Name, a.Count)
	}
}

func (r *Report) byAccount() error {
	lines, sums := r.userLines(), map[string]*line{}
	named := func(name string) bool { return slices.Contains(r.Accounts, name) }
	for _, l := range lines {
		path := r.Directory.Path(l.account)
		for depth, name := range path {
			if len(r.Accounts) > 0 && !slices.ContainsFunc(path[:depth+1], named) {
				continue
			}
			if sums[name] == nil {
				sums[name] = &line{account: name, depth: depth}
			}
			sums[name].add(l)
		}
		l.depth = len(path)
	}
	if len(r.Users) == 0 {
		lines = slices.AppendSeq(lines, maps.Values(sums))
	}
	slices.SortFunc(lines, func(a, b *line) int {
		return cmp.Or(slices.Compare(r.Directory.Path(a.account), r.Directory.Path(b.account)), cmp.Compare(a.user, b.user))
	})
	return r.writeLines("Cluster/Account/User Utilization", "Cluster,Accounts,Login,Proper", lines)
}

func (r *Report) byUser() error {
	return r.writeLines("Cluster/User/Account Utilization", "Cluster,Login,Proper,Accounts", r.ranked(r.userLines()))
}

func (r *Report) topUsers() error {
	lines := r.userLines()
	if r.Group {
		byUser := map[string]*line{}
		for _, l := range lines {
			if first := byUser[l.user]; first == nil {
				byUser[l.user] = l
			} else {
				first.account += ", " + l.account
				first.add(l)
			}
		}
		lines = slices.Collect(maps.Values(byUser))
	}
	return r.writeLines(fmt.Sprintf("Top %d Users", r.TopCount), "Cluster,Login,Proper,Accounts",
		r.ranked(lines)[:min(len(lines), r.TopCount)])
}

func (r *Report) ranked(lines []*line) []*line {
	slices.SortStableFunc(lines, func(a, b *line) int {
		return cmp.Or(cmp.Compare(b.seconds.Get(r.Tres[0]), a.seconds.Get(r.Tres[0])), cmp.Compare(a.user, b.user))
	})
	return lines
}

func (r *Report) writeLines(title, columns string, lines []*line) error {
	var cells []cell
	for _, l := range lines {
		for _, tres := range r.Tres {
			cells = append(cells, cell{l, tres})
		}
	}
	name := format.Headed("Accounts", "Account", 15, func(c cell) string { return c.account })
	if r.Tree {
		name.Width = -20
		name.Text = func(c cell) string { return strings.Repeat(" ", c.depth) + c.account }
	}
	fullNames := sync.OnceValue(func() map[string]string {
		logins := slices.Sorted(format.Each(lines, func(l *line) string { return l.user }))
		return users.FullNames(slices.Compact(logins))
	})
	used := format.Either(strings.Contains(columns, "WCKey"), ",Used", ",Used,Energy")
	layout, err := format.Fields[cell]{
		format.Sized("Cluster", 9, func(cell) string { return r.Cluster }), name,
		format.Sized("WCKey", 15, func(c cell) string { return c.wckey }),
		format.Sized("Login", 9, func(c cell) string { return c.user }),
		format.Headed("Proper", "Proper Name", 15, func(c cell) string { return fullNames()[c.user] }),
		format.Headed("TresName", "TRES Name", 14, func(c cell) string { return c.tres }),
		amounts("Used", 8, cells, func(c cell) string { return r.amount(c.seconds.Get(c.tres), r.available(c.tres)) }),
		format.Sized("Energy", 8, func(cell) string { return r.amount(0, 0) }),
	}.Table(cmp.Or(r.Format, columns+format.Either(r.NamedTres, ",TresName,Used", used)), r.Style)
	if err != nil {
		return err
	}
	r.banner(title, true, r.usageUnit())
	layout.Write(r.Out, cells, !r.NoHeader)
	return nil
}

// AccountPaths returns a function that lists the accounts under which a report counts an account's usage, from root down.
func AccountPaths(book *api.AccountBook) func(name string) []string {
	return account.NewDirectory(book).Path
}
