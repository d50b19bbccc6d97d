// Package freeview shows what a user could start now, for `sluice free` and the web pages.
package freeview

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
)

// A Partition is what one job could have in it now. The JSON is that of `sluice free --json`.
type Partition struct {
	Name string `json:"name"`
	// Cause says why nothing can be had, if that is so.
	Cause  string  `json:"cause"`
	CPUs   Offer   `json:"cpus"`
	Memory Offer   `json:"memory_mib"`
	GPUs   []Offer `json:"gpus"`
}

// An Offer is an api.Offer, with the options of sbatch that take it.
type Offer struct {
	// Type is nil but for GPUs.
	Type      *string `json:"type,omitempty"`
	Free      int64   `json:"free"`
	Total     int64   `json:"total"`
	TimeLimit int64   `json:"time_limit"`
	Options   string  `json:"options"`
}

// Partitions returns the controller's offers as they are shown.
func Partitions(answer *api.GetOffersResponse) []Partition {
	list := []Partition{}
	for _, p := range answer.Partitions {
		show := func(o *api.Offer, amount string) Offer {
			shown := Offer{Free: o.Free, Total: o.Total}
			if o.Free > 0 {
				shown.TimeLimit = o.TimeLimit
				shown.Options = fmt.Sprintf("-p %s %s -t %s", p.Partition, fmt.Sprintf(amount, o.Free), limit(o.TimeLimit))
			}
			return shown
		}
		shown := Partition{p.Partition, p.Cause, show(p.Cpus, "-n %d"), show(p.Memory, "--mem=%dM"), []Offer{}}
		for _, gpus := range p.Gpus {
			typed := strings.TrimPrefix(strings.ReplaceAll(gpus.Type, "%", "%%")+":", ":")
			offer := show(gpus, "--gpus="+typed+"%d")
			offer.Type = &gpus.Type
			shown.GPUs = append(shown.GPUs, offer)
		}
		list = append(list, shown)
	}
	return list
}

func limit(seconds int64) string {
	return format.Either(seconds < 0, "UNLIMITED", units.Compact(seconds))
}

// Write writes a line for each offer, and then why any partition has none.
func Write(w io.Writer, partitions []Partition) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	line := func(cells ...string) { fmt.Fprintln(table, strings.TrimRight(strings.Join(cells, "\t"), "\t")) }
	line("PARTITION", "RESOURCE", "FREE", "OF", "TO HAVE IT NOW")
	for _, p := range partitions {
		offer := func(name string, o Offer, amount func(int64) string) {
			line(p.Name, name, amount(o.Free), amount(o.Total), format.Either(o.Free > 0, o.Options, "-"))
		}
		for _, gpus := range p.GPUs {
			offer(strings.TrimSuffix("gpu:"+*gpus.Type, ":"), gpus, format.Int)
		}
		offer("cpu", p.CPUs, format.Int)
		offer("mem/node", p.Memory, units.Memory)
	}
	table.Flush()
	for _, p := range partitions {
		if p.Cause != "" {
			format.Linef(w, "Nothing starts now in %s: %s.", p.Name, p.Cause)
		}
	}
}
