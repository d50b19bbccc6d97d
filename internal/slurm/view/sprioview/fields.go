// Package sprioview holds the fields that sprio shows of a waiting job: its priority, and each factor of it.
package sprioview

import (
	"fmt"
	"math"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
)

// Row is a job in one partition or, if JobPriority is nil, the line of weights that --weights prints.
type Row struct {
	*api.JobPriority
	Weights *api.PriorityPolicy
	Cluster string
}

// factor is one part of a priority. Its capital letter shows it weighted, and its small letter from 0 to 1.
type factor struct {
	letter byte
	header string
	weight func(*api.PriorityPolicy) uint32
	value  func(*api.Factors) float64
}

func factors() []factor {
	type policy = *api.PriorityPolicy
	return []factor{
		{'A', "AGE", policy.GetWeightAge, (*api.Factors).GetAge},
		{'B', "ASSOC", policy.GetWeightAssociation, (*api.Factors).GetAssociation},
		{'F', "FAIRSHARE", policy.GetWeightFairShare, (*api.Factors).GetFairShare},
		{'J', "JOBSIZE", policy.GetWeightJobSize, (*api.Factors).GetJobSize},
		{'P', "PARTITION", policy.GetWeightPartition, (*api.Factors).GetPartition},
		{'Q', "QOS", policy.GetWeightQos, (*api.Factors).GetQos},
	}
}

// number returns a numeric column, printed with the fmt verb. In the line of weights it shows ofWeights.
func number(letter byte, header string, ofWeights func(Row) string, value func(Row) float64, verb string) format.Field[Row] {
	return format.Text("", letter, header, func(r Row) string {
		if r.JobPriority == nil {
			return ofWeights(r)
		}
		return fmt.Sprintf(verb, value(r))
	}).By(func(r Row) int64 { return int64(value(r) * 1e9) })
}

// Fields returns every field. They have only letters, since sprio has no --Format.
func Fields() format.Fields[Row] {
	fixed := func(text string) func(Row) string { return func(Row) string { return text } }
	table := format.Fields[Row]{
		number('i', "JOBID", fixed("Weights"), func(r Row) float64 { return float64(r.GetJobId()) }, "%.0f"),
		number('Y', "PRIORITY", fixed(""), func(r Row) float64 { return float64(r.GetPriority()) }, "%.0f"),
		number('y', "PRIORITY", fixed(""), func(r Row) float64 { return float64(r.GetPriority()) / math.MaxUint32 }, "%.14f"),
		number('S', "SITE", fixed("1"), func(r Row) float64 { return float64(r.GetSiteFactor()) }, "%.0f"),
		number('N', "NICE", fixed(""), func(r Row) float64 { return float64(r.GetNice()) }, "%.0f"),
		format.Text("", 's', "SLUID", func(r Row) string {
			return format.Either(r.JobPriority == nil, "", job.RefText(&api.JobRef{Id: r.GetJobId(), Stamp: r.GetStamp()}))
		}),
		format.Text("", 'r', "PARTITION", Row.GetPartition),
		format.Text("", 'u', "USER", Row.GetUser),
		format.Text("", 'o', "ACCOUNT", func(r Row) string {
			return format.Either(r.JobPriority == nil, "", format.Null(r.GetAccount()))
		}),
		format.Text("", 'n', "QOSNAME", Row.GetQos),
		format.Text("", 'c', "CLUSTER", func(r Row) string { return r.Cluster }),
		format.Text("", 'T', "TRES", func(r Row) string { return r.tres(false) }),
		format.Text("", 't', "TRES", func(r Row) string { return r.tres(true) }),
	}
	for _, f := range factors() {
		weight := func(r Row) string { return format.Int(f.weight(r.Weights)) }
		table = append(table,
			number(f.letter, f.header, weight, func(r Row) float64 { return f.value(r.GetFactors()) }, "%.0f"),
			number(f.letter-'A'+'a', f.header, weight, func(r Row) float64 {
				return f.value(r.GetFactors()) / float64(max(1, f.weight(r.Weights)))
			}, "%.7f"))
	}
	return table
}

func (r Row) tres(normalised bool) string {
	var parts []string
	for i, w := range r.Weights.WeightTres {
		switch values := r.GetFactors().GetTres(); {
		case r.JobPriority == nil:
			parts = append(parts, fmt.Sprintf("%s=%.0f", w.Tres, w.Weight))
		case i >= len(values) || values[i].Weight == 0:
		case normalised:
			parts = append(parts, fmt.Sprintf("%s=%.2f", w.Tres, values[i].Weight/w.Weight))
		default:
			parts = append(parts, fmt.Sprintf("%s=%.0f", w.Tres, values[i].Weight))
		}
	}
	return strings.Join(parts, ",")
}

// Columns holds the options that choose sprio's default columns.
type Columns struct{ Long, Normalised, User bool }

// Format returns the default format. Unless it is Long, it leaves out the factors that have no weight.
func (o Columns) Format(weights *api.PriorityPolicy) string {
	columns := []string{"%.15i", "%9r"}
	add := func(wanted bool, weighted, normalised string) {
		if column := format.Either(o.Normalised, normalised, weighted); wanted && column != "" {
			columns = append(columns, column)
		}
	}
	add(o.Long || o.User, "%.8u", "%.8u")
	add(o.Long, "%.8o", "%.8o")
	add(true, "%.10Y", "%10y")
	add(true, "%.10S", "")
	for _, f := range factors() {
		add(o.Long && f.letter == 'Q', "%.10n", "%.10n")
		add(o.Long || f.weight(weights) > 0, "%.10"+string(f.letter), "%10"+strings.ToLower(string(f.letter)))
	}
	add(o.Long, "%.11N", "")
	add(o.Long || len(weights.WeightTres) > 0, "%.20T", "%20t")
	return strings.Join(columns, " ")
}
