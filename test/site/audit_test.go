package site

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
)

const listHistory = "SLURM_TIME_FORMAT=%s sacct -a -nPD -S now-1day -o "

// run is a line of history.
type run struct {
	// id is the job's id and its count of restarts, as the ledger has them.
	id, state  string
	comment    string
	hosts      []string
	start, end time.Time
}

func seconds(d time.Duration) string { return strconv.Itoa(int(d.Seconds())) }

// history returns the runs of each job, oldest first, by its name and id.
func (c *campaign) history() map[string]map[string][]run {
	jobs := map[string]map[string][]run{}
	at := func(text string) time.Time {
		unix, _ := strconv.ParseInt(text, 10, 64) // a job that never started has a word here
		return time.Unix(unix, 0)
	}
	for line := range strings.Lines(c.c[0].run(listHistory + "jobname,jobidraw,restarts,state,nodelist,start,end,comment -X")) {
		f := strings.Split(strings.TrimSpace(line), "|")
		hosts, _ := hostlist.Expand(f[4]) // and here too
		if jobs[f[0]] == nil {
			jobs[f[0]] = map[string][]run{}
		}
		r := run{f[1] + " " + f[2], strings.Fields(f[3])[0], f[7], hosts, at(f[5]), at(f[6])}
		jobs[f[0]][f[1]] = append(jobs[f[0]][f[1]], r)
	}
	return jobs
}

// noteSilences adds the hosts that a leader gave up on to the harms.
func (c *campaign) noteSilences() {
	line := regexp.MustCompile(`time=(\S+) level=WARN msg="a host fell silent" host=(\S+)`)
	for _, controller := range c.c {
		log, err := os.ReadFile(controller.log())
		c.must(err)
		for _, match := range line.FindAllStringSubmatch(string(log), -1) {
			at, err := time.Parse(time.RFC3339, match[1])
			c.must(err)
			c.harms = append(c.harms, harm{match[2], at.Add(-silence), at.Add(time.Second)})
		}
	}
}

func (c *campaign) harmed(r run) bool {
	return slices.ContainsFunc(c.harms, func(h harm) bool {
		return slices.Contains(r.hosts, h.host) && r.start.Before(h.to) && r.end.Add(time.Second).After(h.from)
	})
}

// audit checks that no job is stuck, and compares what the commands were told, what ran, and what history holds.
func (c *campaign) audit(submissions []submission) {
	c.login.await("", "squeue -h")
	c.login.await("n[1-3]", "sinfo -h -o %N -t idle -n n[1-3]")
	c.noteSilences()
	ledger := map[string]int{}
	for line := range strings.SplitSeq(c.Run("cat ledger"), "\n") {
		if ledger[line]++; ledger[line] > 1 || strings.HasPrefix(line, "overlapped") {
			c.t.Errorf("doubled: the ledger has %q, %d times", line, ledger[line])
		}
	}
	history, tally := c.history(), map[string]int{}
	c.auditHooks(submissions, history)
	for _, s := range submissions {
		jobs := history[s.jobName]
		delete(history, s.jobName)
		if problem := c.judge(s, jobs, ledger); problem != "" {
			c.t.Errorf("%s: %s\nthe command: %v\n%s", s.jobName, problem, s.err,
				c.c[0].run(`sacct -a -nPD -S now-1day -o jobid,state,exitcode,nodelist,start,end --name `+s.jobName))
		}
		if len(jobs) == 0 {
			tally["commands that were refused"]++
		}
		for _, runs := range jobs {
			for _, r := range runs {
				tally[r.state]++
				delete(ledger, "began "+r.id)
				delete(ledger, "ended "+r.id)
			}
		}
	}
	if len(history)+len(ledger) > 0 {
		c.t.Errorf("nobody submitted %v, and history lacks %v", history, ledger)
	}
	c.t.Logf("%d commands; runs: %v", len(submissions), tally)
}

