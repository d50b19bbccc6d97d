package mpi

import (
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sluice-hpc/sluice/test/harness"
	"github.com/sluice-hpc/sluice/test/mpi/mpitest"
)

// race times the named scripts in turn, and reports the median of each.
func race(b *testing.B, c *harness.Cluster, scripts [][2]string, args ...string) {
	times := make([][]time.Duration, len(scripts))
	for b.Loop() {
		for i, script := range scripts {
			began := time.Now()
			// Cluster.Run would time out before xargs has finished.
			if out, err := c.Command(b.Context(), script[1], args...).CombinedOutput(); err != nil {
				b.Fatalf("%s: %v\n%s", script[1], err, out)
			}
			times[i] = append(times[i], time.Since(began))
		}
	}
	for i, script := range scripts {
		slices.Sort(times[i])
		b.ReportMetric(float64(times[i][len(times[i])/2].Milliseconds()), script[0]+"-ms")
	}
}

// BenchmarkStartToExit runs a rank for each CPU. Those of an emulated node cannot be bound to one.
func BenchmarkStartToExit(b *testing.B) {
	harness.NeedRoot(b) // to run mpirun in the jobs' network
	for _, lib := range []mpitest.Library{mpitest.OpenMPI4(), mpitest.OpenMPI5(), mpitest.MPICH()} {
		for kind, flags := range map[string][]string{"real": nil, "emulated": emulated()} {
			b.Run(lib.Name+"/"+kind, func(b *testing.B) {
				c := up(b, flags, append(lib.Env, "OMPI_MCA_rmaps_base_oversubscribe=1",
					"PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe"))
				enter := fmt.Sprintf("nsenter --net --target=%d ", c.Pid("keeper"))
				race(b, c, [][2]string{{"srun", enter + `srun -n $3 "$2"`}, {"mpirun", enter + `"$1" -n $3 "$2"`}},
					lib.Tool(b, "mpirun"), lib.Build(b, example("hello.c")), strconv.Itoa(runtime.NumCPU()))
			})
		}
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
			took := b.Elapsed().Seconds() / float64(b.N)
			ran, err := strconv.ParseFloat(c.Run(`sluice farm --status tasks | awk '{ sum += $5 } END { print sum }'`), 64)
			if err != nil {
				b.Fatal(err)
			}
			b.ReportMetric(took/(total/8), "x-sleeps")
			b.ReportMetric(took/(ran/8), "x-run-times")
		})
	}
}
