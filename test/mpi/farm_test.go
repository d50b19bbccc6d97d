package mpi

import (
	"strings"
	"testing"

	"github.com/sluice-hpc/sluice/test/harness"
)

func TestFarmKeepsResultsAndRetries(t *testing.T) {
	c := cluster(t)
	c.Run(`printf '%s\r\n' 'echo out $SLUICE_FARM_LINE; echo err >&2' '# not a task' true 'test -e again || ` +
		`{ touch again; echo no; exit 7; }' >tasks`)
	const states = `sluice farm --status tasks | awk 'NR > 1 { print $1, $2, $3, $4 }'`
	expect(t, c, "status 1", `sluice farm -n2 tasks || echo status $?`)
	expect(t, c, "1 COMPLETED 0 1\n3 COMPLETED 0 1\n4 FAILED 7 1", states)
	expect(t, c, "out 1\nerr\nno", `cat tasks.farm/*.out`)
	c.Run(`sluice farm --retries=1 tasks`)
	expect(t, c, "1 COMPLETED 0 1\n3 COMPLETED 0 1\n4 COMPLETED 0 2", states)
	expect(t, c, "out 1\nerr", `cat tasks.farm/*.out`)
	_, err := c.Try(`sed -i '1i date' tasks; sluice farm tasks`)
	if err == nil || !strings.Contains(err.Error(), "line 1 has changed") {
		t.Errorf("moved lines: %v", err)
	}
}

func TestFarmTasksCanEachTakeAGPU(t *testing.T) {
	c := harness.Emulated(t, "test/site-configs/upb/slurm.conf")
	// No task ends until all three run. The job holds four CPUs, as cores have two.
	expect(t, c, "0 of 0,1,2\n1 of 0,1,2\n2 of 0,1,2", `
		seq -f 'touch began%g; until [ $(ls began* | wc -l) = 3 ]; do sleep 0.05; done; `+
		`echo $SLUICE_FARM_SLOT of $CUDA_VISIBLE_DEVICES' 3 >tasks
		sluice farm -p dgxa100 -N1 -n3 --gres=gpu:3 tasks; sort tasks.farm/*.out`)
}

func TestFarmBalances(t *testing.T) {
	c := cluster(t)
	c.Run(`seq -f 'true %g' 400 >tasks`)
	// The job has two CPUs on the first node and one on the second.
	const perNode = `salloc -N2 -n3 sluice farm --balance=$1 --results=$1 tasks; sluice farm --status --results=$1 tasks | ` +
		`awk 'NR > 1 { print $6 }' | sort | uniq -c | xargs`
	expect(t, c, "267 n01 133 n02", perNode, "weighted")
	expect(t, c, "200 n01 200 n02", perNode, "round-robin")
	// Whichever CPU takes the long task, the others must take everything that was queued behind it.
	c.Run(`{ seq -f 'true %g' 100; echo 'until [ $(ls | grep -c ^after) = 30 ]; do sleep 0.05; done'; ` +
		`seq -f 'touch after%g' 30; } >uneven
		salloc -N2 -n2 sluice farm uneven`)
}

func TestFarmHandsOnALostNodesTasks(t *testing.T) {
	c := cluster(t)
	// The second node's worker is killed by the first task that it runs.
	c.Run(`seq -f '[ $SLURMD_NODENAME = n02 ] && kill -9 $PPID && sleep 100; echo %g >>done' 20 >tasks
		sluice farm -N2 -n2 --balance=round-robin tasks 2>log; grep 'lost the worker on n02' log`)
	expect(t, c, c.Run(`seq 20`), `sort -n done`)
}

func TestFarmOutlivesANodeThatIsSetDown(t *testing.T) {
	c := cluster(t)
	// The second node ends its first task and hangs in the next, with the rest of its share still to come.
	c.Run(`seq -f 'if [ $SLURMD_NODENAME = n02 ] && ! mkdir once; then touch stuck; sleep 100; fi; echo %g >>done' 20 >tasks
		sbatch --no-kill -N2 -n2 -o log --wrap 'sluice farm --balance=round-robin tasks'`)
	c.Await("stuck", `ls stuck`)
	c.Run(`scontrol update NodeName=n02 State=DOWN Reason=test`)
	c.Await("RESIZING\nCOMPLETED", `sacct -nXP -j 1 -o state`)
	expect(t, c, c.Run(`seq 20`), `sort -n done`)
	expect(t, c, "19 n01 1 n02",
		`grep -q 'lost the worker on n02' log; sluice farm --status tasks | awk 'NR > 1 { print $6 }' | sort | uniq -c | xargs`)
}

func TestFarmResumes(t *testing.T) {
	c := cluster(t)
	c.Run(`printf '%s\n' 'echo 1 >>done' 'echo 2 >>done; false' ` +
		`'test -e resumed || { touch waiting; sleep 100; }; echo 3 >>done' 'echo 4 >>done' >tasks
		sbatch -n1 --wrap 'sluice farm tasks'`)
	c.Await("waiting", `ls waiting`)
	c.Run(`scancel 1`) // which signals a job as its time limit does
	c.Await("", `squeue -h`)
	expect(t, c, "1\n2\n3\n4", `touch resumed; ! sluice farm -n1 tasks; cat done`)
}
