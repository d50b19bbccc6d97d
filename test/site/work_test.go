package site

import (
	"strconv"
	"syscall"
	"testing"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/test/harness"
)

const buildSum = `cat >sum.c <<'END'
#include <mpi.h>
#include <stdio.h>
int main(int argc, char **argv) {
	int rank, size, sum;
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
	if (rank == 0) printf("size %d sum %d\n", size, sum);
	return MPI_Finalize();
}
END
mpicc.openmpi -o sum sum.c`

func TestJobsSpanHosts(t *testing.T) {
	harness.NeedPrograms(t, "mpicc.openmpi", "script")
	c := newCluster(t, 3, 3)
	c.c[0].configure("TreeWidth=1")
	s := c.stream()
	c.login.expect("n[1-3]", "sinfo -h -o %N -t idle,mix")
	for _, user := range []string{alice, bob} {
		got := c.login.runAs(user, `srun -N3 sh -c 'echo $(hostname) $(id -un)' | sort | xargs`)
		want := "n1 " + user + " n2 " + user + " n3 " + user
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	c.Run(buildSum)
	c.awaitEnd(c.submit("-N3 -n6 -o sum.out", "srun ./sum"), "COMPLETED|0:0")
	c.login.expect("size 6 sum 15", "cat sum.out")
	c.c[0].run("scontrol update NodeName=n[1-2] Features=old; scontrol update NodeName=n3 Features=new")
	c.awaitEnd(c.submit(`-N3 -C 'old|new' --batch=new -o batch.out`, "hostname; srun hostname | sort"), "COMPLETED|0:0")
	c.login.expect("n3 n1 n2 n3", "xargs <batch.out")
	const onTerminal = `script -qec "srun -N2 -w n2,n3 --pty sh -c '[ ! -t 0 ] || echo tty on \$(hostname)'" /dev/null | ` +
		`grep -o 'tty on n.'`
	if got := c.login.runAs(bob, onTerminal); got != "tty on n2" {
		t.Errorf("srun --pty printed %q", got)
	}

	// The file that `sluice init` writes refuses a job that its partition could never run.
	c.login.refuses(alice, "sbatch -N4 --wrap true", "Node count specification invalid")
	c.c[0].refuses("root",
		`echo NodeName=n4 CPUs=many >>"$SLUICE_HOME/slurm.conf"; scontrol reconfigure`, "the old one stays in force")
	c.c[1].refuses("root", "scontrol reconfigure", "slurm.conf on c1")
	s.check()
}

func TestJobsOutliveTheControllers(t *testing.T) {
	c := newCluster(t, 3, 2)
	s := c.stream()
	stepper := c.submit("-N2 -n2 -o steps.out", "touch stepper; "+until("go")+
		`srun hostname | sort; srun -N1 -n1 -w n2 srun --overlap -N1 -n1 -w n1 echo nested; touch stepped; exit 3`)
	limited := c.submit("-w n2 -t 5", `trap 'touch ended; exit' TERM; touch limited; sleep 600 & wait`)
	c.awaitFile("stepper")
	c.awaitFile("limited")
	c.login.runAs(alice, "srun --overlap -N1 -n1 --jobid "+stepper+" true")
	// The commands round a limit up to a minute.
	id, err := strconv.ParseUint(limited, 10, 32)
	c.must(err)
	_, err = client.At(c.c[0].folder()).Sluice().UpdateJobs(t.Context(), &api.UpdateJobsRequest{
		Filter: &api.JobFilter{Jobs: []*api.JobRef{{Id: uint32(id)}}},
		Spec:   &api.JobSpec{Queueing: &api.Queueing{TimeLimit: 8}}, Fields: []string{"queueing.time_limit"},
	})
	c.must(err)
	// Orders reach a host in turn, so once this job has run there, the limit has arrived.
	c.login.runAs(alice, "srun -w n2 true")
	for _, controller := range c.c {
		controller.kill()
	}

	c.login.runAs(alice, "srun --overlap -N1 -n1 --jobid "+stepper+" true")
	c.Run("touch go")
	c.awaitFile("stepped")
	c.login.expect("n1\nn2\nnested", "cat steps.out")
	c.awaitFile("ended")
	c.login.refuses("root", "sluice status", "no controller leads")

	c.c[1].start()
	c.c[2].start()
	c.awaitEnd(stepper, "FAILED|3:0")
	c.login.await("TIMEOUT", "sacct -a -nXP -o state -j "+limited)
	c.login.expect("COMPLETED", "sacct -a -nP -o state -j "+stepper+".0")
	s.check()
}

func TestJobsOutliveTheirAgents(t *testing.T) {
	c := newCluster(t, 1, 2)
	s := c.stream()
	const talk = `sh -c 'seq 50000; touch half.$SLURM_JOB_NAME.$SLURM_PROCID; until [ -e go ]; do sleep 0.05; ` +
		`done; seq 50001 100000; touch all.$SLURM_JOB_NAME.$SLURM_PROCID; exit 7'`
	batch := c.submit("-J batch -N2 -o batch.out", "srun -l "+talk)
	interactive := make(chan string, 1)
	go func() {
		out, _ := c.login.tryAs(bob, "srun -J live -N2 -l "+talk+" >live.out || echo $?")
		interactive <- out
	}()
	c.Await("4", "ls half.* | wc -l")

	c.n[0].kill()
	c.n[1].stop(syscall.SIGTERM)
	c.login.kill()
	c.Run("touch go")
	for _, h := range []*host{c.n[0], c.n[1], c.login} {
		h.start()
	}

	c.awaitEnd(batch, "FAILED|7:0")
	if status := <-interactive; status != "7" {
		t.Errorf("srun ended with %q, want 7", status)
	}
	c.Run(`for file in batch.out live.out; do for task in 0 1; do sed -n "s/^$task: //p" $file | cmp - <(seq 100000); done; done`)
	s.check()
}

func TestAWaitingStepOutlivesAnAgent(t *testing.T) {
	c := newCluster(t, 1, 1)
	id := c.submit("", "srun sh -c 'touch running; "+until("go")+"'; exec sleep 600")
	c.awaitFile("running")
	c.login.runAs(alice, "srun --jobid "+id+" echo ran >out 2>err &")
	c.Await("1", "grep -c 'step creation temporarily disabled' err")
	restart(c.n[0])()
	c.Run("touch go")
	c.Await("ran", "cat out")
}

func TestAStepThatIsAheadOfItsOrderOutlivesAnAgent(t *testing.T) {
	c := newCluster(t, 1, 2)
	n1, n2 := c.n[0], c.n[1]
	mend := c.c[0].mute(n2)
	id := c.submit("-N2", "srun true")
	calls := "ss -Htn state established dst " + n1.address + " | wc -l"
	n2.await("1", calls)
	n1.kill()
	n2.await("0", calls)
	n1.start()
	n2.await("1", calls)
	mend()
	c.awaitEnd(id, "COMPLETED|0:0")
}

func TestKillingSrunEndsItsJob(t *testing.T) {
	c := newCluster(t, 1, 1)
	c.login.runAs(alice, "srun sh -c 'touch up; exec sleep 600' >/dev/null 2>&1 & "+until("up")+"kill -9 $!")
	c.login.await("", "squeue -h")
}
