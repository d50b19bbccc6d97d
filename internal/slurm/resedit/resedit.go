// Package resedit reads the settings of `scontrol create reservation` and `scontrol update reservation`.
package resedit

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/base/users"
	"github.com/sluice-hpc/sluice/internal/model/reservation"
	"github.com/sluice-hpc/sluice/internal/slurm/keyvalue"
)

// Draft is a reservation while scontrol's settings are read into it.
type Draft struct {
	*api.Reservation
	former *api.Reservation
	now    time.Time
	// duration holds when the start moves, unless an end is given.
	duration int64
	wanted   reservation.Wanted
	floats   bool
	// The rest say what these settings have given, as opposed to what the reservation had.
	nodesGiven, licensesGiven bool
	recurrenceGiven           api.Recurrence
}

// Apply reads settings into a copy of r, which for a new reservation has only a name. Call ChooseHoldings and CheckUsers next.
func Apply(r *api.Reservation, settings []*api.Setting, now time.Time) (*Draft, error) {
	r = reservation.AsOf(r, now.Unix())
	d := &Draft{Reservation: proto.CloneOf(r), former: r, now: now, duration: r.End - r.Start, floats: r.Floating != nil}
	if d.floats {
		d.duration = r.Floating.Length
	}
	for _, setting := range settings {
		err := d.set(setting)
		if _, worded := errors.AsType[*fault.Error](err); worded {
			return nil, err
		}
		if err != nil {
			return nil, fault.Hintf(fault.InvalidReservation, "%s=%s: %v", setting.Key, setting.Value, err)
		}
	}
	if d.duration > 0 {
		d.End = d.Start + d.duration
	}
	if d.Start == 0 || d.End == 0 {
		return nil, fault.Hintf(fault.InvalidReservation, "a reservation needs a StartTime, and an EndTime or a Duration")
	}
	if d.floats {
		d.Floating = &api.Floating{Lead: max(0, d.Start-now.Unix()), Length: d.duration}
	}
	if r.PartitionNodes && (d.nodesGiven && !d.AllNodes || d.wanted.Nodes > 0) {
		d.PartitionNodes = false // else its partition's nodes would come back at once
	}
	if d.Static && d.ReplaceDown && r.Static != r.ReplaceDown { // the one that is new undoes the other
		d.Static, d.ReplaceDown = r.ReplaceDown, r.Static
	}
	if err := d.checkFlags(); err != nil {
		return nil, err
	}
	reservation.SetZone(d.Reservation, now.Location())
	if d.ForceStart && d.End > d.Start {
		d.Start, d.End = reservation.Occurrence(d.Reservation, now.Unix())
	}
	return d, nil
}

func (d *Draft) isNew() bool { return d.former.End == 0 }

// skipKey is the one setting that takes no value.
const skipKey = "sk|ip"

// WithBareSkip gives the word Skip, if it is among some words, the form of a setting.
func WithBareSkip(words []string) []string {
	words = slices.Clone(words)
	for i, word := range words {
		if keyvalue.Spells(word, skipKey) {
			words[i] += "="
		}
	}
	return words
}

// IsSkip reports whether some settings only pass over a reservation's next occurrence.
func IsSkip(settings []*api.Setting) bool {
	return len(settings) == 1 && keyvalue.Spells(settings[0].Key, skipKey)
}

func (d *Draft) skip(edit) error {
	if !reservation.Recurs(d.former) {
		return fault.New("Reservation given is not skipable, try deleting instead")
	}
	d.Start, d.End = reservation.Occurrence(d.former, d.former.End)
	return nil
}

// longestReservation is what Duration=UNLIMITED stands for.
const longestReservation = 365 * 24 * 3600

// edit is a setting's value, and whether it came by Key+= or Key-=.
type edit struct {
	add, remove bool
	value       string
}

func (e edit) items() []string {
	return strings.FieldsFunc(e.value, func(r rune) bool { return r == ',' })
}

