// Package sshareview holds what sshare shows of each association: its shares, its usage and its fair-share factor.
package sshareview

import (
	"bufio"
	"cmp"
	"fmt"
	"math"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/core/account"
	"github.com/sluice-hpc/sluice/internal/core/account/manage"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/slurmjson"
)

// Tree is the associations that are shown, parents before their children.
type Tree struct {
	Cluster   string
	Directory *account.Directory
	Standings []*api.Standing
	// Classic says that PriorityFlags has NO_FAIR_TREE, so that shares are parts of the whole cluster's.
	Classic bool
	// indents has the depth of each line, by the id of its association.
	indents map[uint32]int
}

// Write writes the table. A line is indented once for each account above it that is also shown.
func (t *Tree) Write(w *bufio.Writer, layout *format.Layout[*api.Standing], header bool) {
	t.indents = map[uint32]int{}
	for _, s := range t.Standings {
		indent := 0
		if above, shown := t.indents[t.Directory.Parent(s.Association).GetId()]; shown {
			indent = above + 1
		}
		t.indents[s.Association.Id] = indent
	}
	layout.Write(w, t.Standings, header)
}

// JSON describes the associations.
func (t *Tree) JSON() slurmjson.Document {
	shares, total := make([]slurmjson.Object, len(t.Standings)), uint64(0)
	for i, s := range t.Standings {
		a := s.Association
		total += uint64(a.Shares)
		shares[i] = slurmjson.Object{
			"id":                a.Id,
			"cluster":           t.Cluster,
			"name":              cmp.Or(a.User, a.Account),
			"parent":            t.Directory.Parent(a).GetAccount(),
			"partition":         a.Partition,
			"type":              slurmjson.Flags(format.Either(a.User == "", "ASSOCIATION", "USER")),
			"shares":            slurmjson.Set(a.Shares),
			"shares_normalized": slurmjson.SetReal(s.Share),
			"usage":             int64(s.Usage),
			"usage_normalized":  slurmjson.SetReal(s.NormalUsage),
			"effective_usage":   slurmjson.SetReal(s.EffectiveUsage),
			"fairshare": slurmjson.Object{
				"factor": slurmjson.SetReal(s.FairShare), "level": slurmjson.SetReal(account.LevelFairShare(s)),
			},
		}
	}
	return slurmjson.ValueOf("shares", slurmjson.Object{"shares": shares, "total_shares": total})
}

func decimal(n float64) string { return format.Either(math.IsInf(n, 1), "inf", fmt.Sprintf("%f", n)) }

func minutes(list []*api.Weight) string {
	return format.Join(list, func(w *api.Weight) string { return w.Tres + "=" + format.Int(int64(w.Weight)) })
}

// Fields returns the columns. They read t only when a line is written, so a format can be checked before t is filled in.
func (t *Tree) Fields() format.Fields[*api.Standing] {
	// Shares are relative to siblings, so root, which has none, leaves those columns empty.
	below := func(s *api.Standing, text string) string { return format.Either(s.Depth > 0, text, "") }
	return format.Fields[*api.Standing]{
		format.Sized("Account", -20, func(s *api.Standing) string {
			return strings.Repeat(" ", t.indents[s.Association.Id]) + s.Association.Account
		}),
		format.Sized("Cluster", 10, func(*api.Standing) string { return t.Cluster }),
		format.Sized("EffectvUsage", 13, func(s *api.Standing) string { return decimal(s.EffectiveUsage) }),
		format.Sized("FairShare", 10, func(s *api.Standing) string {
			return format.Either(s.Association.User == "", "", decimal(s.FairShare))
		}),
		format.Sized("GrpTRESMins", 30, func(s *api.Standing) string {
			return account.LimitText(s.Association.Limits, api.LimitKind_GRP_TRES_MINS)
		}),
		format.Sized("GrpTRESRaw", 30, func(s *api.Standing) string { return minutes(s.UsedMinutes) }),
		format.Sized("ID", 6, func(s *api.Standing) string { return format.Int(s.Association.Id) }),
		format.Sized("LevelFS", 10, func(s *api.Standing) string { return below(s, decimal(account.LevelFairShare(s))) }),
		format.Sized("NormShares", 11, func(s *api.Standing) string {
			return format.Either(s.Depth > 0 || t.Classic, decimal(s.Share), decimal(0))
		}),
		format.Sized("NormUsage", 11, func(s *api.Standing) string { return below(s, decimal(s.NormalUsage)) }),
		format.Sized("Partition", 12, func(s *api.Standing) string { return s.Association.Partition }),
		format.Sized("RawShares", 10, func(s *api.Standing) string { return below(s, manage.SharesText(s.Association)) }),
		format.Sized("RawUsage", 11, func(s *api.Standing) string { return format.Int(int64(math.Round(s.Usage))) }),
		format.Sized("TRESRunMins", 30, func(s *api.Standing) string { return minutes(s.RunningMinutes) }),
		format.Sized("User", 10, func(s *api.Standing) string { return s.Association.User }),
	}
}
