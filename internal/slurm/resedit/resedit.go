// Package resedit reads the settings of `scontrol create reservation` and `scontrol update reservation`.
package resedit

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/base/users"
)

// Draft is a reservation while scontrol's settings are read into it.
type Draft struct {
	*api.Reservation
	now time.Time
	// duration holds when the start moves, unless an end is given.
	duration       int64
	nodeCount      int
	formerFeatures string
}

// Apply reads settings into a copy of r, which for a new reservation has only a name. Call ChooseNodes and CheckUsers next.
func Apply(r *api.Reservation, settings []*api.Setting, now time.Time) (*Draft, error) {
	d := &Draft{Reservation: proto.CloneOf(r), now: now, duration: r.End - r.Start, formerFeatures: r.Features}
	for _, setting := range settings {
		if err := d.set(setting); err != nil {
			return nil, fault.Hintf(fault.InvalidReservation, "%s=%s: %v", setting.Key, setting.Value, err)
		}
	}
	if d.duration > 0 {
		d.End = d.Start + d.duration
	}
	switch {
	case d.Start == 0 || d.End == 0:
		return nil, fault.Hintf(fault.InvalidReservation, "a reservation needs a StartTime, and an EndTime or a Duration")
	case d.PartitionNodes && d.Partition == "":
		return nil, fault.Hintf(fault.InvalidReservation, "PART_NODES needs a PartitionName")
	case d.AnyNodes && (d.Nodes != "" || d.nodeCount > 0):
		return nil, fault.Hintf(fault.InvalidReservation, "ANY_NODES is for a reservation of licenses alone")
	}
	return d, nil
}

// longestReservation is what Duration=UNLIMITED stands for.
const longestReservation = 365 * 24 * 3600

// edit is how a setting changes a list: by Key=, Key+= or Key-=.
type edit struct {
	add, remove bool
	value       string
}

func (e edit) apply(list []string) []string {
	items := strings.FieldsFunc(e.value, func(r rune) bool { return r == ',' })
	if !e.add && !e.remove {
		return items
	}
	list = slices.DeleteFunc(slices.Clone(list), func(item string) bool { return slices.Contains(items, item) })
	if e.add {
		list = append(list, items...)
	}
	return list
}

// reservationKeys can be cut short, down to the first few letters.
var reservationKeys = []struct {
	name    string
	letters int
	set     func(*Draft, edit) error
}{
	{"starttime", 1, func(d *Draft, e edit) error { return d.setTime(&d.Start, e) }},
	{"endtime", 1, func(d *Draft, e edit) error { d.duration = 0; return d.setTime(&d.End, e) }},
	{"duration", 1, (*Draft).setDuration},
	{"nodes", 5, (*Draft).setNodes},
	{"nodecnt", 5, (*Draft).setNodeCount},
	{"nodecount", 5, (*Draft).setNodeCount},
	{"partitionname", 1, func(d *Draft, e edit) error { d.Partition = e.value; return nil }},
	{"users", 1, func(d *Draft, e edit) error { d.Users = e.apply(d.Users); return nil }},
	{"accounts", 1, func(d *Draft, e edit) error { d.Accounts = e.apply(d.Accounts); return nil }},
	{"groups", 1, func(d *Draft, e edit) error { d.Groups = e.apply(d.Groups); return nil }},
	{"qos", 1, func(d *Draft, e edit) error {
		e.value = strings.ToLower(e.value)
		d.Qos = e.apply(d.Qos)
		return nil
	}},
	{"features", 2, func(d *Draft, e edit) error { d.Features = e.value; return nil }},
	{"corecnt", 4, wholeNodes}, {"corecount", 4, wholeNodes}, {"trespernode", 5, wholeNodes},
	{"licenses", 1, (*Draft).setLicenses},
	{"tres", 1, (*Draft).setTres},
	{"flags", 2, (*Draft).setFlags},
}

func wholeNodes(*Draft, edit) error {
	return errors.New("that is not supported: a reservation holds whole nodes, by Nodes or NodeCnt, and Licenses")
}

func (d *Draft) set(setting *api.Setting) error {
	e := edit{strings.HasSuffix(setting.Key, "+"), strings.HasSuffix(setting.Key, "-"), setting.Value}
	name := strings.ToLower(strings.TrimRight(setting.Key, "+-"))
	for _, key := range reservationKeys {
		if len(name) >= key.letters && strings.HasPrefix(key.name, name) {
			return key.set(d, e)
		}
	}
	return errors.New("a reservation takes StartTime, EndTime, Duration, Nodes, NodeCnt, Features, PartitionName, " +
		"Users, Accounts, Groups, QOS, Licenses, TRES and Flags")
}

