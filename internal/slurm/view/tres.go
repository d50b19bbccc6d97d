package view

import (
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/slurmjson"
)

// Tres is an amount of a resource, with Slurm's type, name and id for it.
type Tres struct {
	Type  string `json:"type"`
	Name  string `json:"name"`
	ID    int    `json:"id"`
	Count int64  `json:"count"`
}

// Slurm numbers these from 1, and a site's own from firstSiteTres.
var builtinTres = [...]string{job.TresCPU, job.TresMemory, "energy", job.TresNode, job.TresBilling, "fs/disk", "vmem", "pages"}

const firstSiteTres = 1001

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
		list[i] = Tres{ID: 1 + slices.Index(builtinTres[:], a.Name), Count: a.Count}
		if list[i].Type, list[i].Name, _ = strings.Cut(a.Name, "/"); list[i].ID == 0 {
			own := slices.DeleteFunc(slices.Clone(tracked), func(name string) bool { return slices.Contains(builtinTres[:], name) })
			list[i].ID = firstSiteTres + slices.Index(own, a.Name)
		}
	}
	return list
}

// AssociationJSON names an association.
func AssociationJSON(cluster string, a *api.Association) slurmjson.Object {
	return object{"id": a.Id, "cluster": cluster, "account": a.Account, "user": a.User, "partition": a.Partition}
}
