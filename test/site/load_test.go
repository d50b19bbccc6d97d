package site

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-hpc/sluice/test/harness"
)

// work is what each job of a campaign runs: its arguments, between two lines in the ledger.
const work = `#!/bin/bash
run="$SLURM_JOB_ID ${SLURM_RESTART_COUNT:-0}"
exec 9>>locks/$SLURM_JOB_ID
flock -n 9 || echo "overlapped $run" >>ledger
echo "began $run" >>ledger
"$@" || exit
echo "ended $run" >>ledger
`

// A workload is a command that one user repeats. It is given a new job name in $name each time.
type workload struct {
	name, user, command string
	// jobs is how many each command makes.
	jobs int
	// waits says that the command lasts as long as its job, and fails if that does.
	waits bool
	rest  time.Duration
}

// hooked says that every job of the workload comes after the site's hooks.
func (w workload) hooked() bool { return slices.Contains(laterWorkloads, w) }

const sbatch = "sbatch --parsable -J $name -o out/%j --open-mode=append "

// talk runs a step on two hosts, and checks that all its output arrives, once and in order.
const talk = `srun -J $name -N2 -l sh -c "seq 3000; sleep 0.3; seq 3001 6000" | sort -s -k1,1 | cut -c4- | ` +
	`cmp - <(seq 6000; seq 6000)`

var workloads = []workload{
	{"quick", alice, sbatch + "work true", 1, false, 250 * time.Millisecond},
	{"array", bob, sbatch + "-a 1-4 work sleep 0.1", 4, false, 3 * time.Second},
	{"long", alice, sbatch + "--wait work sleep 5", 1, true, 0},
	{"steps", bob, sbatch + "--wait -N2 work bash -o pipefail -c '" + talk + "'", 1, true, 300 * time.Millisecond},
	{"live", alice, talk, 1, true, 300 * time.Millisecond},
	{"cancelled", bob, "id=$(" + sbatch + "work sleep 600); sleep 0.3; scancel $id", 1, false, time.Second},
}

// laterWorkloads use what release 0.1.0 lacks.
var laterWorkloads = []workload{
	{"fraction", alice, sbatch + "--wait -a 1-3 -w n2 --gpus=0.5 work ./half-gpu", 3, true, time.Second},
	{"container", bob, sbatch + "--wait work srun --container-image=./image.tar grep -q inside /etc/image", 1, true, time.Second},
	{"retried", alice, sbatch + "--wait --retries=3 --notify='echo $SLUICE_JOB >>notified' work printenv SLURM_RESTART_COUNT",
		1, true, time.Second},
	{"woken", bob, sbatch + "--wait -p sleepy work true", 1, true, 3 * time.Second},
}

// submission is one run of a workload's command.
type submission struct {
	workload
	jobName string
	err     error
}

// load keeps every workload going.
type load struct {
	*cluster
	ctx     context.Context
	running sync.WaitGroup
	stop    func()
	// accepted is when the latest quick job that was accepted had been sent.
	accepted atomic.Pointer[time.Time]

	mu          sync.Mutex
	submissions []submission
}

func (c *cluster) load() *load {
	c.Run(`mkdir -m 777 locks out; printf %s "$1" >work; install -m 666 /dev/null ledger`, work)
	ctx, cancel := context.WithCancel(context.Background())
	l := &load{cluster: c, ctx: ctx}
	l.stop = func() { cancel(); l.running.Wait() }
	c.t.Cleanup(l.stop)
	l.accepted.Store(&time.Time{})
	l.add(workloads)
	l.flows()
	return l
}

func (l *load) add(more []workload) {
	for _, w := range more {
		l.running.Go(func() {
			for i := 0; l.ctx.Err() == nil; i++ {
				l.one(submission{workload: w, jobName: fmt.Sprint(w.name, i)})
				select {
				case <-time.After(w.rest):
				case <-l.ctx.Done():
				}
			}
		})
	}
}

func (l *load) one(s submission) {
	began := time.Now()
	_, s.err = l.login.tryAs(s.user, "export name="+s.jobName+"; "+s.command)
	if s.err == nil && s.name == "quick" {
		l.accepted.Store(&began)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.submissions = append(l.submissions, s)
}

// flows returns once a job that is yet to be sent has been accepted.
func (l *load) flows() {
	l.t.Helper()
	for now := time.Now(); l.accepted.Load().Before(now); time.Sleep(10 * time.Millisecond) {
		if time.Since(now) > harness.Patience {
			l.t.Fatal("no job is accepted, though every fault was mended")
		}
	}
}

// awaitEachKind returns once every workload has succeeded, so that none passes the audit by having been refused throughout.
func (l *load) awaitEachKind() {
	l.t.Helper()
	for _, w := range slices.Concat(workloads, laterWorkloads) {
		succeeded := func() bool {
			l.mu.Lock()
			defer l.mu.Unlock()
			return slices.ContainsFunc(l.submissions, func(s submission) bool { return s.workload == w && s.err == nil })
		}
		for began := time.Now(); !succeeded(); time.Sleep(10 * time.Millisecond) {
			if time.Since(began) > harness.Patience {
				l.t.Errorf("the workload %s never succeeds", w.name)
				return
			}
		}
	}
}
