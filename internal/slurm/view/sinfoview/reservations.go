package sinfoview

import (
	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/view"
)

// ReservationLayout returns the table of `sinfo --reservation`.
func ReservationLayout(times units.TimeFormat, now int64) *format.Layout[*api.Reservation] {
	type row = *api.Reservation
	layout, _ := format.Fields[row]{
		format.Text("", 'n', "RESV_NAME", func(r row) string { return r.Name }),
		format.Text("", 't', "STATE", func(r row) string { return view.ReservationState(r, now) }),
		format.Text("", 'S', "START_TIME", func(r row) string { return times.Format(r.Start) }),
		format.Text("", 'e', "END_TIME", func(r row) string { return times.Format(r.End) }),
		format.Text("", 'd', "DURATION", func(r row) string { return units.Clock(r.End - r.Start) }).
			Spilling(func(row) bool { return true }),
		format.Text("", 'N', "NODELIST", func(r row) string { return format.Null(r.Nodes) }),
	}.Letters("%#n  %.8t  %.19S  %.19e  %.11d  %N")
	return layout
}
