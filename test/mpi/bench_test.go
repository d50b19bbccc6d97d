package mpi

import (
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/sluice-hpc/sluice/test/harness"
	"github.com/sluice-hpc/sluice/test/mpi/mpitest"
)

// race times each named script.
func race(b *testing.B, c *harness.Cluster, scripts [][2]string, args ...string) {
	for _, script := range scripts {
		b.Run(script[0], func(b *testing.B) {
			for b.Loop() {
				c.Run(script[1], args...)
			}
		})
	}
}

func BenchmarkStartToExit(b *testing.B) {
	for _, lib := range []mpitest.Library{mpitest.OpenMPI4(), mpitest.OpenMPI5(), mpitest.MPICH()} {
		b.Run(lib.Name, func(b *testing.B) {
			c := cluster(b, append(lib.Env, "OMPI_MCA_rmaps_base_oversubscribe=1", "PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe")...)
			race(b, c, [][2]string{{"srun", `srun -n 4 "$2"`}, {"mpirun", `"$1" -n 4 "$2"`}}, lib.Tool(b, "mpirun"), lib.Build(b, example("hello.c")))
		})
	}
}

func BenchmarkTrafficPingPong(b *testing.B) {
	lib := mpitest.OpenMPI4()
	c, program := cluster(b, lib.Env...), lib.Build(b, "testdata/pingpong.c", "-O2")
	best := map[string]float64{"plain": 1e9, "counted": 1e9}
	for b.Loop() {
		for name, option := range map[string]string{"plain": "", "counted": "--traffic"} {
			took, err := strconv.ParseFloat(c.Run(`srun -n2 `+option+` "$1"`, program), 64)
			if err != nil {
				b.Fatal(err)
			}
			best[name] = min(best[name], took)
		}
	}
	for name, took := range best {
		b.ReportMetric(took, name+"-ns/trip")
	}
}

func BenchmarkFarmTrivialTasks(b *testing.B) {
	c := cluster(b)
	c.Run(`seq -f 'true %g' 100000 >tasks`)
	race(b, c, [][2]string{
		{"farm", `rm -rf tasks.farm; sluice farm -n $1 tasks`},
		{"xargs", `xargs -d '\n' -n 1 -P $1 sh -c <tasks`},
	}, strconv.Itoa(runtime.NumCPU()))
}

// BenchmarkFarmUneven sleeps 20 to 400 ms a task, on nodes of six CPUs and two.
func BenchmarkFarmUneven(b *testing.B) {
	c, random := cluster(b), rand.New(rand.NewPCG(1, 1))
	var tasks strings.Builder
	var total float64
	for range 600 {
		seconds := 0.02 + 0.38*random.Float64()*random.Float64()
		total += seconds
		fmt.Fprintf(&tasks, "sleep %.4f\n", seconds)
	}
	if err := os.WriteFile(c.Dir+"/tasks", []byte(tasks.String()), 0o644); err != nil {
		b.Fatal(err)
	}
	// Other jobs leave those CPUs free.
	c.Run(`sbatch -w n01 -n26 --wrap 'sleep 1000'; sbatch -w n02 -n30 --wrap 'sleep 1000'`)
	for _, balance := range []string{"dynamic", "weighted", "round-robin"} {
		b.Run(balance, func(b *testing.B) {
			for b.Loop() {
				c.Run(`rm -rf tasks.farm; salloc -w n01,n02 -N2 -n8 sluice farm --balance=$1 tasks`, balance)
			}
			b.ReportMetric(b.Elapsed().Seconds()/float64(b.N)/(total/8), "x-ideal")
		})
	}
}
