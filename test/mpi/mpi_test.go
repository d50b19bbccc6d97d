// Package mpi tests MPI and the other programming models through the commands, with the real libraries.
package mpi

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-hpc/sluice/test/harness"
	"github.com/sluice-hpc/sluice/test/mpi/mpitest"
)

func TestMain(m *testing.M) { harness.Main(m) }

// cluster has four emulated nodes of 32 CPUs, n01 to n04.
func cluster(t testing.TB, env ...string) *harness.Cluster { return up(t, emulated(), env) }

func emulated() []string { return []string{"--emulate", "--config", zumbi()} }

// up starts a cluster. For root, its jobs have a network of their own, because some libraries look up names or probe other hosts.
func up(t testing.TB, flags, env []string) *harness.Cluster {
	c := harness.New(t)
	if os.Geteuid() == 0 {
		// Open MPI 5's mpirun needs an interface besides loopback. This one leads nowhere.
		const network = "ip link set lo up && ip link add own type veth peer name end && " +
			"ip address add 192.0.2.1/32 dev own && ip link set own up"
		c.Run(`unshare --net sh -c '`+network+` && sluice up "$@"' sh "$@"`, flags...)
	} else {
		c.Run(`sluice up "$@"`, flags...)
	}
	c.Env = slices.Concat(c.Env, env, []string{
		"XDG_CACHE_HOME=" + t.TempDir(), "EXAMPLES=" + filepath.Join(harness.Root(), "examples"),
		"OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
	})
	return c
}

func zumbi() string { return filepath.Join(harness.Root(), "test/site-configs/zumbi/slurm.conf") }

func ranksSource() string { return filepath.Join(harness.Root(), "internal/host/pmi/testdata/ranks.c") }

func example(name string) string { return filepath.Join(harness.Root(), "examples/mpi", name) }

func expect(t *testing.T, c *harness.Cluster, want, script string, args ...string) {
	t.Helper()
	if got := c.Run(script, args...); got != want {
		t.Errorf("%s: got\n%s\nwant\n%s", script, got, want)
	}
}

// heard is hello.c's output, in order and without the hosts.
func heard(ranks int) string {
	var lines []string
	for rank := range ranks {
		lines = append(lines, fmt.Sprintf("rank %d of %d heard 42", rank, ranks))
	}
	return strings.Join(lines, "\n")
}

const inOrder = ` | sort -k2n | cut -d' ' -f1-6`

func TestSrunStartsOneProgram(t *testing.T) {
	mpitest.Each(t, func(t *testing.T, lib mpitest.Library) {
		c := cluster(t, lib.Env...)
		c.Run(`srun "$1" -o hello "$2"`, lib.Tool(t, "mpicc"), example("hello.c"))
		expect(t, c, heard(16), `srun --ntasks=16 ./hello`+inOrder)
		expect(t, c, heard(6), `salloc --nodes=3 --ntasks=6 srun --distribution=cyclic ./hello`+inOrder)
		expect(t, c, heard(3), `id=$(sbatch --parsable --wait --ntasks=3 "$1"); cat hello.sh-$id.log`+inOrder,
			example("hello.sh"))
	})
}

// An ordinary user's tasks have no cgroups, and get their nodes' names through user namespaces.
func TestAnOrdinaryUsersRanks(t *testing.T) {
	harness.NeedRoot(t)
	mpitest.Each(t, func(t *testing.T, lib mpitest.Library) {
		c := harness.New(t)
		c.Env = append(c.Env, lib.Env...)
		expect(t, c, "0 of 3, sum 3, 2 here\n1 of 3, sum 3, 2 here\n2 of 3, sum 3, 1 here", `
			cp "$1" "$2" .
			HOME=$PWD SLUICE_HOME=$PWD/home setpriv --reuid=65534 --regid=65534 --clear-groups sh -c '
				sluice up --emulate --config slurm.conf 2>/dev/null; timeout 60 srun -N2 -n3 ./ranks 2>&1 | sort
				sluice down --cancel >/dev/null'`,
			lib.Build(t, ranksSource()), zumbi())
	})
}

func TestAFailedRankEndsTheStep(t *testing.T) {
	mpitest.Each(t, func(t *testing.T, lib mpitest.Library) {
		c := cluster(t, lib.Env...)
		ranks := lib.Build(t, ranksSource())
		for _, failure := range []struct{ command, status, cause string }{
			{`"$1" abort`, "42", "42"},
			{`"$1" die`, "137", "task 1"},
			{`"$1" outrun`, "137", "task 1 ended without"},
			{`"$1" spawn`, `\d+`, "MPI_Comm_spawn"}, // MPICH gives up by itself, with a code of its own
			{`sh -c '[ $SLURM_PROCID = 0 ] || exec "$0"' "$1"`, "1", "task 0"},
		} {
			got := c.Run(`srun --nodes=2 --ntasks=2 `+failure.command+` 2>&1 || echo "status $?"`, ranks)
			if !regexp.MustCompile(`status `+failure.status+`$`).MatchString(got) || !strings.Contains(got, failure.cause) {
				t.Errorf("%s: want status %s and %q, got\n%s", failure.command, failure.status, failure.cause, got)
			}
		}
	})
}

