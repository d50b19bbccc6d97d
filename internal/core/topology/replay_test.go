package topology

import (
	"bufio"
	"cmp"
	"compress/gzip"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/sluice-hpc/sluice/internal/base/bitset"
)

var (
	logPath = flag.String("swf", "",
		"a gzipped log in Standard Workload Format for BenchmarkReplay; without one the jobs are made up")
	logDims     = flag.String("dims", "4,6,6", "the torus to replay on")
	logNodeCPUs = flag.Int("node-cpus", 1, "the log's processors on each node")
)

type loggedJob struct{ submit, run, nodes int }

// placer returns the nodes that a job of count nodes would hold, or nil.
type placer func(idle bitset.Set, count int) bitset.Set

// BenchmarkReplay compares placers under backfilling. Utilisation
// leaves out transit nodes and is measured with every job submitted at once, as
// otherwise it only mirrors the log. The wait is with the log's own arrivals.
func BenchmarkReplay(b *testing.B) {
	var dims []uint32
	for extent := range strings.SplitSeq(*logDims, ",") {
		n, _ := strconv.Atoi(extent)
		dims = append(dims, uint32(n))
	}
	network, all := torusNetwork(true, dims...)
	jobs := readLog(b, all.Count())
	backlog := slices.Clone(jobs)
	for i := range backlog {
		backlog[i].submit = 0
	}
	boxes := everyBox(dims)
	bySize := slices.Clone(boxes)
	slices.SortStableFunc(bySize, func(a, b naiveBox) int { return a.nodes.Count() - b.nodes.Count() })
	for _, p := range []struct {
		name  string
		place placer
	}{
		{"first box", firstFit(boxes)},
		{"first smallest box", firstFit(bySize)},
		{"sluice", func(idle bitset.Set, count int) bitset.Set {
			p, _ := network.Place(Request{Suitable: idle, Idle: idle, MinNodes: count})
			return p.Nodes.Union(p.Transit)
		}},
		{"no topology", func(idle bitset.Set, count int) bitset.Set { return idle.First(count) }},
	} {
		b.Run(p.name, func(b *testing.B) {
			for b.Loop() {
				utilisation, _ := replay(backlog, all, p.place)
				_, wait := replay(jobs, all, p.place)
				b.ReportMetric(100*utilisation, "%used")
				b.ReportMetric(wait/3600, "hours-wait")
			}
		})
	}
}

func firstFit(boxes []naiveBox) placer {
	enough := map[int][]naiveBox{}
	return func(idle bitset.Set, count int) bitset.Set {
		if enough[count] == nil {
			enough[count] = slices.DeleteFunc(slices.Clone(boxes), func(b naiveBox) bool { return b.nodes.Count() < count })
		}
		for _, b := range enough[count] {
			if idle.Contains(b.nodes) {
				return b.nodes
			}
		}
		return nil
	}
}

// window is how many waiting jobs, from the first, are considered.
const window = 100

type run struct {
	end  int
	held bitset.Set
}

// machine schedules by EASY backfilling, knowing the true run times.
type machine struct {
	place        placer
	idle         bitset.Set
	running      []run // by end
	now          int
	work, waited int
}

func replay(jobs []loggedJob, all bitset.Set, place placer) (utilisation, meanWait float64) {
	m, count := machine{place: place, idle: all}, len(jobs)
	var queue []loggedJob
	for len(jobs)+len(queue)+len(m.running) > 0 {
		if len(jobs) > 0 && len(queue) < window && (len(m.running) == 0 || jobs[0].submit < m.running[0].end) {
			m.now = max(m.now, jobs[0].submit)
		} else {
			m.now = m.running[0].end
		}
		for ; len(m.running) > 0 && m.running[0].end <= m.now; m.running = m.running[1:] {
			m.idle = m.idle.Union(m.running[0].held)
		}
		for ; len(jobs) > 0 && len(queue) < window && jobs[0].submit <= m.now; jobs = jobs[1:] {
			queue = append(queue, jobs[0])
		}
		queue = m.pass(queue)
	}
	return float64(m.work) / float64(all.Count()*m.now), float64(m.waited) / float64(count)
}

func (m *machine) fit(job loggedJob, among bitset.Set) bitset.Set {
	if among.Count() < job.nodes {
		return nil
	}
	return m.place(among, job.nodes)
}

func (m *machine) start(job loggedJob, among bitset.Set) bool {
	held := m.fit(job, among)
	if held == nil {
		return false
	}
	m.idle, m.running = m.idle.Minus(held), append(m.running, run{m.now + job.run, held})
	slices.SortFunc(m.running, func(a, b run) int { return cmp.Compare(a.end, b.end) })
	m.work, m.waited = m.work+job.nodes*job.run, m.waited+m.now-job.submit
	return true
}

// pass starts what it can without delaying the first waiting job, and returns the rest.
func (m *machine) pass(queue []loggedJob) []loggedJob {
	for len(queue) > 0 && m.start(queue[0], m.idle) {
		queue = queue[1:]
	}
	if len(queue) == 0 {
		return nil
	}
	var reserved run
	for later, i := m.idle, 0; reserved.held == nil; i++ {
		later = later.Union(m.running[i].held)
		reserved = run{m.running[i].end, m.fit(queue[0], later)}
	}
	rest := slices.DeleteFunc(queue[1:], func(job loggedJob) bool {
		if m.now+job.run <= reserved.end {
			return m.start(job, m.idle)
		}
		return m.start(job, m.idle.Minus(reserved.held))
	})
	return queue[:1+len(rest)]
}

func readLog(b *testing.B, size int) (jobs []loggedJob) {
	if *logPath == "" {
		random := rand.New(rand.NewPCG(1, 1))
		for i := range 2000 {
			jobs = append(jobs, loggedJob{
				submit: 600 * i, run: 1 + random.IntN(7200), nodes: min(size, 1+random.IntN(1<<random.IntN(7))),
			})
		}
		return jobs
	}
	file, err := os.Open(*logPath)
	if err != nil {
		b.Fatal(err)
	}
	defer file.Close()
	text, err := gzip.NewReader(file)
	if err != nil {
		b.Fatal(err)
	}
	lines := bufio.NewScanner(text)
	for lines.Scan() {
		var job loggedJob
		var id, wait, cpus int
		_, err := fmt.Sscan(lines.Text(), &id, &job.submit, &wait, &job.run, &cpus) // comments fail
		if job.nodes = (cpus + *logNodeCPUs - 1) / *logNodeCPUs; err == nil && job.run > 0 && job.nodes > 0 && job.nodes <= size {
			jobs = append(jobs, job)
		}
	}
	if lines.Err() != nil || len(jobs) == 0 {
		b.Fatalf("no jobs were read: %v", lines.Err())
	}
	return jobs
}
