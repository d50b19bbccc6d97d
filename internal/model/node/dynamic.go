package node

import (
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
)

// MaxNodes is the most that a cluster may have.
const MaxNodes = 1 << 17

// Joins reports whether a dynamic node is in a partition whose host list does not name it.
func Joins(p *api.Partition, spec *api.NodeSpec) bool {
	has := func(feature string) bool { return slices.Contains(spec.Features, feature) }
	return p.AllDynamicNodes || slices.ContainsFunc(p.DynamicFeatures, has)
}

// Until is the time past which no job may run on a node, as its pilot ends. It is 0 for a node with no end.
func Until(n *api.Node) int64 { return n.GetDynamic().GetPilot().GetUntil() }

// Shared reports whether a cluster is a site that root administers for many users, and not one user's pilots.
func Shared(cfg *api.Config) bool { return cfg.Mode == api.Mode_SITE && !cfg.Pilots }

// FoldersFor fills in a node's name and its host's in the base path of private folders, which may be nil.
func FoldersFor(spec *api.NodeSpec, folders *api.PrivateFolders) *api.PrivateFolders {
	if folders == nil {
		return nil
	}
	base := strings.NewReplacer("%n", spec.Name, "%h", spec.Hostname).Replace(folders.BasePath)
	return &api.PrivateFolders{BasePath: base, Paths: folders.Paths}
}

// CheckName refuses a name that a user could not type in a host list or an option, such as one with a comma.
func CheckName(name string) error {
	odd := func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("-_.+@", r)
	}
	if name == "" || len(name) > hostlist.MaxNameLength || strings.ContainsFunc(name, odd) || strings.Trim(name, ".") == "" {
		return fmt.Errorf("%+.40q is not a name: use letters, digits and - _ . + @", name)
	}
	return nil
}

// ParseFeatures reads a list with commas. The result is never nil.
func ParseFeatures(list string) ([]string, error) {
	features := append([]string{}, strings.FieldsFunc(list, func(r rune) bool { return r == ',' })...)
	for _, name := range features {
		if err := CheckName(name); err != nil {
			return nil, err
		}
	}
	return features, nil
}

// ParseIdleLimit reads how long a pilot may have no job, where 0 is for ever.
func ParseIdleLimit(text string) (time.Duration, error) {
	d, err := time.ParseDuration(text)
	if err != nil || d != 0 && d < time.Second {
		return 0, fmt.Errorf("%q is neither 0 nor a duration of a second or more, such as 90s or 10m", text)
	}
	return d, nil
}
