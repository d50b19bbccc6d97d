package resedit

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/model/reservation"
	"github.com/sluice-hpc/sluice/internal/slurm/keyvalue"
)

// Slurm's words for the refusals that only reservations meet.
const (
	notSupported fault.Kind = "Requested operation not supported on this system"
	badCPUCount  fault.Kind = "CPU count specification invalid"
)

// setFlags adds or removes flags, which may be cut short. Those that it does not name stay as they are.
func (d *Draft) setFlags(e edit) error {
	for _, item := range e.items() {
		on := !e.remove && !strings.HasPrefix(item, "-")
		flag, value, _ := strings.Cut(strings.TrimLeft(item, "+-"), "=")
		if err := d.setFlag(flag, value, on); err != nil {
			return err
		}
	}
	return nil
}

func (d *Draft) setFlag(flag, value string, on bool) (err error) {
	if keyvalue.Spells(flag, "PU|RGE_COMP") {
		d.PurgeAfter = 0
		if on {
			d.PurgeAfter, err = purgeTime(value)
		}
		return err
	}
	if value != "" {
		return fmt.Errorf("the flag %s takes no value", flag)
	}
	for _, one := range []struct {
		name string
		is   *bool
	}{
		{"MAI|NTENANCE", &d.Maintenance}, {"O|VERLAP", &d.Overlap}, {"FL|EX", &d.Flex}, {"I|GNORE_JOBS", &d.IgnoreJobs},
		{"A|NY_NODES", &d.AnyNodes}, {"L|ICENSE_ONLY", &d.AnyNodes}, {"MAG|NETIC", &d.Magnetic},
		{"P|ART_NODES", &d.PartitionNodes}, {"ST|ATIC_ALLOC", &d.Static},
		{"R|EPLACE", &d.Replace}, {"REPLACE_|DOWN", &d.ReplaceDown}, {"T|IME_FLOAT", &d.floats},
		{"N|O_HOLD_JOBS_AFTER_END", &d.FreesJobs}, {"U|SER_DELETE", &d.UserDelete}, {"FO|RCE_START", &d.ForceStart},
	} {
		if keyvalue.Spells(flag, one.name) {
			*one.is = on
			return nil
		}
	}
	switch recurrence := api.Recurrence(api.Recurrence_value[strings.ToUpper(flag)]); {
	case recurrence == api.Recurrence_ONCE:
		return fmt.Errorf("there is no flag %s; there are MAINT, IGNORE_JOBS, OVERLAP, FLEX, MAGNETIC, ANY_NODES, PART_NODES, "+
			"STATIC_ALLOC, REPLACE, REPLACE_DOWN, TIME_FLOAT, PURGE_COMP, USER_DELETE, NO_HOLD_JOBS_AFTER, FORCE_START, "+
			"HOURLY, DAILY, WEEKLY, WEEKDAY and WEEKEND", flag)
	case on && cmp.Or(d.recurrenceGiven, recurrence) != recurrence:
		return fault.New(notSupported).
			After("Reservation has multiple reoccurring flags. Please specify only one reoccurring flag")
	case on:
		d.Recurrence, d.recurrenceGiven = recurrence, recurrence
	case d.Recurrence == recurrence:
		d.Recurrence, d.ForceStart = api.Recurrence_ONCE, false
	}
	return nil
}

func purgeTime(text string) (int64, error) {
	if text == "" {
		return reservation.DefaultPurge, nil
	}
	seconds, err := units.ParseSeconds(text)
	if err != nil || seconds <= 0 {
		return 0, errors.New("PURGE_COMP takes a length of time, such as 10 or 1:00:00")
	}
	return seconds, nil
}

// checkFlags refuses flags that do not go together, or with what the reservation holds.
func (d *Draft) checkFlags() error {
	const useCount = "REPLACE or REPLACE_DOWN flags should be used with the NodeCnt reservation option; do not specify "
	replaces, recurs := d.Replace || d.ReplaceDown, d.Recurrence != api.Recurrence_ONCE
	switch {
	case replaces && (d.Static || d.Maintenance):
		return fault.New(notSupported).After("REPLACE and REPLACE_DOWN flags cannot be used with STATIC_ALLOC or MAINT flags")
	case replaces && d.SpecificNodes && d.wanted.Nodes == 0 && !d.isNew():
		return fault.New(notSupported).After("Reservation can't be updated with REPLACE or REPLACE_DOWN flags; " +
			"they should be updated on a NodeCnt reservation")
	case replaces && (d.wanted.Partial() || reservation.Partial(d.Reservation)):
		return fault.New(badCPUCount).After(useCount + "CoreCnt")
	case replaces && d.isNew() && d.wanted.Nodes == 0:
		return fault.New(fault.InvalidNode).After(useCount + "Nodes")
	case d.floats && recurs:
		return fault.New(notSupported).After("Reservation request has mutually exclusive flags. " +
			"Repeating floating reservations are not supported.")
	case d.floats != (d.former.Floating != nil) && !d.isNew():
		return fault.Hintf(notSupported, "TIME_FLOAT cannot be added or removed; make another reservation")
	case d.ForceStart && !recurs:
		return fault.Hintf(fault.InvalidReservation, "FORCE_START is for a reservation that recurs")
	case d.PartitionNodes && d.Partition == "":
		return fault.Hintf(fault.InvalidReservation, "PART_NODES needs a PartitionName")
	case d.PartitionNodes && (d.wanted.Partial() || reservation.Partial(d.Reservation)):
		return fault.Hintf(fault.InvalidReservation, "PART_NODES is for a reservation of whole nodes")
	case d.AnyNodes && (d.Nodes != "" || d.wanted.Nodes > 0 || d.wanted.Partial()):
		return fault.Hintf(fault.InvalidReservation, "ANY_NODES is for a reservation of licenses alone")
	}
	return nil
}
