package sacctmgrview

import "github.com/sluice-hpc/sluice/internal/slurm/format"

// Problem is a record that no job can use.
type Problem struct{ Cluster, Account, User, Text string }

// Problems lists the accounts that have nothing below them, and the users for whom known is false.
func (q *Query) Problems(known func(user string) bool) (list []Problem) {
	records, used := q.Directory.Records(), map[string]bool{}
	for _, a := range records.Associations {
		used[q.Directory.Parent(a).GetAccount()] = true
	}
	for _, a := range records.Accounts {
		if !used[a.Name] {
			list = append(list, Problem{Cluster: q.Cluster, Account: a.Name, Text: "Account has no users"})
		}
	}
	for _, u := range records.Users {
		if !known(u.Name) {
			list = append(list, Problem{User: u.Name, Text: "User does not have a uid"})
		}
	}
	return list
}

// ProblemFields returns the columns of `show problem`.
func ProblemFields() format.Fields[Problem] {
	return format.Fields[Problem]{
		format.Sized("Cluster", 10, func(p Problem) string { return p.Cluster }),
		format.Sized("Account", 10, func(p Problem) string { return p.Account }),
		format.Sized("User", 10, func(p Problem) string { return p.User }),
		format.Sized("Problem", 40, func(p Problem) string { return p.Text }),
	}
}
