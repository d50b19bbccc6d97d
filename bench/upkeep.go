package main

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-hpc/sluice/api"
)

// squeueLoops times an array with and without fifty loops of squeue. The loops have half
// of the CPUs and the cluster the rest, as if they were on a login host.
func squeueLoops(s *stage) {
	c := s.add(emulated(8))
	pinned := func(cpus, name string, args ...string) *exec.Cmd {
		plain := c.command(name, args...)
		cmd := exec.Command("taskset", slices.Concat([]string{"-c", cpus}, plain.Args)...)
		cmd.Dir, cmd.Env = plain.Dir, plain.Env
		return cmd
	}
	half := runtime.NumCPU() / 2
	cluster, login := fmt.Sprint("0-", half-1), fmt.Sprint(half, "-", runtime.NumCPU()-1)
	c.check(pinned(cluster, "sluice", "up", "--emulate", "--config", c.path("slurm.conf")).Run())
	c.fill(queuedJobs, func(call int) []*api.JobSpec {
		specs := separateJobs(call)
		for _, spec := range specs {
			spec.Queueing.Begin = time.Now().Add(24 * time.Hour).Unix()
		}
		return specs
	})
	rate := func() float64 { return 1 / median(3, func() float64 { return array(c) }) }
	c.say("starts with nobody asking", "%.0f a second", rate())
	beside := func(name string, args ...string) (starts, commands float64) {
		ctx, stop := context.WithCancel(context.Background())
		var loops sync.WaitGroup
		var done, failed atomic.Int64
		began := time.Now()
		for range 50 {
			loops.Go(func() {
				for ; ctx.Err() == nil; done.Add(1) {
					if pinned(login, name, args...).Run() != nil {
						failed.Add(1)
					}
				}
			})
		}
		starts = rate()
		stop()
		loops.Wait()
		if failed.Load() > 0 {
			c.check(fmt.Errorf("%s failed %d times", name, failed.Load()))
		}
		return starts, float64(done.Load()) / time.Since(began).Seconds()
	}
	// Loops that ask nothing show what sharing a kernel costs.
	starts, _ := beside("sluice", "version")
	c.say("with fifty loops of sluice version", "%.0f a second", starts)
	starts, listings := beside("squeue")
	c.say("with fifty loops of squeue", "%.0f a second, and %.0f listings of 5,000 jobs", starts, listings)
}

// round is some 4,000 jobs that end in every usual way, with the questions that people ask about them.
const round = `
set -e
batch() { sbatch --parsable -o /dev/null "$@"; }
first=$(batch -a 1-3000 --wrap true)
batch -a 1-300%20 -d aftercorr:$first --wrap 'exit $((SLURM_ARRAY_TASK_ID % 2))'
batch -a 1-50 -N2 -n4 --wrap 'srun true; srun -n1 false'
batch -a 1-20 --requeue --wrap '[ "$SLURM_RESTART_COUNT" ] || { scontrol requeue $SLURM_JOB_ID; sleep 60; }'
batch -a 1-20 --wrap 'setsid sleep 600 &'
batch -a 1-20 --wrap 'scancel $SLURM_JOB_ID; sleep 60'
batch -a 1-500 -H -J doomed --wrap true
for i in $(seq 100); do SAMPLE=$1.$i batch -J job$1.$i -t $1$i --mem=$1$i --wrap "echo $1 $i"; done
for i in $(seq 10); do
	srun -N2 -n8 hostname; salloc -Q srun true; timeout -s KILL 0.05 srun sleep 60 || true
	squeue; sinfo; sacct -j $first; sshare; sprio; sdiag
done
scancel -n doomed
while [ "$(squeue -h)" ]; do sleep 0.1; done
`

// churn runs a busy day's jobs with no pause, and counts what might pile up.
func churn(s *stage) {
	const rounds = 25
	c := s.emulate(emulated(8) + "MinJobAge=2\n")
	cgroup := regexp.MustCompile(`/sluice-[^/\n]+`).FindString(c.output("srun", "cat", "/proc/self/cgroup"))
	c.say("jobs", "controller, keeper, descriptors, cgroups, other files, log")
	for i := 1; i <= rounds && c.err == nil; i++ {
		script := c.path("round")
		c.check(os.WriteFile(script, []byte(round), 0o644))
		cmd := exec.Command("sh", script, fmt.Sprint(i))
		plain := c.command("sbatch")
		cmd.Dir, cmd.Env = plain.Dir, plain.Env
		if out, err := cmd.CombinedOutput(); err != nil {
			c.check(fmt.Errorf("round %d: %w: %s", i, err, out[max(0, len(out)-500):]))
		}
		if i%5 != 0 {
			continue
		}
		time.Sleep(10 * time.Second) // for MinJobAge to pass
		h := c.home("home")
		controller, keeper := c.controller(), h.KeeperPid()
		descriptors := survey(fmt.Sprintf("/proc/%d/fd", controller), fmt.Sprintf("/proc/%d/fd", keeper)).files
		hierarchies, _ := filepath.Glob("/sys/fs/cgroup/*" + cgroup)
		cgroups := survey(append(hierarchies, "/sys/fs/cgroup"+cgroup)...).folders
		if cgroup == "" {
			cgroups = 0
		}
		other := survey(h.RunDir)
		c.say(fmt.Sprint(i*4040), "%s, %s, %d, %d, %d, %s",
			size.format(c.kilobytes(controller, "status", "RssAnon")), size.format(c.kilobytes(keeper, "status", "RssAnon")),
			descriptors, cgroups, other.files+other.folders, size.format(survey(h.Path("controller/log")).bytes))
	}
}

type contents struct {
	files, folders int
	bytes          float64
}

// survey counts what is under some folders. What vanishes meanwhile is not there.
func survey(dirs ...string) (c contents) {
	for _, dir := range dirs {
		_ = filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
			if err == nil && info.IsDir() {
				c.folders++
			} else if err == nil {
				c.files, c.bytes = c.files+1, c.bytes+float64(info.Size())
			}
			return nil
		})
	}
	return c
}

// idle watches a personal cluster that has run a few jobs.
func idle(s *stage) {
	const watch = 150 * time.Second // long enough for heartbeats and Go's periodic collection
	c := s.add("")
	for range 10 {
		c.submit("--wait", "--wrap", "srun true")
	}
	c.output("sacct")
	time.Sleep(5 * time.Second)
	pids := []int{c.controller(), c.home("home").KeeperPid()}
	used := func() (total time.Duration) {
		for _, pid := range pids {
			total += c.cpuTime(pid)
		}
		return total
	}
	before := used()
	time.Sleep(watch)
	c.say("CPU of the controller and the keeper", "%.3f%% of a core", 100*(used()-before).Seconds()/watch.Seconds())
	c.say("their proportional set size", "%s",
		size.format(c.kilobytes(pids[0], "smaps_rollup", "Pss")+c.kilobytes(pids[1], "smaps_rollup", "Pss")))
}
