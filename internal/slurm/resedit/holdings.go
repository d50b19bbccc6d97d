package resedit

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/model/reservation"
)

// This file has the settings that say what a reservation holds: nodes, cores, devices and licences.

const badTres fault.Kind = "Invalid Trackable RESource (TRES) specification"

// Pick chooses the nodes of a reservation, as a host list, and its shares of them if it wants cores or devices.
type Pick func(*api.Reservation, reservation.Wanted) (string, []*api.Share, error)

// ChooseHoldings settles what the reservation holds.
func (d *Draft) ChooseHoldings(cfg *api.Config, pick Pick) (err error) {
	if err := cmp.Or(d.checkLicenses(cfg), d.checkGres(cfg)); err != nil {
		return err
	}
	counted := d.wanted.Nodes > 0 || d.wanted.Partial()
	if !d.isNew() && (d.wanted.Partial() || reservation.Partial(d.former) && (counted || d.Nodes != d.former.Nodes)) {
		return fault.Hintf("Core-based reservation can not be updated", "make another reservation in its place").
			After("Updating core/node TRES not supported for core-based reservations")
	}
	switch partition := d.source(cfg.Partitions); {
	case partition == nil && (d.Partition != "" || counted):
		return fault.Hintf(fault.InvalidPartition, "there is no partition %q to take nodes from", cmp.Or(d.Partition, "default"))
	case counted:
		if d.AllNodes {
			d.Nodes, d.AllNodes = partition.Nodes, false
		}
		named := d.Partition
		d.Partition, d.SpecificNodes = partition.Name, d.SpecificNodes && d.wanted.Partial()
		growsOrShrinks := d.former.SpecificNodes && !d.former.PartitionNodes && !d.Replace && !d.ReplaceDown
		d.wanted.Keep = growsOrShrinks && named == d.former.Partition && d.Features == d.former.Features
		d.Nodes, d.Shares, err = pick(d.Reservation, d.wanted)
		if growsOrShrinks {
			d.SpecificNodes = true
			if had, _ := hostlist.Count(d.former.Nodes); d.wanted.Nodes <= had {
				d.Partition = named
			}
		}
	case d.Features != d.former.Features && d.Features != "":
		return fault.Hintf(fault.InvalidReservation, "Features choose among nodes, so they need NodeCnt or CoreCnt")
	case d.PartitionNodes || d.Partition != "" && (strings.EqualFold(d.Nodes, "ALL") || d.Nodes == "" && len(d.Licenses) == 0):
		d.Nodes, d.AllNodes, d.SpecificNodes, d.PartitionNodes = partition.Nodes, false, true, true
	}
	return err
}

// source is the partition to take nodes from: the one named, or else the default, or else the first whose jobs may use them.
func (d *Draft) source(partitions []*api.Partition) (found *api.Partition) {
	for _, p := range partitions {
		allowed := reservation.Listed(d.AllowedPartitions, func(name string) bool { return name == p.Name })
		switch {
		case p.Name == d.Partition || d.Partition == "" && allowed && p.Default:
			return p
		case d.Partition == "" && allowed && found == nil && len(d.AllowedPartitions) > 0:
			found = p
		}
	}
	return found
}

func (d *Draft) checkLicenses(cfg *api.Config) error {
	if !d.licensesGiven {
		return nil
	}
	for _, wanted := range d.Licenses {
		i := slices.IndexFunc(cfg.Licenses, func(c *api.Count) bool { return c.Name == wanted.Name })
		if i < 0 {
			return fault.Hintf(fault.InvalidLicense, "there is no licence %q", wanted.Name)
		}
		if total := cfg.Licenses[i].Count; wanted.Count > total {
			return fault.Hintf(fault.InvalidLicense, "the cluster has %d of licence %s", total, wanted.Name)
		}
	}
	return nil
}

func (d *Draft) checkGres(cfg *api.Config) error {
	for _, g := range d.wanted.Gres {
		if g.Name != "gpu" && !slices.Contains(cfg.GresTypes, g.Name) {
			return fault.Hintf(badTres, "%q is not in GresTypes", g.Name)
		}
	}
	return nil
}

