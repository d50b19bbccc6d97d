package sacctmgrview

import (
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/view"
)

type reservation = *api.Reservation

// ReservationFields returns the columns of `show reservation`. UnusedWall is not measured, and is empty.
func ReservationFields(q *Query, c *view.Cluster, times units.TimeFormat) format.Fields[reservation] {
	return format.Fields[reservation]{
		format.Sized("Cluster", 10, func(reservation) string { return q.Cluster }),
		format.Sized("Name", 10, reservation.GetName),
		format.Sized("TRES", 20, func(r reservation) string { _, tres := c.Reserved(r); return tres.String() }),
		format.Sized("TimeStart", 19, func(r reservation) string { return times.Format(r.Start) }).Also("Start"),
		format.Sized("TimeEnd", 19, func(r reservation) string { return times.Format(r.End) }).Also("End"),
		format.Sized("UnusedWall", 10, func(reservation) string { return "" }),
		format.Sized("NodeName", -15, reservation.GetNodes),
		format.Sized("Flags", 20, func(r reservation) string { return strings.Join(view.ReservationFlags(r), ",") }),
	}
}
