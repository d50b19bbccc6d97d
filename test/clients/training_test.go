package clients

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/sluice-hpc/sluice/test/harness"
)

// training returns a cluster that has the examples of docs/training.md, and the programs of training.yml.
func training(t *testing.T) *harness.Cluster {
	t.Parallel()
	bin := filepath.Join(cmp.Or(os.Getenv("SLUICE_TEST_TRAINING"), "/opt/sluice-training"), "bin")
	harness.NeedPrograms(t, filepath.Join(bin, "torchrun"))
	c := harness.Emulated(t, "examples/lab.conf")
	c.Env = append(c.Env, "HOME="+c.Dir, "PATH="+harness.Bin(t)+":"+bin+":"+os.Getenv("PATH"), "OMP_NUM_THREADS=1")
	c.Run(`cp "$1"/* .`, filepath.Join(harness.Root(), "examples/training"))
	return c
}

func wantInLog(t *testing.T, c *harness.Cluster, pattern string) {
	t.Helper()
	if log := c.Run("cat log"); !regexp.MustCompile(pattern).MatchString(log) {
		t.Errorf("the log lacks %q:\n%s", pattern, log)
	}
}

func TestTorchrunAndJAXGoOnFromTheirCheckpoints(t *testing.T) {
	for _, script := range []string{"torch.sh", "jax.sh"} {
		t.Run(script, func(t *testing.T) {
			c := training(t)
			c.Run(`for epochs in 2 20; do sbatch -W -o log --open-mode=append "$1" $epochs || ! cat log; done`, script)
			wantInLog(t, c, `(?s)ranks 2 from epoch 0 .*ranks 2 from epoch 2 weight 3\.00`)
		})
	}
}

func TestLightningRequeuesItselfAndGoesOn(t *testing.T) {
	c := training(t)
	c.Run("sbatch -o log lightning.sh 100")
	c.Await("1", "grep -c '^epoch 1 ' log")
	c.Run("scancel --signal=USR1 1")
	c.Await("REQUEUED\nCOMPLETED", "sacct -nXPD -j1 -o state")
	wantInLog(t, c, `(?s)ranks 2 from epoch 0\n.*ranks 2 from epoch [1-9].*epoch 99 weight 3\.00`)
}

// Twenty at once keep the machine busy, which is when a signal that comes too soon, or a reply too late, does harm.
func TestSubmititCheckpointsAndRequeues(t *testing.T) {
	c := start(t, "../../../examples/training/submit.py")
	bin := clientsBin(t)
	got := c.Run(`
		PATH=$1:$PATH
		for i in {1..20}; do
			mkdir $i
			(cd $i; python ../submit.py 50 >result) &
			(until file=$(compgen -G "$i/counting-*"); do sleep 0.1; done; scancel --signal=USR2 ${file##*-}) &
		done
		wait
		cat */result`, bin)
	if want := strings.TrimSpace(strings.Repeat("12 steps 50 runs 2\n", 20)); got != want {
		t.Errorf("got\n%s", got)
	}
	c.Await("20 REQUEUED\n40 COMPLETED", `sacct -nXPD -o state | sort | uniq -c | awk '{print $1, $2}' | sort`)
}