// setNodes also takes a sign before each name, as in Nodes=+n3,-n[1-2].
func (d *Draft) setNodes(e edit) error {
	had, _ := hostlist.Expand(d.Nodes) // it was checked when it was set
	names, err := hostlist.Expand(e.value)
	signed := slices.ContainsFunc(names, func(name string) bool { return strings.IndexAny(name, "+-") == 0 })
	if !e.add && !e.remove && !signed {
		had = nil
	}
	named, added := map[string]bool{}, []string(nil)
	for _, name := range names {
		bare := strings.TrimLeft(name, "+-")
		if !e.remove && !strings.HasPrefix(name, "-") && !named[bare] {
			added = append(added, bare)
		}
		named[bare] = true
	}
	d.Nodes = hostlist.Fold(append(slices.DeleteFunc(had, func(name string) bool { return named[name] }), added...))
	d.SpecificNodes, d.AllNodes, d.nodesGiven = true, strings.EqualFold(d.Nodes, "ALL"), true
	return err
}

// setCount reads a positive number, which may end in k or m.
func setCount(field *int, e edit) error {
	digits, shift := strings.ToLower(e.value), 0
	if i := strings.IndexAny(digits, "km"); i >= 0 && i == len(digits)-1 {
		digits, shift = digits[:i], 10+10*strings.IndexByte("km", digits[i])
	}
	n, err := strconv.ParseUint(digits, 10, 31)
	if err != nil || n == 0 || e.add || e.remove {
		return errors.New("give one number, above 0")
	}
	*field = int(n << shift)
	return nil
}

func (d *Draft) setNodeCount(e edit) error { return setCount(&d.wanted.Nodes, e) }
func (d *Draft) setCoreCount(e edit) error { return setCount(&d.wanted.Cores, e) }

// setTres reads TRES= or TRESPerNode=. As in Slurm, their cpu counts cores.
func (d *Draft) setTres(e edit, perNode bool) error {
	for _, item := range e.items() {
		name, count, _ := strings.Cut(item, "=")
		kind, which, _ := strings.Cut(name, "/")
		e.value = count
		var n int
		if err := setCount(&n, e); err != nil {
			return fault.Hintf(badTres, "%s: %v", item, err)
		}
		switch kind = strings.ToLower(kind); {
		case kind == "cpu" && perNode:
			d.wanted.CoresPerNode = n
		case kind == "cpu":
			d.wanted.Cores = n
		case kind == "node" && !perNode:
			d.wanted.Nodes = n
		case kind == "license" && !perNode:
			d.addLicense(which, uint64(n))
		case kind == "gres":
			if err := d.addGres(which, n, perNode); err != nil {
				return err
			}
		default:
			return fault.Hintf(badTres, "TRES may be cpu, gres/NAME, node and license/NAME, and TRESPerNode the first two")
		}
	}
	if d.wanted.Cores > 0 && d.wanted.CoresPerNode > 0 {
		return fault.Hintf(badTres, "count the cores in all or for each node, and not both")
	}
	return nil
}

func (d *Draft) addGres(spec string, count int, perNode bool) error {
	name, typ, _ := strings.Cut(spec, ":")
	for _, g := range d.wanted.Gres {
		if g.Name == name && (g.Type == typ || g.Type == "" || typ == "") {
			return fault.Hintf(badTres, "gres/%s is counted twice", name)
		}
	}
	d.wanted.Gres = append(d.wanted.Gres, reservation.WantedGres{Name: name, Type: typ, Count: count, PerNode: perNode})
	return nil
}

// addLicense sets the count of one licence. The first of a request drops those that the reservation had.
func (d *Draft) addLicense(name string, count uint64) {
	d.Licenses = slices.DeleteFunc(d.Licenses, func(c *api.Count) bool { return !d.licensesGiven || c.Name == name })
	d.Licenses, d.licensesGiven = append(d.Licenses, &api.Count{Name: name, Count: count}), true
}

func (d *Draft) setLicenses(e edit) error {
	d.Licenses = nil
	for _, item := range e.items() {
		name, number, _ := strings.Cut(item, ":")
		count, err := strconv.ParseUint(cmp.Or(number, "1"), 10, 32)
		if err != nil || e.add || e.remove {
			return fmt.Errorf("give the whole list, as NAME:COUNT, and not %q", item)
		}
		d.addLicense(name, count)
	}
	return nil
}