func TestMpirunInsideAJob(t *testing.T) {
	harness.NeedRoot(t) // mpirun looks up the nodes' names
	mpitest.Each(t, func(t *testing.T, lib mpitest.Library) {
		c := cluster(t, lib.Env...)
		expect(t, c, heard(4),
			`sbatch -Q --wait --nodes=2 --ntasks-per-node=2 -o out -e err --wrap "$1 --bind-to none $2" || cat err >&2; cat out`+
				inOrder,
			lib.Tool(t, "mpirun"), lib.Build(t, example("hello.c")))
	})
}

func TestSeveralProgramsInOneStep(t *testing.T) {
	lib := mpitest.OpenMPI4()
	c := cluster(t, lib.Env...)
	expect(t, c,
		heard(3), `cp "$1" other; printf '0 %s\n1-2 ./other\n' "$1" >programs; srun --ntasks=3 --multi-prog programs`+inOrder,
		lib.Build(t, example("hello.c")))
}

func TestThePartsOfAHeterogeneousJobAreOneProgram(t *testing.T) {
	mpitest.Each(t, func(t *testing.T, lib mpitest.Library) {
		expect(t, cluster(t, lib.Env...), heard(3), `srun -N1 -n1 "$1" : -N1 -n2 "$1"`+inOrder, lib.Build(t, example("hello.c")))
	})
}

func TestPi(t *testing.T) {
	const acrossNodes, pi = `srun --nodes=2 --ntasks=3 "$@"`, "3 processes: 3.14159"
	mpitest.Each(t, func(t *testing.T, lib mpitest.Library) {
		expect(t, cluster(t, lib.Env...), pi, acrossNodes, lib.Build(t, example("pi.c")), "window")
	})
	lib := mpitest.OpenMPI4()
	t.Run("fortran", func(t *testing.T) {
		mpitest.Need(t, "gfortran")
		expect(t, cluster(t, lib.Env...), pi, acrossNodes, lib.BuildWith(t, lib.Tool(t, "mpif90"), example("pi.f90")))
	})
	t.Run("mpi4py", func(t *testing.T) {
		c := cluster(t, lib.Env...)
		if _, err := c.Try(`/usr/bin/python3 -c 'import mpi4py'`); err != nil {
			t.Skip("needs Debian's python3-mpi4py")
		}
		expect(t, c, pi, acrossNodes, "/usr/bin/python3", example("pi.py"))
	})
	t.Run("openshmem", func(t *testing.T) {
		c := cluster(t, append(lib.Env, "OMPI_MCA_memory=^patcher", "OMP_NUM_THREADS=2")...)
		expect(t, c, pi, acrossNodes, "--cpus-per-task=2",
			lib.BuildWith(t, mpitest.Need(t, "oshcc"), example("pi_shmem.c"), "-fopenmp"))
	})
	t.Run("afapi", func(t *testing.T) {
		c := cluster(t, append(lib.Env, "MPICC="+lib.Tool(t, "mpicc"))...)
		c.Run(`sluice cc -Wall -Werror -o pi "$1"`, example("pi_afapi.c"))
		expect(t, c, pi, acrossNodes, "./pi")
	})
}

func TestTrafficCountsEachKindOfCall(t *testing.T) {
	mpitest.Each(t, func(t *testing.T, lib mpitest.Library) {
		c := cluster(t, lib.Env...)
		c.Run(`MPICC=$1 sluice cc -pthread -o calls "$2"`, lib.Tool(t, "mpicc"),
			filepath.Join(harness.Root(), "test/mpi/testdata/calls.c"))
		expect(t, c, "0 321\n2001 0", `AMFCH_STATISTICS_PRINT_MODE=4 srun --nodes=2 ./calls`)
		expect(t, c, "calls of MPI_Bcast: 1", `sluice traffic 1.0 --format table | tail -n 1`)
		expect(t, c, "1 100 0", `srun --traffic --ntasks=2 ./calls threads; sluice traffic 2 --format table | sed -n 4p | xargs`)
	})
}

func TestTrafficOfAnUnchangedProgram(t *testing.T) {
	lib := mpitest.OpenMPI4()
	c := cluster(t, lib.Env...)
	expect(t, c, "3 processes: 3.14159\n0 0 0\n8 0 0\n8 0 0",
		`srun --traffic -n3 "$1" send; cd /; sluice traffic 1`, lib.Build(t, example("pi.c")))
	if _, err := c.Try(`sluice traffic 1.7`); err == nil || !strings.Contains(err.Error(), "no message statistics for 1.7") {
		t.Errorf("a step that was not counted: %v", err)
	}
}

func TestTrafficOfFortran(t *testing.T) {
	mpitest.Need(t, "gfortran")
	mpitest.Each(t, func(t *testing.T, lib mpitest.Library) {
		c := cluster(t, lib.Env...)
		for i, binding := range []string{"mpi", "mpi_f08"} {
			program := lib.BuildWith(t, lib.Tool(t, "mpif90"), "testdata/ring.F90", "-DBINDING="+binding)
			expect(t, c, "0 8\n16 0\n0 1 0 1 1 8 calls of MPI_Barrier: 1",
				`srun --traffic -N2 "$1"; sluice traffic $2; sluice traffic $2 --format table | sed -n 3,5p | xargs`,
				program, fmt.Sprint(i+1))
		}
	})
}
