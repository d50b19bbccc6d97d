package view

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/slurmjson"
)

// Tres is an amount of a resource, with Slurm's type, name and id for it.
type Tres struct {
	Type string `json:"type"`
	Name string `json:"name"`
	ID   int    `json:"id"`
	// Count is whole, but for the fractions of GPUs.
	Count json.Number `json:"count"`
}

// Slurm numbers these from 1, and a cluster's own from firstOwnTres.
var builtinTres = [...]string{job.TresCPU, job.TresMemory, "energy", job.TresNode, job.TresBilling, "fs/disk", "vmem", "pages"}

const firstOwnTres = 1001

// AllTres lists Slurm's own resources, and then the others that a cluster tracks.
func AllTres(tracked []string) []Tres {
	var all job.Tres
	for _, name := range slices.Concat(builtinTres[:], tracked) {
		if !slices.ContainsFunc(all, func(a job.Amount) bool { return a.Name == name }) {
			all = append(all, job.Amount{Name: name})
		}
	}
	return TresJSON(tracked, all)
}

// TresJSON describes amounts on a cluster that tracks the given resources.
func TresJSON(tracked []string, amounts job.Tres) []Tres {
	list := make([]Tres, len(amounts))
	for i, a := range amounts {
		kind, name, _ := strings.Cut(a.Name, "/")
		list[i] = Tres{Type: kind, Name: name, ID: tresID(tracked, a.Name), Count: json.Number(a.Text())}
	}
	return list
}

// AssociationJSON returns the keys that identify an association.
func AssociationJSON(cluster string, a *api.Association) slurmjson.Object {
	return object{"id": a.Id, "cluster": cluster, "account": a.Account, "user": a.User, "partition": a.Partition}
}

func tresID(tracked []string, name string) int {
	if i := slices.Index(builtinTres[:], name); i >= 0 {
		return 1 + i
	}
	own := slices.DeleteFunc(slices.Clone(tracked), func(other string) bool { return slices.Contains(builtinTres[:], other) })
	return firstOwnTres + slices.Index(own, name)
}
