package reservation

import (
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
)

// AdmitsUser reports whether a reservation's Users, Groups and Accounts let someone in. It does not look at the QOS or the
// partition, which belong to a job. under reports whether their account is the one named, or below it.
func AdmitsUser(r *api.Reservation, o *api.Owner, under func(account string) bool) bool {
	return Listed(r.Users, func(name string) bool { return name == o.GetUser() }) &&
		Listed(r.Groups, func(name string) bool { return name == o.GetGroup() || slices.Contains(o.GetGroups(), name) }) &&
		Listed(r.Accounts, under)
}

// Listed reads a list in which "-name" shuts one out. A list that names nobody to admit admits the rest.
func Listed(list []string, is func(string) bool) bool {
	closed, named := false, false
	for _, entry := range list {
		name, out := strings.CutPrefix(entry, "-")
		if out && is(name) {
			return false
		}
		closed, named = closed || !out, named || !out && is(name)
	}
	return named || !closed
}