// judge says what is wrong with the outcome of a submission, if anything.
func (c *campaign) judge(s submission, jobs map[string][]run, ledger map[string]int) string {
	says := func(kind fault.Kind) bool { return s.err != nil && strings.Contains(s.err.Error(), string(kind)) }
	if len(jobs) == 0 && (says(fault.Unreachable) || says(fault.DiskFull)) {
		return ""
	}
	if len(jobs) != s.jobs {
		return fmt.Sprintf("lost or doubled: it made %d jobs", len(jobs))
	}
	excused := false
	for _, runs := range jobs {
		for i, r := range runs {
			last := i == len(runs)-1
			excused = excused || c.harmed(r)
			switch {
			case r.state == "COMPLETED" && !last:
				return "doubled: it ran again after " + r.id
			case r.state == "COMPLETED" && s.name != "live" && ledger["ended "+r.id] == 0:
				return "lost: the ledger has no end of " + r.id
			case r.state == "COMPLETED", r.state == "CANCELLED" && s.name == "cancelled" && last:
			case r.state == "FAILED" && s.name == "retried" && i == 0 && !last:
			case !c.harmed(r):
				return "lost: no fault explains the end of " + r.id
			}
		}
	}
	if s.err != nil && (!s.waits || !excused) {
		return "no fault explains the command's failure"
	}
	return ""
}

// checkReplicas has each controller lead in turn, and checks that they answer alike.
func (c *campaign) checkReplicas() {
	answers := map[string]string{}
	for len(answers) < len(c.c) {
		c.awaitControllers()
		leader := c.leader()
		answers[leader.name] = c.login.run(listHistory + "jobidraw,restarts,jobname,state,exitcode,start,end | cksum")
		leader.kill()
		c.leader()
		leader.start()
	}
	if answers["c1"] != answers["c2"] || answers["c1"] != answers["c3"] {
		c.t.Errorf("the controllers' histories differ: %v", answers)
	}
}

// holdings counts the descriptors of each daemon and keeper, but for those of cgroups that are kept for the next job, and
// the three files of each of history's connections: one that writes, and two that are kept for the next query.
func (c *campaign) holdings() map[string]int {
	held := map[string]int{}
	for _, h := range c.all() {
		for _, p := range h.status().Processes {
			descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", p.Pid))
			ofHistory := 3 * 3
			held[h.name+" "+p.Role] = len(slices.DeleteFunc(descriptors, func(path string) bool {
				target, _ := os.Readlink(path)
				if strings.Contains(target, "/history.db") {
					ofHistory--
					return ofHistory >= 0
				}
				_, gone := os.Stat(target)
				return strings.HasPrefix(target, "/sys/fs/cgroup/") && gone == nil
			}))
		}
	}
	return held
}

func (l *lab) awaitNoJobProcess() {
	l.t.Helper()
	l.Await("", `find /proc/[0-9]*/cwd -maxdepth 0 -lname "$PWD" -printf '%h\n' 2>/dev/null |
		xargs -I{} grep -lsz ^SLURM_JOB_ID= {}/environ || true`)
}

// checkForLeaks looks for what jobs left behind: processes, cgroups, files and descriptors.
func (c *campaign) checkForLeaks(before map[string]int) {
	// These cover pools of idle connections.
	const spare = 16
	c.awaitNoJobProcess()
	for _, h := range c.n {
		h.awaitKeepers(1)
		h.await("", "find scratch -mindepth 2")
		h.await("", fmt.Sprintf("cd %s; find runs spool -type f; find . -name 'keeper.sock.*'", h.folder().RunDir))
		// Only the live keeper has cgroups, and no more than its pool for four CPUs.
		cgroups := fmt.Sprintf(`keeper=%d
			find /sys/fs/cgroup -type d \
			-path "*/sluice-$(xargs -0 </proc/$keeper/cmdline | cut -d' ' -f4)-%s/*" 2>/dev/null |
			awk -v own="/$keeper-" '!index($0, own) || NR > 64' || true`, h.folder().KeeperPid(), h.name)
		h.await("", cgroups)
	}
	// The leader has a link to every host. The first controller led when they were counted, and another may now.
	first, leader := c.c[0].name, c.leader().name
	for _, role := range []string{" controller", " agent"} {
		before[first+role], before[leader+role] = before[leader+role], before[first+role]
	}
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(time.Second) {
		var leaks []string
		for process, now := range c.holdings() {
			if now > before[process]+spare {
				leaks = append(leaks, fmt.Sprintf("%s has %d descriptors, and had %d", process, now, before[process]))
			}
		}
		if len(leaks) == 0 {
			return
		} else if time.Now().After(deadline) {
			for _, h := range c.all() {
				c.t.Logf("%s holds:\n%s", h.name, h.run(`for pid in $(sluice status --json | jq '.processes[].pid' | uniq); do
					readlink /proc/$pid/fd/* | sed 's/:\[.*//' | sort | uniq -c; done; ss -Htn`))
			}
			c.t.Fatalf("leaked: %v", leaks)
		}
	}
}
