package pilots

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/sluice-hpc/sluice/test/harness"
)

// inSlurm returns a login at a real Slurm cluster, whose nodes o1 to o4 have four CPUs each.
func inSlurm(t *testing.T) login {
	harness.NeedPrograms(t, "munged")
	if os.Getenv("REFERENCE_SLURM_PREFIX") == "" {
		t.Skip("needs REFERENCE_SLURM_PREFIX, the folder that bench/unpack-slurm fills")
	}
	l := newLogin(t)
	// MUNGE refuses a folder that is inside one of a user's.
	dir := filepath.Dir(l.Dir) + "-outer"
	l.Env = append(l.Env, "OUTER="+dir)
	slurm := func(args ...string) {
		out, err := exec.Command(filepath.Join(harness.Root(), "bench/reference-slurm"), args...).CombinedOutput()
		if err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
	}
	slurm("up", dir, "testdata/slurm.conf", "--no-accounting")
	t.Cleanup(func() {
		if t.Failed() {
			out, _ := l.Try(`sluice status; squeue; tail -n 20 slurm-*.out "$SLUICE_HOME"/*/*.out`)
			t.Log(out)
		}
		slurm("down", dir)
		_ = os.RemoveAll(dir)
	})
	return l
}

func TestPilotsByHand(t *testing.T) {
	harness.NeedPrograms(t, "mpicc")
	l := inSlurm(t)
	l.run(`outer sluice up --pilots --address 127.0.0.1; mpicc -o hello hello.c`)
	mpi := l.run(`sbatch --parsable -N4 -n8 -o mpi.out --wrap 'srun ./hello'`)
	l.awaitSaying("it waits for a pilot", "sluice why "+mpi)

	cancelled := l.run(`outer sbatch --parsable -w 'o[1-2]' -N2 --ntasks-per-node=2 --mem=300 --wrap 'sluice pilot'`)
	l.run(`outer sbatch -w 'o[3-4]' -N2 -c3 --mem=500 -t 1 --wrap 'sluice pilot'`)
	l.await("o1 2 300\no2 2 300\no3 3 500\no4 3 500", `sinfo -hN -o '%N %c %m'`)
	l.await("1 COMPLETED", outcomes(mpi))
	l.expect("8", `grep -c 'of 8' mpi.out`)

	// With Slurm's commands first on the PATH, a job still has Sluice's srun, and nothing of the pilot's job.
	l.expect("sluice 1 inner none", `outer sluice sbatch -Q -W -J inner -w o3 -o env.out --wrap 'echo $(basename $(readlink -f \
		$(command -v srun))) $SLURM_JOB_NUM_NODES $SLURM_JOB_NAME ${SLURM_CPUS_PER_TASK:-none}' >/dev/null; cat env.out`)

	long := l.run(`sbatch --parsable -t 10 -w o3 --wrap true`)
	l.awaitSaying("it waits for another pilot", "sluice why "+long)
	l.run("scancel " + long)

	array := l.run(`sbatch --parsable -a 1-30 --mem=50 -o /dev/null --wrap ` + held)
	l.await("10", `ls runs | wc -l`)
	l.run(`outer scancel ` + cancelled)
	l.awaitNodes("o[3-4]")
	l.awaitNodes("")
	l.await("", "outer squeue -h")
	l.expect("30 PENDING", "squeue -hr -o %T | uniq -c | xargs")

	l.run(`touch released; outer sbatch -N2 --exclusive --wrap 'sluice pilot --idle 2s'`)
	l.await("30 COMPLETED", outcomes(array))
	l.expect("40", `cat runs/* | wc -l`)
	l.await("", "outer squeue -h")
	l.awaitNodes("")
}

func TestPilotsOnDemand(t *testing.T) {
	l := inSlurm(t)
	l.run(`outer sluice up --pilots --address 127.0.0.1 --max-pilots 3 --pilot-options '-N1 -c2 -t 30' --pilot-idle 2s`)
	array := l.run(`sbatch --parsable -a 1-1000 --mem=50 -o /dev/null \
		--wrap 'echo >>runs/$SLURM_ARRAY_TASK_ID; until [ -e released ]; do sleep 0.1; done'`)
	l.await("3", `sluice status --json | grep -c '"nodes": "o'`)
	l.expect("3", `outer squeue -h | wc -l`)
	l.run(`touch released`)
	l.await("1000 COMPLETED", outcomes(array))
	l.expect("1000 1000", `echo $(ls runs | wc -l) $(cat runs/* | wc -l)`)
	l.await("", "outer squeue -h")
	l.awaitNodes("")
	l.expect("3", `outer squeue -h -t all | wc -l`)
}

func TestPilotsThatFail(t *testing.T) {
	l := inSlurm(t)
	l.run(`outer sluice up --pilots --address 127.0.0.1 --max-pilots 2 --pilot-options '-p absent' --pilot-idle 2s`)
	id := l.run(`sbatch --parsable --wrap true`)
	l.awaitSaying("invalid partition specified: absent", "sluice status")
	l.awaitSaying("invalid partition specified: absent", "sluice why "+id)

	// A job that is more than any pilot brings costs one pilot, which shows what that is.
	wide := l.run(`sbatch --parsable -N3 --wrap true`)
	l.run(`outer sluice up --pilots --max-pilots 1 --pilot-options -N1`)
	l.await("1 COMPLETED", outcomes(id))
	l.await("", "outer squeue -h")
	l.awaitSaying("job "+wide, "sluice status")
	l.expect("1", `outer squeue -h -t all | wc -l`)
	l.expect("1 PENDING", outcomes(wide))
}

// A pilot that is killed outright says nothing, so the queue has to learn from the outer Slurm that its job is over.
func TestPilotThatIsKilled(t *testing.T) {
	l := inSlurm(t)
	l.run(`outer sluice up --pilots --address 127.0.0.1`)
	id := l.run(`sbatch --parsable --wrap ` + held)
	pilot := l.run(`outer sbatch --parsable -w o1 --wrap 'sluice pilot'`)
	l.await("o1", "cat runs/"+id)
	l.run(`outer scancel --signal=KILL ` + pilot + `; outer sbatch -w o2 --wrap 'sluice pilot'`)
	l.await("o1\no2", "cat runs/"+id)
	l.run("touch released")
	l.await("1 COMPLETED", outcomes(id))
}

// A personal cluster that is started in a job of Slurm's takes none of that job's variables for its own.
func TestPersonalClusterInAJob(t *testing.T) {
	l := inSlurm(t)
	l.expect("1 true", `outer sbatch -Q -W -J outer -n2 -o inner.out --wrap \
		'sluice up >/dev/null; sluice srun -Q true; sluice sacct -nXP -o ncpus,jobname; sluice down' >/dev/null
		head -1 inner.out | tr '|' ' '`)
}
