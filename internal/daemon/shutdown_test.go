package daemon_test

import (
	"strconv"
	"testing"

	"github.com/sluice-hpc/sluice/test/harness"
)

func TestAKeeperThatIsToldToStopRequeuesItsJobsAndBoundsItsLog(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	c.Run(`sbatch --wrap '[ -z "$SLURM_RESTART_COUNT" ] || exit 0; trap "touch saved" TERM; touch running; sleep 600 & wait'`)
	c.Await("", "test -e running")
	c.Run(`truncate -s 17M "$SLUICE_HOME/keeper.log"; test "$1" != 0; kill "$1"`, strconv.Itoa(c.Pid("keeper")))
	c.Await("NODE_FAIL COMPLETED", "sacct -DnXP -o state | xargs")
	expect(t, c, "17825792 1", `test -e saved; cd "$SLUICE_HOME"
		echo $(stat -c %s keeper.log.old) $(grep -c 'shutting down' keeper.log)`)
}

func TestAShutdownAfterAnUpgradeReachesTheOldKeepersJobs(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	c.Run(`sbatch --wrap '[ -z "$SLURM_RESTART_COUNT" ] || exit 0; trap "touch saved" TERM; touch running; sleep 600 & wait'`)
	c.Await("", "test -e running")
	c.Run(`install -D "$(command -v sluice)" new/sluice; new/sluice up`)
	c.Await("2", "sluice status | grep -o 'keeper [0-9]' | wc -l")
	c.Run(`test "$1" != 0; kill "$1"`, strconv.Itoa(c.Pid("keeper")))
	c.Await("NODE_FAIL COMPLETED", "sacct -DnXP -o state | xargs")
	c.Run("test -e saved")
}
