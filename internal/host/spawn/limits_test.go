package spawn

import (
	"bufio"
	"crypto/rand"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-hpc/sluice/internal/host/cgroup"
)

// holder is like hog, but lies still once it has its memory, and then prints a line.
func holder(t *testing.T, step *testStep, megabytes int) *bufio.Reader {
	_, out := start(t, step, shell(fmt.Sprintf("echo %d >/proc/self/oom_score_adj; ", step.OOMScore())+
		fmt.Sprintf("dd if=/dev/zero bs=%dM count=1 status=none | { head -c1; echo; sleep 100; }", megabytes)))
	return out
}

func TestMemoryIsTakenFromTheBorrower(t *testing.T) {
	eachMethod(t, func(t *testing.T, h *host) {
		check(t, h.cgroups.Configure(cgroup.Policy{Memory: 128 << 20}))
		asked := newStep(t, h, cgroup.Limits{Memory: 96 << 20}, unlimited)
		_, err := holder(t, asked, 80).ReadString('\n')
		check(t, err)
		borrower := newStep(t, h, cgroup.Limits{Memory: 16 << 20, Borrows: true}, unlimited)
		holder(t, borrower, 70)
		eventually(t, "the borrower is killed", func() bool { return borrower.Usage().OOMKills > 0 })
		if why := borrower.Usage().Shortage; why.Kind != cgroup.OverShare || why.Allowed != 16<<20 || why.Held <= why.Allowed {
			t.Errorf("the borrower was killed for %+v", why)
		}
		if u := asked.Usage(); u.OOMKills != 0 || u.Memory < 80<<20 {
			t.Errorf("the job that asked: %+v", u)
		}
	})
}

func TestProcessesAreLimited(t *testing.T) {
	eachMethod(t, func(t *testing.T, h *host) {
		check(t, h.cgroups.Configure(cgroup.Policy{Processes: 8}))
		step := newStep(t, h, unlimited, unlimited)
		told := make(chan cgroup.ProcessLimit, 1)
		step.OnProcessLimit(func(limit cgroup.ProcessLimit) { told <- limit })
		start(t, step, shell(strings.Repeat("sleep 100 & ", 12)+"wait"))
		eventually(t, "the job is told", func() bool { return len(told) > 0 })
		if limit := <-told; limit.Job != 8 || limit.Host <= limit.Job {
			t.Errorf("told of %+v", limit)
		}
		eventually(t, "it keeps to the limit", func() bool { return len(step.Pids()) <= 8 })
		check(t, step.Kill(t.Context()))
		step.job.Close()
		next := newStep(t, h, unlimited, unlimited)
		if got, _ := output(t, next, shell("sleep 0; echo ran")); got != "ran" || next.Close().OutOfProcesses != nil {
			t.Errorf("the next job printed %q, and used %+v", got, next.Usage())
		}
	})
}

func TestPrunedCgroupsKeepTheirLimits(t *testing.T) {
	cluster := "test" + rand.Text()
	h := openHost(t, cgroup.Options{Cluster: cluster})
	prune := func() {
		var ours []string
		_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() && strings.Contains(path, cluster) {
				ours = append(ours, path)
			}
			return nil
		})
		for _, dir := range slices.Backward(ours) {
			_ = os.Remove(dir) // as with systemd, one that is in use stays
		}
		if _, err := os.Stat(ours[0]); err == nil {
			t.Fatalf("%s is still there", ours[0])
		}
	}
	prune()
	job, err := h.cgroups.NewJob("job", cgroup.Limits{Memory: 16 << 20})
	check(t, err)
	prune()
	step, err := job.NewStep("step", unlimited)
	check(t, err)
	output(t, &testStep{step, job, h}, hog(48))
	if u := step.Close(); u.OOMKills != 1 || u.Shortage.Kind != cgroup.OverJobLimit {
		t.Errorf("usage %+v", u)
	}
}
