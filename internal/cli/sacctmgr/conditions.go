package sacctmgr

import (
	"slices"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/core/account/manage"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
)

// A key is one KEY=VALUE that a command takes. The first of a table also takes a word that has no key.
type key struct {
	names string
	set   func(value string) error
}

// readKeys passes each word to its key. kind is what Slurm calls the words: conditions or options.
func readKeys(kind string, words []string, table ...key) error {
	for _, word := range words {
		name, value, found := strings.Cut(word, "=")
		k, ok := manage.Lookup(table, name, func(k key) string { return k.names })
		if !found {
			k, ok, value = table[0], true, word
		}
		if !ok {
			names := strings.ReplaceAll(format.Join(table, func(k key) string { return strings.Fields(k.names)[0] }), ",", ", ")
			return fault.Hintf(fault.Kind("Unknown "+kind+": "+word), "the %ss are %s", kind, names)
		}
		if n := len(value); n >= 2 && value[0] == value[n-1] && strings.ContainsAny(value[:1], `'"`) {
			value = value[1 : n-1]
		}
		if err := k.set(value); err != nil {
			return err
		}
	}
	return nil
}

// wanted is the values of a condition. With none, anything matches.
type wanted []string

func (w *wanted) key(names string) key {
	return key{names, func(value string) error { *w = append(*w, format.SplitList(value)...); return nil }}
}

func (w *wanted) matches(values ...string) bool {
	return len(*w) == 0 || slices.ContainsFunc(*w, func(name string) bool {
		return slices.ContainsFunc(values, func(value string) bool { return strings.EqualFold(name, value) })
	})
}

func (s *session) timeKey(names string, field *int64) key {
	return key{names, func(value string) (err error) {
		*field, err = cli.ParseTime(s.Call, value, time.Now())
		return err
	}}
}

func clusterKey(cluster string) key {
	return key{"Clusters", func(value string) error { return cli.CheckCluster(value, cluster) }}
}
