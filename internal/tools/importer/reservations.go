package importer

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
)

// reservations brings those that this cluster has none of the same name for.
func (im *importer) reservations(ctx context.Context) error {
	out, err := im.Slurm.output(ctx, "scontrol", "--oneliner", "show", "reservation")
	if err != nil {
		return err
	}
	ours, err := im.cluster.Sluice().GetCluster(ctx, &api.GetClusterRequest{})
	if err != nil {
		return err
	}
	brought := 0
	for line := range strings.Lines(out) {
		request := reservationIn(strings.TrimSuffix(line, "\n"), time.Now())
		if request.Name == "" || slices.ContainsFunc(ours.Reservations,
			func(r *api.Reservation) bool { return r.Name == request.Name }) {
			continue
		}
		if delay := keyedWords(line)["MaxStartDelay"]; delay != "" {
			im.Left("MaxStartDelay of reservation "+request.Name, "no job from outside may run into a reservation here")
		}
		if !im.DryRun {
			_, err = im.cluster.Sluice().ChangeReservation(ctx, request)
		}
		switch {
		case refused(ctx, err):
			im.Left("reservation "+request.Name, cause(err))
		case err != nil:
			return err
		default:
			brought++
		}
	}
	im.Brought(format.Counted(brought, "reservation"))
	return nil
}

// reservationIn turns a line of `scontrol --oneliner show reservation` into the request that creates it.
func reservationIn(line string, now time.Time) *api.ChangeRequest {
	line, comment, _ := strings.Cut(line, " Comment=")
	shown := keyedWords(line)
	request := &api.ChangeRequest{Verb: api.ChangeVerb_CREATE, Name: shown["ReservationName"]}
	set := func(key, value string) {
		if value != "" {
			request.Settings = append(request.Settings, &api.Setting{Key: key, Value: value})
		}
	}
	flags := format.SplitList(shown["Flags"])
	has := func(names ...string) bool {
		return slices.ContainsFunc(flags, func(flag string) bool { return slices.Contains(names, flag) })
	}
	start, _ := strconv.ParseInt(shown["StartTime"], 10, 64) // the cluster refuses a reservation with no times
	switch {
	case start > now.Unix():
		set("StartTime", "uts"+shown["StartTime"])
	case has("HOURLY", "DAILY", "WEEKLY", "WEEKDAY", "WEEKEND"): // its later occurrences count from the true start
		set("StartTime", "uts"+shown["StartTime"])
		flags = append(flags, "FORCE_START")
	default:
		set("StartTime", "now")
	}
	set("EndTime", "uts"+shown["EndTime"])
	switch cores := coresByNode(line); {
	case has("ALL_NODES", "PART_NODES"):
		set("Nodes", "ALL")
	case has("REPLACE", "REPLACE_DOWN") && cores == "": // the nodes must be the cluster's choice
		set("NodeCnt", shown["NodeCnt"])
	default:
		set("Nodes", shown["Nodes"])
		set("CoreCnt", cores)
	}
	gres := slices.DeleteFunc(format.SplitList(shown["TRES"]), func(item string) bool {
		return !strings.HasPrefix(item, "gres/")
	})
	set("TRES", strings.Join(gres, ","))
	const asShown = "PartitionName Features Licenses Users Groups Accounts QOS AllowedPartitions BurstBuffer"
	for key := range strings.FieldsSeq(asShown) {
		set(key, shown[key])
	}
	// These two only describe the nodes.
	flags = slices.DeleteFunc(flags, func(flag string) bool { return flag == "SPEC_NODES" || flag == "ALL_NODES" })
	set("Flags", strings.Join(flags, ","))
	set("Comment", comment)
	return request
}

// coresByNode counts the cores that a partial reservation has on each node, as CoreCnt takes them. It is empty for whole nodes.
func coresByNode(line string) string {
	counts := map[string]int{}
	var nodes []string
	for _, part := range strings.Split(line, " NodeName=")[1:] {
		node, _, _ := strings.Cut(part, " ")
		cores, _ := bitset.Parse(keyedWords(part)["CoreIDs"]) // with none, the cluster refuses the count
		nodes, counts[node] = append(nodes, node), cores.Count()
	}
	hostlist.Sort(nodes)
	return format.Join(nodes, func(node string) string { return format.Int(counts[node]) })
}
