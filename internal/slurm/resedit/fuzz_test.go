package resedit

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/reservation"
	"github.com/sluice-hpc/sluice/internal/slurm/keyvalue"
)

func FuzzApply(f *testing.F) {
	for _, seed := range []string{
		"StartTime=now+1hour Duration=60 Nodes=n[1-2] Users+=ada Flags=DAILY,PURGE_COMP=10,-MAINT",
		"EndTime=2031-01-01 TRES=gres/gpu:a=2,cpu=4,license/m=1 QOS=-low", "NodeCnt=2 Features=[a*1&b*1] CoreCnt=3",
		"Nodes=+n3,-n1 Duration+=5", "TRESPerNode=cpu=2 NodeCnt=1 Licenses=m:1", "Skip",
	} {
		f.Add(seed, true)
		f.Add(seed, false)
	}
	now := time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)
	cfg := &api.Config{Partitions: []*api.Partition{{Name: "p", Nodes: "n[1-4]", Default: true}}}
	pick := func(*api.Reservation, reservation.Wanted) (string, []*api.Share, error) { return "n1", nil, nil }
	f.Fuzz(func(t *testing.T, line string, exists bool) {
		old := &api.Reservation{Name: "r"}
		if exists {
			old.Nodes, old.Users, old.Start, old.End = "n[1-2]", []string{"root"}, now.Unix(), now.Unix()+3600
		}
		before, words := proto.CloneOf(old), WithBareSkip(strings.Fields(line))
		_ = CheckRequired(words)
		settings, _ := keyvalue.Settings(words)
		if d, err := Apply(old, settings, now); err == nil {
			_ = d.ChooseHoldings(cfg, pick)
		}
		if !proto.Equal(old, before) {
			t.Errorf("the stored record was changed to %v", old)
		}
	})
}
