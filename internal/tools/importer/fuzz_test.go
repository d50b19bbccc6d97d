package importer

import (
	"encoding/json"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/sluice-hpc/sluice/api"
)

// A line has a value for each of runFields that the seed names, and is read as a job and as a step of that job.
func FuzzHistory(f *testing.F) {
	columns := map[string]int{}
	for i, name := range strings.Fields("JobID JobIDRaw State Start NodeList AllocTRES ReqTRES UserCPU MaxRSS ExitCode") {
		columns[name] = i
	}
	f.Add("7_[1-9%2]|7|CANCELLED by 5|100|n[1-2]|cpu=4,mem=2G,gres/gpu=2,gres/gpu:a=1|cpu=4,node=2,license/m=1|1-02:03:04|5K|0:9")
	f.Add("7+1|8.0+1|RUNNING|None|None assigned||cpu=1|00:00.5||")
	f.Add("7|7|FAILED|100|n1|cpu=1,mem=-2G")
	f.Add("7|7|FAILED|100|n1|cpu=18446744073709551614,mem=NaN")
	f.Add("7|7|FAILED|100|n1|cpu=4294967294")
	f.Fuzz(func(t *testing.T, line string) {
		r := row{columns, append(strings.Split(line, "|"), make([]string, len(columns))...)}
		run, err := runIn(r)
		if err != nil {
			return
		}
		_, label, _ := strings.Cut(r.text("JobIDRaw"), ".")
		addStep(run, label, r)
		addStep(run, label, r)
		if len(run.Steps) != 1 {
			t.Errorf("the parts of a step make %d", len(run.Steps))
		}
		for _, share := range run.Job.Allocation.GetShares() {
			if share.MemoryMib < 0 || share.UsableCpus > math.MaxUint16 {
				t.Errorf("got %v", share)
			}
		}
	})
}

func FuzzListings(f *testing.F) {
	f.Add("ReservationName=r StartTime=1 EndTime=2 Nodes=n1 Flags=DAILY NodeName=n1 CoreIDs=0-3 TRES=gres/gpu=1 Comment=a b")
	f.Add("Account=a UserName=ada(1) UsageRaw/Norm/Efctv=5/1/1 GrpWall=N(2.5) GrpTRESMins=cpu=N(3)")
	f.Add("QOS=q(1) UsageRaw=inf")
	f.Add(`{"job_id": 7, "job_state": ["PENDING"], "array_job_id": {"number": 7}, "dependency": "afterok:3(unfulfilled)"}`)
	f.Fuzz(func(t *testing.T, text string) {
		if len(reservationIn(text, time.Unix(0, 0)).Settings) == 0 {
			t.Error("the reservation has no times")
		}
		for _, used := range usageIn(keyedWords(text)).GetSeconds() {
			if !(used.Weight > 0 && used.Weight < 1e300) {
				t.Errorf("the usage is %v", used)
			}
		}
		if q := (&queued{}); json.Unmarshal([]byte(text), q) == nil {
			spec := &api.JobSpec{Resources: &api.Resources{}, Queueing: &api.Queueing{}, Program: &api.Program{}}
			_, _ = q.ref(), q.layOver(spec, mark{})
		}
	})
}

func FuzzArguments(f *testing.F) {
	f.Add([]byte("job.sh\x00\x00\x00\x00\x04a b\x00\x00\x00\x00\x02c\x00"), "a b c")
	f.Fuzz(func(t *testing.T, state []byte, joined string) {
		store := &jobStore{state: state, following: map[string]map[string][]int{}}
		for _, words := range store.divisions("job.sh", joined) {
			if strings.Join(words, " ") != joined {
				t.Errorf("%q does not come to %q", words, joined)
			}
		}
	})
}
