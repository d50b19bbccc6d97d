package sacctmgr

import (
	"cmp"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/users"
	"github.com/sluice-hpc/sluice/internal/core/account/manage"
)

// resolveAliases gives users the names that the system has for them, as a job's owner is looked up by that name alone.
// A condition keeps the name that was typed too, so that it still finds a record which was made under it.
func resolveAliases(edits []*api.AccountEdit) {
	var added []string
	for _, edit := range edits {
		manage.ReplaceUsers(edit.Entity, edit.Where, users.WithAliases)
		manage.ReplaceUsers(edit.Entity, edit.Set, func(names []string) []string {
			added = append(added, names...)
			return names
		})
	}
	slices.Sort(added)
	aliases := users.Aliases(slices.Compact(added))
	for _, edit := range edits {
		manage.ReplaceUsers(edit.Entity, edit.Set, func(names []string) []string {
			for i, name := range names {
				names[i] = cmp.Or(aliases[name], name)
			}
			return names
		})
	}
}
