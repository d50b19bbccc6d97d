package slurmrest

import (
	"encoding/json"
	"math"
	"strings"

	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/slurmjson"
	"github.com/sluice-hpc/sluice/internal/slurm/view"
)

// lacking returns the members of the records under a key that the views have and a version's schema does not. A generated client
// may refuse a member that it does not know. The jobs of the queue are not here, as their Encoder knows the version.
func lacking(parser, key string) string {
	if parser != slurmjson.FormerParser {
		return format.Either(key == "pings", "mode pinged", "")
	}
	switch key {
	case "pings":
		return "status"
	case "nodes":
		return "suspend_time"
	case "partitions":
		return "flags preempt_mode partition.exclusive partition.oversubscribe cpus.task_binding"
	case "jobs":
		return "sluid original_sluid exclusive oversubscribe steps.submit_line"
	}
	return ""
}

// shapeFor returns what fits the views' records to a version's schema.
func shapeFor(parser string) func(key string, item object) {
	return func(key string, item object) {
		for path := range strings.FieldsSeq(lacking(parser, key)) {
			remove(item, path)
		}
		if key == "jobs" {
			roundCounts(item)
		}
	}
}

func remove(o object, path string) {
	key, rest, nested := strings.Cut(path, ".")
	if !nested {
		delete(o, key)
	}
	switch inner := o[key].(type) {
	case object:
		remove(inner, rest)
	case []object:
		for _, element := range inner {
			remove(element, rest)
		}
	}
}

// roundCounts rounds fractions of GPUs up, since the schema has whole counts and a typed client fails on any other.
func roundCounts(member any) {
	switch m := member.(type) {
	case object:
		for _, inner := range m {
			roundCounts(inner)
		}
	case []object:
		for _, inner := range m {
			roundCounts(inner)
		}
	case []view.Tres:
		for i, t := range m {
			if n, err := t.Count.Float64(); err == nil && n != math.Ceil(n) {
				m[i].Count = json.Number(format.Int(int64(math.Ceil(n))))
			}
		}
	}
}
