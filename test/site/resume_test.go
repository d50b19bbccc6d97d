package site

import (
	"fmt"
	"strings"
	"testing"
)

// training has each rank add up its number times each round's, in step with the others. Rank 0 saves the round and the sum.
// A rank that does not hear from a peer within half a second fails, as a real program would, long before the node is given up.
// In the rounds that the test names, the first start waits, so that the test can break a node there.
const training = `#!/bin/bash
echo $$ >pid.$SLURMD_NODENAME
echo "$SLUICE_RESUME_COUNT $SLURM_PROCID $SLURMD_NODENAME $SLURM_JOB_NODELIST" >>starts
read -r round sum <checkpoint
for ((round++; round <= 9; round++)); do
	if ((round == 3 * (SLUICE_RESUME_COUNT + 1) && round < 9)); then
		touch waiting.$round.$SLURM_PROCID
		until [ -e go.$round ]; do sleep 0.05; done
		patience=10
	fi
	echo $((round * (SLURM_PROCID + 1))) >.$SLURM_PROCID && mv .$SLURM_PROCID part.$SLURM_STEP_ID.$round.$SLURM_PROCID
	for rank in 0 1 2 3; do
		for ((try = 0; ; try++)); do
			[ -e part.$SLURM_STEP_ID.$round.$rank ] && break
			((try < ${patience:-1200})) || exit 7
			sleep 0.05
		done
		((sum += $(<part.$SLURM_STEP_ID.$round.$rank)))
	done
	((SLURM_PROCID)) || { echo $round $sum >.checkpoint && mv .checkpoint checkpoint; }
done
`

func (c *cluster) awaitRound(round int) {
	for rank := range 4 {
		c.awaitFile(fmt.Sprintf("waiting.%d.%d", round, rank))
	}
}

// train starts that program on four of five hosts, with the fifth as a spare, and returns its job's id.
func train(t testing.TB) (c *cluster, id string) {
	l := newLab(t)
	first := l.boot("c1").found("")
	first.run(`sed -i 's/n\[1-3\]/n[1-5]/' "$SLUICE_HOME/slurm.conf"`)
	first.configure("ReturnToService=2")
	first.configure("TreeWidth=1") // so the hosts that fail have others below them
	c = l.around(first, 1, 5)
	c.login.await("5", "sinfo -h -t idle -o %D")
	first.configure("SlurmdTimeout=3")
	c.login.runAs(alice, "echo 0 0 >checkpoint; cat >training <<'END'\n"+training+"END")
	id = c.submit("-N4 --spare-nodes=1 -o out", "srun --auto-resume bash training")
	c.awaitRound(3)
	return c, id
}

func (c *cluster) killN3() {
	n3 := c.n[2]
	n3.cut()
	n3.kill()
	n3.killKeeper()
	c.login.run("kill -KILL $(cat pid.n3) || true")
}

// BenchmarkResume times a step's return on a spare, from when its dead node is shown as down.
func BenchmarkResume(b *testing.B) {
	for b.Loop() {
		b.StopTimer()
		c, _ := train(b)
		c.killN3()
		c.login.await("n3", "sinfo -h -t down -o %N")
		b.StartTimer()
		c.Await("8", "wc -l <starts")
	}
}

func TestAutoResume(t *testing.T) {
	c, id := train(t)
	first, n2 := c.c[0], c.n[1]

	// A host dies with its task, and the spare takes its place.
	c.killN3()
	c.login.run("touch go.3")
	c.awaitRound(6)
	c.login.expect("n[1-2,5,4]", "squeue -h -o %N -j "+id)

	// Another is cut off, and its task lives on. There is no node to replace it, and the controller restarts meanwhile.
	n2.cut()
	const why = "waits ahead of the queue to replace n2"
	first.await("1", "sluice why "+id+" | grep -c '"+why+"'")
	first.kill()
	first.start()
	first.await("1", "sluice why "+id+" | grep -c '"+why+"'")
	c.login.run("cp pid.n2 old; kill -0 $(cat old)")

	// It comes back, loses its old task, and joins the job again.
	n2.mend()
	c.awaitEnd(id, strings.Repeat("RESIZING|0:0\n", 3)+"COMPLETED|0:0")
	c.login.run("! kill -0 $(cat old)")
	c.login.expect("9 450", "cat checkpoint")
	c.login.expect("0 2 n3 n[1-4]\n1 2 n5 n[1-2,5,4]\n2 2 n5 n[1-2,5,4]", "awk '$2 == 2' starts")
	c.login.expect("NODE_FAIL NODE_FAIL COMPLETED", "sacct -nP -o jobid,state -j "+id+` | sed -n 's/.*\.[0-9]|//p' | xargs`)
	c.login.expect("1", "grep -c 'task 0: Exited with exit code 7' out")
}
