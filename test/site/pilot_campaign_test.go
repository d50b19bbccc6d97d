package site

import (
	"context"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/sluice-hpc/sluice/internal/base/fault"
)

// inQueue begins each command of the user whose queue it is.
const inQueue = "export SLUICE_HOME=$PWD/queue; "

// pilot starts one on a host, and returns what ends it as an outer scheduler's cancellation would.
func (h *host) pilot() (cancel func()) {
	cmd := h.Command(context.Background(), enter, h.holder, h.home, alice,
		inQueue+"exec sluice pilot --idle 0 >>"+h.name+".log 2>&1")
	h.must(cmd.Start())
	return sync.OnceFunc(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		_ = cmd.Wait()
	})
}

// TestPilotCampaign breaks a queue and its two pilots. Unlike a site's, all their processes are an ordinary user's.
func TestPilotCampaign(t *testing.T) {
	l, d := newLab(t), newDice()
	login, nodes := l.boot("login"), []*host{l.boot("n1"), l.boot("n2")}
	await := func(want, script string) { l.Await(want, enter, login.holder, login.home, alice, inQueue+script) }
	l.Run(`mkdir -m 777 locks out; printf %s "$1" >work; install -m 666 /dev/null ledger`, work)
	login.runAs(alice, inQueue+"sluice up --pilots")
	pilots := map[*host]func(){}
	t.Cleanup(func() {
		for _, cancel := range pilots {
			cancel()
		}
		if t.Failed() {
			out, _ := login.tryAs(alice, inQueue+"squeue -O JobID,Cause:; sinfo -N; tail -n 40 queue/*.log n?.log")
			t.Log(out)
		}
		_, _ = login.tryAs(alice, inQueue+"sluice down --cancel")
	})
	for _, n := range nodes {
		pilots[n] = n.pilot()
	}
	await("2", "sinfo -hN -t idle | wc -l")

	var accepted []string
	for i := range *faultCount {
		for _, job := range []string{"work sleep 1", "-N2 work srun sleep 0.3", "work true"} {
			id, err := login.tryAs(alice, inQueue+"name=job; "+sbatch+"-t 5 "+job)
			if err == nil {
				accepted = append(accepted, id)
			} else if !strings.Contains(err.Error(), string(fault.Unreachable)) {
				t.Fatal(err)
			}
		}
		d.pause(time.Second)
		switch n := d.pick(nodes); i % 4 {
		case 0:
			login.runAs(alice, inQueue+`kill -KILL $(sluice status | grep -o 'controller [0-9]*' | cut -d' ' -f2)`)
		case 1:
			pilots[n]()
			pilots[n] = n.pilot()
		case 2:
			mend := isolate(d.pick([]*host{login, n}))
			d.pause(2 * time.Second)
			mend()
		case 3: // a pilot ends while the queue is down
			login.runAs(alice, inQueue+`kill -KILL $(sluice status | grep -o 'controller [0-9]*' | cut -d' ' -f2)`)
			pilots[n]()
			login.runAs(alice, inQueue+"sluice up")
			pilots[n] = n.pilot()
		}
		await("", "test $(squeue -h | wc -l) -le 6")
	}

	await("", "squeue -h")
	completed := login.runAs(alice, inQueue+listHistory+"jobidraw,state -X | sed -n 's/|COMPLETED$//p' | xargs")
	if completed != strings.Join(accepted, " ") {
		t.Errorf("%v were accepted, and history has\n%s", accepted,
			login.runAs(alice, inQueue+listHistory+"jobid,state,nodelist,systemcomment -X"))
	}
	if doubled := l.Run("sort ledger | uniq -d; grep overlapped ledger || true"); doubled != "" {
		t.Errorf("doubled: %s", doubled)
	}
	if ended := l.Run("awk '/^ended/ {print $2}' ledger | sort -nu | xargs"); ended != completed {
		t.Errorf("the ledger has the ends of %s, and history of %s", ended, completed)
	}
	for _, cancel := range pilots {
		cancel()
	}
	await("", "sinfo -hN -o %N")
	l.awaitNoJobProcess()
}
