package keeper

import (
	"strings"
	"testing"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// resized returns a job after a change to its allocation, as the state makes it.
func resized(j *api.Job, change func(*job.Resizing)) *api.Job {
	z := job.Resize(j, 1, "")
	change(z)
	j = job.Copy(j)
	j.Allocation = z.Allocation(nil, nil)
	return j
}

func named(node string) func(*api.Share) bool {
	return func(share *api.Share) bool { return share.Node == node }
}

// report reads a host's reports up to one that passes a test.
func (g *rig) report(host string, wanted func(*hostpb.Report) bool) *hostpb.Report {
	g.Helper()
	for {
		report := &hostpb.Report{}
		g.check(g.hosts[host].conn.Receive(report))
		if wanted(report) {
			return report
		}
	}
}

func TestEachNodeOfAHostJoinsAndLeavesWithItsOwnHooks(t *testing.T) {
	g := newRig(t, nil, "a")
	hook := g.hook("hook", "echo $SLURM_SCRIPT_CONTEXT $SLURMD_NODENAME >>"+g.path("hooks"))
	g.config.Launch = &api.LaunchPolicy{Prolog: hook, Epilog: hook}
	g.connect("a")
	j := g.job(api.JobKind_DETACHED, "a", "b", "c")
	for _, share := range j.Allocation.Shares {
		share.Host = "a"
	}
	replacement := j.Allocation.Shares[2:]
	j.Allocation.Shares = j.Allocation.Shares[:2]
	g.run(j, "")

	j = resized(j, func(z *job.Resizing) { z.Lose(named("b"), true) })
	g.run(j, "")
	cleared := g.report("a", func(r *hostpb.Report) bool { return len(r.Cleared) > 0 }).Cleared
	if len(cleared) != 1 || cleared[0].Node != "b" || !strings.HasSuffix(g.read("hooks"), "epilog_slurmd b\n") {
		t.Fatalf("%v were cleared after the hooks\n%s", cleared, g.read("hooks"))
	}
	j = resized(j, func(z *job.Resizing) { z.Fill(replacement) })
	g.run(j, "")
	g.change(j, api.JobState_CANCELLED)
	g.end("a")
	const want = "prolog a,prolog b,epilog b,prolog c,epilog a,epilog c,"
	if got := strings.NewReplacer("_slurmd", "", "\n", ",").Replace(g.read("hooks")); got != want {
		t.Errorf("the hooks ran as %q, want %q", got, want)
	}
}

func TestAHostJoinsARunAgainBeforeItsEndIsAcknowledged(t *testing.T) {
	g := newRig(t, nil, "a", "b")
	j := g.job(api.JobKind_DETACHED, "a", "b")
	g.run(j, "")
	var stdout lockedBuffer
	done := g.srun(t.Context(), user(0, false), `echo up >up.$SLURMD_NODENAME; [ $SLUICE_RESUME_COUNT = 1 ] || exec sleep 600`,
		strings.NewReader(""), &stdout, func(spec *hostpb.StepSpec) { spec.AutoResume = true })
	g.awaitFiles("up.a", "up.b")

	// Only the host that is leaving hears of it at first, so the first node's sees the tasks die.
	shares := j.Allocation.Shares
	j = resized(j, func(z *job.Resizing) { z.Lose(named("b"), true) })
	g.order("b", &hostpb.Order{Runs: []*hostpb.Run{{Job: j}}})
	if end := g.end("b"); end.Joined != 0 {
		t.Fatalf("the first end is %v", end)
	}
	j.Allocation.Leaving = nil
	j = resized(j, func(z *job.Resizing) { z.Fill(shares[1:]) })
	g.order("b", &hostpb.Order{Runs: []*hostpb.Run{{Job: j}}, Acknowledged: g.hosts["b"].seen.Sequence})
	g.order("a", &hostpb.Order{Runs: []*hostpb.Run{{Job: j}}})
	if r := <-done; r.status != 0 || r.err != nil || !strings.Contains(r.stderr, "(restart 1)") {
		t.Fatalf("srun ended with %v", r)
	}
	g.change(j, api.JobState_CANCELLED)
	if end := g.end("b"); end.Joined != 2 {
		t.Errorf("the second end is %v", end)
	}
}

func TestMemoryIsMeasuredForItsUpdate(t *testing.T) {
	g := newRig(t, nil, "a")
	j := g.job(api.JobKind_BATCH, "a")
	j.Queueing = &api.Queueing{MemoryUpdate: &api.MemoryUpdate{MarginPercent: 20, Delay: 1}}
	g.run(j, "sleep 600")
	uses := g.report("a", func(r *hostpb.Report) bool { return len(r.Memory) > 0 }).Memory
	if bytes := uses[0].Bytes; bytes <= 0 || bytes > 200<<20 {
		t.Errorf("a shell and its sleep hold %d bytes", bytes)
	}
	g.change(j, api.JobState_CANCELLED)
	g.end("a")
}
