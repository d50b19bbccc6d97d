// Package sreportview works out and writes the reports of sreport, from the usage that the history has totalled.
package sreportview

import (
	"bufio"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/core/account"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
)

// Report is the settings of one report, and the data that it is made from.
type Report struct {
	Out      *bufio.Writer
	Style    format.Style
	NoHeader bool
	Unit     TimeUnit
	// Format and Grouping are the values of those keys, or empty for the defaults.
	Format, Grouping string
	// Tres names the resources to report. NamedTres says that the user chose them, which adds a column.
	Tres      []string
	NamedTres bool
	// These select everything while they are empty.
	Accounts, Users, Partitions, WCKeys []string
	Start, End                          int64
	TopCount                            int
	// These stand for the keywords Tree, Group, FlatView and PrintJobCount.
	Tree, Group, Flat, JobCount bool

	Cluster   string
	Directory *account.Directory
	// Usage answers for Tres from Start to End.
	Usage *api.GetUsageResponse
	// Runs queries the history. Only the reports of job sizes and of wckeys call it.
	Runs func(*api.ListRunsRequest) iter.Seq2[*api.ListRunsResponse, error]
}

const hour = 3600

// TimeUnit is a way to show usage: in a unit of time, as a percentage, or both.
type TimeUnit struct {
	// Name is the value of --time that chooses the unit.
	Name    string
	title   string
	seconds float64
	percent bool
}

// TimeUnits lists the values of --time. The first is the default.
var TimeUnits = [...]TimeUnit{
	{"Minutes", "Minutes", 60, false},
	{"Seconds", "Seconds", 1, false},
	{"Hours", "Hours", hour, false},
	{"Percent", "Percentage of Total", 0, true},
	{"SecPer", "Seconds/Percentage of Total", 1, true},
	{"MinPer", "Minutes/Percentage of Total", 60, true},
	{"HourPer", "Hours/Percentage of Total", hour, true},
}

// Kind is a kind of report, such as `cluster Utilization`. Keys lists the conditions that it takes besides the common ones.
type Kind struct {
	Family, Name, Keys string
	Write              func(*Report) error
}

// Kinds lists the reports.
func Kinds() []Kind {
	const sizeKeys = "Accounts Users Grouping FlatView PrintJobCount Partitions WCKeys"
	return []Kind{
		{"cluster", "Utilization", "", (*Report).utilization},
		{"cluster", "AccountUtilizationByUser", "Accounts Users Tree", (*Report).byAccount},
		{"cluster", "UserUtilizationByAccount", "Accounts Users", (*Report).byUser},
		{"cluster", "UserUtilizationByWCKey", "Users WCKeys", (*Report).byUserAndWCKey},
		{"cluster", "WCKeyUtilizationByUser", "Users WCKeys", (*Report).byWCKey},
		{"user", "TopUsage", "Accounts Users Group TopCount", (*Report).topUsers},
		{"job", "SizesByAccount", sizeKeys, (*Report).sizesByAccount},
		{"job", "SizesByAccountAndWCKey", sizeKeys, (*Report).sizesByAccountAndWCKey},
		{"job", "SizesByWCKey", sizeKeys, (*Report).sizesByWCKey},
	}
}

// available is the resource-seconds that the cluster had in the period so far.
func (r *Report) available(tres string) int64 {
	return r.Usage.Supplies[slices.Index(r.Tres, tres)].Seconds
}

func percent(part, whole int64) string {
	return fmt.Sprintf("%.2f%%", 100*float64(part)/float64(max(1, whole)))
}

func (r *Report) amount(seconds, whole int64) string {
	if r.Unit.seconds == 0 {
		return percent(seconds, whole)
	}
	return fmt.Sprintf("%.0f", float64(seconds)/r.Unit.seconds) +
		format.Either(r.Unit.percent, "("+percent(seconds, whole)+")", "")
}

func (r *Report) banner(title string, withLength bool, unit string) {
	if r.NoHeader {
		return
	}
	var times units.TimeFormat
	rule := strings.Repeat("-", 80)
	length := format.Either(withLength, fmt.Sprintf(" (%d secs)", r.End-r.Start), "")
	fmt.Fprintf(r.Out, "%s\n%s %s - %s%s\n%s\n%[1]s\n", rule, title, times.Format(r.Start), times.Format(r.End-1), length, unit)
}

func (r *Report) usageUnit() string {
	resource := ""
	if r.Unit.seconds != 0 {
		resource = format.Either(r.NamedTres, "TRES ", "CPU ")
	}
	return "Usage reported in " + resource + r.Unit.title
}

// amounts returns a column that is wide enough for its values.
func amounts[T any](name string, least int, rows []T, text func(T) string) format.Field[T] {
	for _, row := range rows {
		least = max(least, len(text(row)))
	}
	return format.Sized(name, least, text)
}
