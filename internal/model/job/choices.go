package job

import (
	"cmp"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
)

// A job may name several QOS, and several reservations, with commas between them. It runs under one of each.

// Choices splits such a list. One that is empty has one choice, which is empty.
func Choices(list string) []string { return strings.Split(list, ",") }

// FirstChoice is Choices(list)[0].
func FirstChoice(list string) string {
	first, _, _ := strings.Cut(list, ",")
	return first
}

// Choosing returns a job as if it had named only one QOS and one reservation. It is j itself if that is so.
func Choosing(j *api.Job, qos, reservation string) *api.Job {
	if j.Queueing.GetQos() == qos && j.Queueing.GetReservation() == reservation {
		return j
	}
	j = Copy(j)
	j.Queueing = proto.CloneOf(j.Queueing)
	j.Queueing.Qos, j.Queueing.Reservation = qos, reservation
	return j
}

// Placed returns a waiting job under the QOS that an allocation has chosen for it.
func Placed(j *api.Job, a *api.Allocation) *api.Job {
	return Choosing(j, cmp.Or(a.GetQos(), j.Queueing.GetQos()), j.Queueing.GetReservation())
}

// RequestedQOS is the QOS, or the list of them, that a job asked for.
func RequestedQOS(j *api.Job) string {
	if a := j.Allocation; a.GetQos() != "" && a.Qos == j.Queueing.GetQos() {
		return a.RequestedQos
	}
	return j.Queueing.GetQos()
}

// Reservation is the one that a job has started in, and until then the one or the list that it names.
func Reservation(j *api.Job) string {
	return cmp.Or(j.Allocation.GetReservation(), j.Queueing.GetReservation())
}

// ListedReservations is what listings show, as Slurm's do: what the job named, or else the magnetic one that it started in.
func ListedReservations(j *api.Job) string {
	return cmp.Or(j.Queueing.GetReservation(), j.Allocation.GetReservation())
}

// HasChoice reports whether a list has a name.
func HasChoice(list, name string) bool {
	for choice := range strings.SplitSeq(list, ",") {
		if choice == name {
			return true
		}
	}
	return false
}
