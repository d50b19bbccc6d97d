package history

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"testing"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/job"
)

var (
	largeJobs = flag.Int("jobs", 100_000, "how many jobs BenchmarkYear's history holds")
	largeFile = flag.String("file", "", "where BenchmarkYear keeps its history, to use again or to give to a cluster")
)

const (
	year       = 365 * day
	largeUsers = 500
)

// fillYear adds a year of jobs that ran for up to two hours, each with a batch step.
func fillYear(b *testing.B, s *Store, now int64) {
	random := rand.New(rand.NewPCG(1, 2))
	program := &api.Program{WorkDir: "/home/someone/project/run", Command: "/home/someone/project/job.sh", SubmitLine: "sbatch -n2 job.sh"}
	for i := 1; i <= *largeJobs; i++ {
		end, uid := now-year+year*int64(i)/int64(*largeJobs), 1000+random.Uint32N(largeUsers)
		j := ran(uint32(i), uid, end-1-random.Int64N(2*Hour), end)
		j.Name, j.Program, j.Queueing.Account = "simulation", program, fmt.Sprint("project", uid%40)
		step := &api.Step{JobId: j.Id, Id: job.BatchStep, Name: "batch", State: j.State, StartTime: j.StartTime, EndTime: end, Usage: &api.Usage{UserMicros: 1e9, MaxRss: 1e9}}
		if s.Add(0, runs(j), []*api.Step{step}); i%20_000 == 0 {
			must(b, s.flush(false))
		}
	}
	must(b, s.Sync())
}

func BenchmarkYear(b *testing.B) {
	path, now := *largeFile, time.Now().Unix()
	if path == "" {
		path = filepath.Join(b.TempDir(), "history.db")
	}
	s := openAt(b, path)
	if first, err := s.Family(1); err != nil || len(first) == 0 {
		fillYear(b, s, now)
	}
	for _, c := range []struct {
		name  string
		query *api.ListRunsRequest
	}{
		{"job", &api.ListRunsRequest{Steps: true, Filter: &api.JobFilter{Jobs: []*api.JobRef{{Id: uint32(*largeJobs / 2)}}}}},
		{"user-day", &api.ListRunsRequest{Steps: true, Start: now - day, Filter: &api.JobFilter{Uids: []uint32{1007}}}},
		{"export", &api.ListRunsRequest{Steps: true}},
	} {
		b.Run(c.name, func(b *testing.B) {
			rows := 0
			for b.Loop() {
				must(b, s.Runs(b.Context(), c.query, Live{}, func(*api.JobRun) error { rows++; return nil }))
			}
			b.ReportMetric(float64(rows)/float64(b.N), "jobs")
		})
	}
	b.Run("report", func(b *testing.B) {
		for b.Loop() {
			_, err := s.Usage(b.Context(), &api.GetUsageRequest{Start: now - year, End: now, Tres: []string{job.TresCPU}}, Live{})
			must(b, err)
		}
	})
}