// ChooseNodes settles the reservation's nodes. For NodeCnt it calls pick, which returns a host list.
func (d *Draft) ChooseNodes(partitions []*api.Partition, pick func(*api.Reservation, int) (string, error)) (err error) {
	var partition *api.Partition
	for _, p := range partitions {
		if p.Name == d.Partition || d.Partition == "" && p.Default {
			partition = p
		}
	}
	switch {
	case partition == nil && (d.Partition != "" || d.nodeCount > 0):
		return fault.Hintf(fault.InvalidPartition, "there is no partition %q to take nodes from", cmp.Or(d.Partition, "default"))
	case d.nodeCount > 0:
		d.Partition, d.SpecificNodes = partition.Name, false
		d.Nodes, err = pick(d.Reservation, d.nodeCount)
	case d.Features != d.formerFeatures && d.Features != "":
		return fault.Hintf(fault.InvalidReservation, "Features choose among nodes, so they need NodeCnt")
	case d.PartitionNodes || d.Partition != "" && (strings.EqualFold(d.Nodes, "ALL") || d.Nodes == "" && len(d.Licenses) == 0):
		d.Nodes, d.AllNodes = partition.Nodes, false
	}
	return err
}

func (d *Draft) setTime(field *int64, e edit) error {
	t, err := units.ParseTime(e.value, d.now)
	*field = t.Unix()
	return err
}

func (d *Draft) setDuration(e edit) error {
	seconds, err := units.ParseLimit(e.value)
	switch {
	case seconds == units.Unlimited:
		d.duration = longestReservation
	case e.add:
		d.duration += seconds
	case e.remove && seconds >= d.duration:
		return errors.New("that leaves no time at all")
	case e.remove:
		d.duration -= seconds
	default:
		d.duration = seconds
	}
	return err
}

func (d *Draft) setNodes(e edit) error {
	had, _ := hostlist.Expand(d.Nodes) // it was checked when it was set
	names, err := hostlist.Expand(e.value)
	e.value = strings.Join(names, ",")
	d.Nodes, d.SpecificNodes = hostlist.Fold(e.apply(had)), true
	d.AllNodes = strings.EqualFold(d.Nodes, "ALL")
	return err
}

func (d *Draft) setNodeCount(e edit) (err error) {
	if d.nodeCount, err = strconv.Atoi(e.value); err != nil || d.nodeCount <= 0 || e.add || e.remove {
		return errors.New("not a number of nodes")
	}
	return nil
}

func (d *Draft) setTres(e edit) error {
	count, ok := strings.CutPrefix(strings.ToLower(e.value), "node=")
	if !ok {
		return wholeNodes(d, e)
	}
	e.value = count
	return d.setNodeCount(e)
}

// CheckUsers refuses a name that the system does not know. It may be slow.
func (d *Draft) CheckUsers() error {
	for i, listed := range d.Users {
		name := strings.TrimPrefix(listed, "-")
		entry, ok := users.ByName(name)
		if !ok {
			return fault.Hintf(fault.InvalidUser, "there is no user %q", name)
		}
		d.Users[i] = strings.TrimSuffix(listed, name) + entry.Name
	}
	return nil
}

func (d *Draft) setLicenses(e edit) error {
	d.Licenses = nil
	for _, item := range e.apply(nil) {
		name, number, _ := strings.Cut(item, ":")
		count, err := strconv.ParseUint(cmp.Or(number, "1"), 10, 32)
		if err != nil || e.add || e.remove {
			return errors.New("give the whole list, as NAME:COUNT")
		}
		d.Licenses = append(d.Licenses, &api.Count{Name: name, Count: count})
	}
	return nil
}

func (d *Draft) setFlags(e edit) error {
	switches := map[string]*bool{
		"MAINT": &d.Maintenance, "MAINTENANCE": &d.Maintenance,
		"IGNORE_JOBS": &d.IgnoreJobs, "OVERLAP": &d.Overlap, "FLEX": &d.Flex,
		"ANY_NODES": &d.AnyNodes, "LICENSE_ONLY": &d.AnyNodes, "MAGNETIC": &d.Magnetic, "PART_NODES": &d.PartitionNodes,
		"STATIC": &d.Static, "STATIC_ALLOC": &d.Static,
		"NO_HOLD_JOBS_AFTER": &d.FreesJobs, "NO_HOLD_JOBS_AFTER_END": &d.FreesJobs,
	}
	for flag := range strings.SplitSeq(strings.ToUpper(e.value), ",") {
		on := !e.remove && !strings.HasPrefix(flag, "-")
		flag = strings.TrimLeft(flag, "+-")
		switch recurrence := api.Recurrence_value[flag]; {
		case switches[flag] != nil:
			*switches[flag] = on
		case flag == "REPLACE_DOWN":
			d.Static = !on
		case recurrence == 0:
			return fmt.Errorf("the flag %s is not supported; there are MAINT, IGNORE_JOBS, OVERLAP, FLEX, MAGNETIC, "+
				"ANY_NODES, PART_NODES, STATIC_ALLOC, REPLACE_DOWN, NO_HOLD_JOBS_AFTER, "+
				"HOURLY, DAILY, WEEKLY, WEEKDAY and WEEKEND", flag)
		case on:
			d.Recurrence = api.Recurrence(recurrence)
		default:
			d.Recurrence = api.Recurrence_ONCE
		}
	}
	return nil
}