// access edits a list of those who may use the reservation, in which "-name" shuts one out. Key+= moves a name one step from
// shut out, through unnamed, to admitted, and Key-= one step back. So does a sign before each name.
func (d *Draft) access(list *[]string, e edit) error {
	items := e.items()
	signed := len(items) > 0 && !slices.ContainsFunc(items, func(item string) bool { return strings.IndexAny(item, "+-") != 0 })
	if !e.add && !e.remove && !signed {
		*list = items
		return nil
	}
	for _, item := range items {
		name, down := strings.TrimLeft(item, "+-"), e.remove || strings.HasPrefix(item, "-")
		entry, opposite := name, "-"+name
		if down {
			entry, opposite = opposite, entry
		}
		// Under an account that is admitted, one may be shut out. Elsewhere that could only be a slip.
		pointless := down && list != &d.Accounts && !reservation.Listed(*list, func(string) bool { return false })
		switch at := slices.Index(*list, opposite); {
		case at >= 0:
			*list = slices.Delete(*list, at, at+1)
		case pointless:
			return fmt.Errorf("%s is not among those admitted: %s", name, strings.Join(*list, ","))
		case !slices.Contains(*list, entry):
			*list = append(*list, entry)
		}
	}
	return nil
}

// reservationKeys are written as for keyvalue.Spells.
var reservationKeys = []struct {
	name string
	set  func(*Draft, edit) error
}{
	{"s|tarttime", func(d *Draft, e edit) error { return d.setTime(&d.Start, e) }},
	{"e|ndtime", func(d *Draft, e edit) error { d.duration = 0; return d.setTime(&d.End, e) }},
	{"d|uration", (*Draft).setDuration},
	{skipKey, (*Draft).skip},
	{"nodes", (*Draft).setNodes},
	{"nodec|nt", (*Draft).setNodeCount}, {"nodec|ount", (*Draft).setNodeCount},
	{"core|cnt", (*Draft).setCoreCount}, {"core|count", (*Draft).setCoreCount},
	{"t|res", func(d *Draft, e edit) error { return d.setTres(e, false) }},
	{"tresp|ernode", func(d *Draft, e edit) error { return d.setTres(e, true) }},
	{"l|icenses", (*Draft).setLicenses},
	{"fe|atures", func(d *Draft, e edit) error { d.Features = e.value; return nil }},
	{"p|artitionname", func(d *Draft, e edit) error { d.Partition = e.value; return nil }},
	{"u|sers", func(d *Draft, e edit) error { return d.access(&d.Users, e) }},
	{"a|ccounts", func(d *Draft, e edit) error { return d.access(&d.Accounts, e) }},
	{"g|roups", func(d *Draft, e edit) error { return d.access(&d.Groups, e) }},
	{"q|os", func(d *Draft, e edit) error { e.value = strings.ToLower(e.value); return d.access(&d.Qos, e) }},
	{"al|lowedpartitions", func(d *Draft, e edit) error {
		defer func() { slices.Sort(d.AllowedPartitions) }()
		return d.access(&d.AllowedPartitions, e)
	}},
	{"fl|ags", (*Draft).setFlags},
	{"com|ment", func(d *Draft, e edit) error { d.Comment = e.value; return nil }},
	{"b|urstbuffer", absent("Sluice has no burst buffers")},
	{"m|axstartdelay", absent("no job from outside may run into a reservation, so none can delay its jobs")},
}

func absent(why string) func(*Draft, edit) error {
	return func(*Draft, edit) error { return errors.New("that is not supported: " + why) }
}

func (d *Draft) set(setting *api.Setting) error {
	e := edit{strings.HasSuffix(setting.Key, "+"), strings.HasSuffix(setting.Key, "-"), setting.Value}
	for _, key := range reservationKeys {
		if keyvalue.Spells(strings.TrimRight(setting.Key, "+-"), key.name) {
			return key.set(d, e)
		}
	}
	return errors.New("a reservation takes StartTime, EndTime, Duration, Skip, Nodes, NodeCnt, CoreCnt, TRES, TRESPerNode, " +
		"Licenses, Features, PartitionName, Users, Accounts, Groups, QOS, AllowedPartitions, Flags and Comment")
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
