package mpi

import (
	"cmp"
	"os"
	"strings"
	"testing"

	"github.com/sluice-hpc/sluice/test/harness"
	"github.com/sluice-hpc/sluice/test/mpi/mpitest"
)

func TestPVM(t *testing.T) {
	mpitest.Need(t, "pvmd")
	c := cluster(t)
	c.Run(`mkdir 'my programs'; cc -o 'my programs/pi_pvm' "$1" -lpvm3`, example("pi_pvm.c"))
	expect(t, c, "2 processes: 3.14159\nworker 0 ran on n01\nworker 1 ran on n02",
		`salloc --nodes=2 sluice pvm 'my programs/pi_pvm' | sed 's/^\[t.*\] //' | sort`)
	// Both daemons have gone, with their folders, before the command returns.
	expect(t, c, "status 3",
		`salloc --nodes=2 sh -c 'sluice pvm sh -c "echo \$PVM_TMP >folder; exit 3"; echo status $?; `+
			`squeue -hs; ls -d $(cat folder) || true'`)
}

func TestOpenSHMEMAloneWithThreads(t *testing.T) {
	lib := mpitest.OpenMPI4()
	c := cluster(t, append(lib.Env, "OMPI_MCA_memory=^patcher")...)
	expect(t, c, "0 has 20 21\n1 has 0 1\n2 has 10 11", `srun --nodes=2 --ntasks=3 --cpus-per-task=2 "$1" | sort`,
		lib.BuildWith(t, mpitest.Need(t, "oshcc"), "testdata/shmem.c", "-fopenmp"))
}

func TestModules(t *testing.T) {
	for name, setup := range map[string]string{
		"environment-modules": "/usr/share/modules/init/bash",
		"lmod":                cmp.Or(os.Getenv("SLUICE_TEST_LMOD"), "/opt/lmod") + "/lmod/lmod/init/bash",
	} {
		t.Run(name, func(t *testing.T) {
			if _, err := os.Stat(setup); err != nil {
				t.Skip("needs", setup)
			}
			// The module command reaches jobs as an exported shell function.
			expect(t, cluster(t), "step 7\nbatch 7\nshell 7", `
				. "$1"; mkdir -p modules/solver; printf '#%%Module\nsetenv SOLVER 7\n' >modules/solver/7
				module use "$PWD/modules"
				srun bash -c 'module load solver; echo step $SOLVER'
				printf '#!/bin/bash\nmodule load solver\nsrun sh -c "echo batch \\$SOLVER"\n' | sbatch -Q --wait -o out; cat out
				echo 'module load solver; echo shell $SOLVER; exit' | srun --pty bash --noprofile --norc | grep -o 'shell 7'`,
				setup)
		})
	}
}

func TestRay(t *testing.T) {
	bin := cmp.Or(os.Getenv("SLUICE_TEST_RAY"), "/opt/ray") + "/bin"
	mpitest.Need(t, bin+"/ray")
	harness.NeedRoot(t) // Ray asks cloud metadata addresses where it runs, even with its statistics off
	c := cluster(t)
	if got := c.Run(`srun ip route`); got != "" {
		t.Fatalf("jobs can reach other hosts: %s", got)
	}
	got := c.Run(`PATH=$1:$PATH sbatch --wait -o out "$EXAMPLES"/ray/{cluster.sh,nodes.py} || true; cat out`, bin)
	if !strings.Contains(got, "ran on n01 n02") {
		t.Error(got)
	}
}
