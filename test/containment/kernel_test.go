package containment

import (
	"strconv"
	"testing"

	"github.com/sluice-hpc/sluice/test/harness"
)

func TestTheSystemCallsOfLinux418AreEnough(t *testing.T) {
	eachMethod(t, func(t *testing.T, c cluster) {
		if err := harness.RefuseNewCalls(); err != nil {
			t.Fatal(err)
		}
		c.up("")
		keeper := strconv.Itoa(c.Pid("keeper"))
		c.expect(`Seccomp:\s+2`, `cat /proc/$1/status`, keeper)
		c.expect(`^in\nin$`, `echo in >input; sbatch -Q -W -n2 -o out --wrap 'srun -i input cat'; cat out`)
		c.expect(`peak was \d+M and the limit 50M`, `! srun --mem=50M ./hold 100 holds release 2>&1`)
		// A stray is killed, and waited for.
		c.Run(`srun sh -c 'setsid sleep 600 >/dev/null 2>&1 & echo $!' >stray; ! kill -0 $(<stray)`)
		c.holder("running", 1)
		c.expect(`^(Z.*)?$`, `sluice down --cancel >/dev/null; ps -o stat= -p $1 || true`, keeper)
	})
}
