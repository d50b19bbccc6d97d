package scontrol

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/client/fetch"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/slurmjson"
	"github.com/sluice-hpc/sluice/internal/slurm/view"
	"github.com/sluice-hpc/sluice/internal/slurm/view/scontrolview"
)

// entityKind describes how to list one kind of named thing: nodes, partitions or reservations.
type entityKind[T any] struct {
	// noun is the kind's name, such as "Node". failed is Slurm's prefix for an error in fetching them.
	noun, failed string
	all          func(*view.Cluster) []T
	name         func(T) string
	json         func(*view.Cluster, T) slurmjson.Object
	describe     func(*view.Cluster, T, units.TimeFormat) scontrolview.Record
}

// show prints the things that are named, or all of them if names is empty.
func (f entityKind[T]) show(ctx context.Context, s *session, names []string) error {
	c, err := fetch.Cluster(ctx, s.cluster)
	if err != nil {
		return s.Report(f.failed, err)
	}
	all, plural := f.all(c), strings.ToLower(f.noun)+"s"
	things, absent := all, ""
	if len(names) > 0 {
		things, absent = f.pick(all, names)
	}
	if s.json {
		err = s.WriteDocument(c.Config.ClusterName,
			slurmjson.ListOf(plural, format.Each(things, func(t T) slurmjson.Object { return f.json(c, t) }), "last_update"))
		s.quiet = s.quiet || absent != "" // the line about it would spoil the JSON
	} else {
		times := s.TimeFormat(time.Now())
		for _, thing := range things {
			f.describe(c, thing, times).Write(s.Out, s.oneLine)
		}
		if len(all) == 0 && len(names) == 0 {
			s.say("No %s in the system", plural)
		}
	}
	if absent != "" {
		return s.notFound(f.noun, absent, slices.Collect(format.Each(all, f.name)))
	}
	return err
}

func (f entityKind[T]) pick(all []T, names []string) (things []T, absent string) {
	byName := make(map[string]T, len(all))
	for _, thing := range all {
		byName[f.name(thing)] = thing
	}
	for _, name := range names {
		if thing, ok := byName[name]; ok {
			things = append(things, thing)
		} else {
			absent = cmp.Or(absent, name, `""`)
		}
	}
	return things, absent
}

func (s *session) showNodes(ctx context.Context, args []string) error {
	names, err := hostlist.Expand(strings.Join(args, ","))
	if err != nil {
		return err
	}
	return entityKind[*view.Node]{
		noun: "Node", failed: "slurm_load_node error: ",
		all:  func(c *view.Cluster) []*view.Node { return c.Members },
		name: func(n *view.Node) string { return n.Spec.Name },
		json: (*view.Cluster).NodeJSON,
		describe: func(c *view.Cluster, n *view.Node, times units.TimeFormat) scontrolview.Record {
			return scontrolview.Node(c, n, times, s.details)
		},
	}.show(ctx, s, names)
}

// showAliases lists the nodes that a machine hosts.
func (s *session) showAliases(ctx context.Context, args []string) error {
	c, err := fetch.Cluster(ctx, s.cluster)
	if err != nil {
		return s.Report("slurm_load_node error: ", err)
	}
	host, _ := os.Hostname() // without one, no node matches
	host = cmp.Or(strings.Join(args, ""), host)
	hosted := slices.DeleteFunc(c.Members, func(n *view.Node) bool { return n.Host != host && n.Hostname() != host })
	if len(hosted) > 0 {
		fmt.Fprintln(s.Out, strings.Join(view.NodeNames(hosted), " "))
	}
	return nil
}

func (s *session) showPartitions(ctx context.Context, names []string) error {
	return entityKind[*view.Partition]{
		noun: "Partition", failed: "slurm_load_partitions error: ",
		all: func(c *view.Cluster) []*view.Partition {
			return slices.DeleteFunc(c.Partitions, func(p *view.Partition) bool {
				return !s.all && len(names) == 0 && p.HiddenFrom(cli.UID())
			})
		},
		name: func(p *view.Partition) string { return p.Name },
		json: (*view.Cluster).PartitionJSON,
		describe: func(c *view.Cluster, p *view.Partition, _ units.TimeFormat) scontrolview.Record {
			return scontrolview.Partition(c, p)
		},
	}.show(ctx, s, names)
}

func (s *session) showReservations(ctx context.Context, names []string) error {
	return entityKind[*api.Reservation]{
		noun: "Reservation", failed: "slurm_load_reservations error: ",
		all:      func(c *view.Cluster) []*api.Reservation { return c.Reservations },
		name:     (*api.Reservation).GetName,
		json:     (*view.Cluster).ReservationJSON,
		describe: scontrolview.Reservation,
	}.show(ctx, s, names)
}
