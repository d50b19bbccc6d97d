package sacctmgrview

import (
	"iter"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/core/account"
	"github.com/sluice-hpc/sluice/internal/core/account/manage"
)

// LimitPaths yields the dotted path of each limit in the JSON of an association or a QOS, and sacctmgr's key for it.
func LimitPaths(ofQOS bool) iter.Seq2[string, string] {
	return func(yield func(path, key string) bool) {
		for kind, paths := range limitPaths {
			path := paths.association
			if ofQOS {
				path = "limits." + paths.qos
			}
			if path != "" && !yield(path, account.LimitNames(api.LimitKind(kind))[0]) {
				return
			}
		}
	}
}

// QOSFlags yields each flag of a QOS as JSON names it, and as sacctmgr does.
func QOSFlags(yield func(inJSON, word string) bool) {
	for flag, key := range qosFlagKeys {
		if !yield(key, manage.FlagText(&api.QOS{Flags: []api.QOSFlag{api.QOSFlag(flag)}})) {
			return
		}
	}
}
