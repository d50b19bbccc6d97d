package sacctmgrview

import (
	"cmp"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/slurmjson"
)

type wckey = *api.UserWCKey

// WCKeys lists those of all the users, by name and then user.
func (q *Query) WCKeys() (list []wckey) {
	for _, u := range q.Directory.Records().Users {
		for _, key := range u.Wckeys {
			list = append(list, &api.UserWCKey{User: u.Name, Wckey: key})
		}
	}
	slices.SortStableFunc(list, func(a, b wckey) int { return cmp.Compare(a.Wckey, b.Wckey) })
	return list
}

// WCKeyFields returns the columns of `show wckey`.
func (q *Query) WCKeyFields() format.Fields[wckey] {
	return format.Fields[wckey]{
		format.Sized("WCKey", 10, wckey.GetWckey).Also("WCKeys", "Name"),
		format.Sized("Cluster", 10, func(wckey) string { return q.Cluster }),
		format.Sized("User", 10, wckey.GetUser),
	}
}

// WCKeysJSON describes wckeys.
func (q *Query) WCKeysJSON(list []wckey) slurmjson.Document {
	return slurmjson.ListOf("wckeys", format.Each(list, func(w wckey) object {
		return object{"name": w.Wckey, "user": w.User, "cluster": q.Cluster, "accounting": []object{}, "flags": []string{}}
	}))
}
