package sprio

import (
	"fmt"
	"math"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/cli/format"
)

// A row is a job in one partition or, if it has none, the weights.
type row struct {
	*api.JobPriority
	weights *api.PriorityPolicy
	cluster string
}

// A factor is shown weighted under its letter, and unweighted under the same in lower case.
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

// number is a column that has ofWeights in the row of weights.
func number(letter byte, header string, ofWeights func(row) string, value func(row) float64, verb string) format.Field[row] {
	return format.Text("", letter, header, func(r row) string {
		if r.JobPriority == nil {
			return ofWeights(r)
		}
		return fmt.Sprintf(verb, value(r))
	}).By(func(r row) int64 { return int64(value(r) * 1e9) })
}

func fields() format.Fields[row] {
	fixed := func(text string) func(row) string { return func(row) string { return text } }
	table := format.Fields[row]{
		number('i', "JOBID", fixed("Weights"), func(r row) float64 { return float64(r.GetJobId()) }, "%.0f"),
		number('Y', "PRIORITY", fixed(""), func(r row) float64 { return float64(r.GetPriority()) }, "%.0f"),
		number('y', "PRIORITY", fixed(""), func(r row) float64 { return float64(r.GetPriority()) / math.MaxUint32 }, "%.14f"),
		number('S', "SITE", fixed("1"), func(row) float64 { return 0 }, "%.0f"),
		number('N', "NICE", fixed(""), func(r row) float64 { return float64(r.GetNice()) }, "%.0f"),
		format.Text("", 'r', "PARTITION", row.GetPartition),
		format.Text("", 'u', "USER", row.GetUser),
		format.Text("", 'o', "ACCOUNT", row.GetAccount),
		format.Text("", 'n', "QOSNAME", row.GetQos),
		format.Text("", 'c', "CLUSTER", func(r row) string { return r.cluster }),
		format.Text("", 'T', "TRES", func(r row) string { return r.tres(false) }),
		format.Text("", 't', "TRES", func(r row) string { return r.tres(true) }),
	}
	for _, f := range factors() {
		weight := func(r row) string { return format.Int(f.weight(r.weights)) }
		table = append(table,
			number(f.letter, f.header, weight, func(r row) float64 { return f.value(r.GetFactors()) }, "%.0f"),
			number(f.letter-'A'+'a', f.header, weight, func(r row) float64 { return f.value(r.GetFactors()) / float64(max(1, f.weight(r.weights))) }, "%.7f"))
	}
	return table
}

func (r row) tres(normalised bool) string {
	var parts []string
	for i, w := range r.weights.WeightTres {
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
