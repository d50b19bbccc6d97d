package main

import (
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

type unit int

const (
	seconds unit = iota
	size
)

func (u unit) format(figure float64) string {
	switch {
	case u == size && figure >= 1e6:
		return fmt.Sprintf("%.0f MB", figure/1e6)
	case u == size:
		return fmt.Sprintf("%.1f kB", figure/1000)
	case figure >= 1:
		return fmt.Sprintf("%.2f s", figure)
	}
	return fmt.Sprintf("%.3g ms", figure*1000)
}

type measure struct {
	name string
	unit unit
	// queued is how many jobs wait meanwhile.
	queued     int
	accounting bool
	// newSlurm marks what the Slurm of reference-slurm cannot do.
	newSlurm bool
	take     func(*system) float64
}

const (
	queuedJobs = 5000
	arraySize  = 1000
	chainLinks = 20
)

// measures run in this order: history has 6,000 jobs once the array has run and the queue is full.
var measures = []measure{
	{name: "array of 1,000 trivial jobs, per job", take: array},
	{name: "`squeue` of 5,000 jobs", queued: queuedJobs, take: repeated(21, "squeue")},
	{name: "`squeue --json` of 5,000 jobs", queued: queuedJobs, take: repeated(5, "squeue", "--json"), newSlurm: true},
	{name: "`scontrol show job` of 5,000 jobs", queued: queuedJobs, take: repeated(5, "scontrol", "show", "job")},
	{name: "`scancel --me` of 5,000 jobs", queued: queuedJobs, take: repeated(1, "scancel", "--me")},
	{name: "`sacct` of 6,000 jobs", accounting: true, take: history},
	{name: "`sbatch` until the job's first command runs", take: firstCommand},
	{name: "`srun true`", take: launch(41, "true")},
	{name: "`srun true` inside an allocation", take: inAllocation(repeated(41, "srun", "true"))},
	{name: "`srun -N4 -n32 true`", take: launch(21, "-N4", "-n32", "true")},
	{name: "a link of an `afterok` chain", take: chain},
	{name: "one `sinfo`", take: repeated(201, "sinfo")},
	{name: "one `sbatch`", take: repeated(201, "sbatch", "--hold", "--wrap", "true")},
	{name: "`scontrol show node`", take: repeated(51, "scontrol", "show", "node")},
	{name: "`sacctmgr show assoc`", accounting: true, take: repeated(21, "sacctmgr", "show", "assoc")},
	{name: "`sreport cluster utilization`", accounting: true, take: repeated(21, "sreport", "cluster", "utilization")},
	{name: "a step of 1,000 tasks", take: launch(3, "-N8", "-n1000", "--overcommit", "true")},
	{name: "1 GB through `srun`'s output", take: launch(3, "head", "-c", "1000000000", "/dev/zero")},
	{name: "`sbcast` of 100 MB", take: inAllocation(broadcast)},
	{name: "controller memory per waiting job", unit: size, queued: queuedJobs, take: memoryPerJob},
}

func median(samples int, take func() float64) float64 {
	figures := make([]float64, samples)
	for i := range figures {
		figures[i] = take()
	}
	slices.Sort(figures)
	return figures[samples/2]
}

func repeated(samples int, name string, args ...string) func(*system) float64 {
	return func(s *system) float64 { return median(samples, func() float64 { return s.time(name, args...) }) }
}

func launch(samples int, args ...string) func(*system) float64 {
	return func(s *system) float64 {
		return median(samples, func() float64 {
			defer s.settle()
			return s.time("srun", args...)
		})
	}
}

func inAllocation(take func(*system) float64) func(*system) float64 {
	return func(s *system) float64 {
		s.output("salloc", "--no-shell", "-n1")
		env, id := s.env, s.output("squeue", "-h", "-t", "R", "-o", "%i")
		s.env = append(slices.Clip(env), "SLURM_JOB_ID="+id)
		defer func() {
			s.env = env
			s.output("scancel", id)
		}()
		return take(s)
	}
}

// signal is a named pipe that jobs write a byte to, so that nothing polls for them.
type signal struct {
	*os.File
	s *system
}

func newSignal(s *system) signal {
	path := filepath.Join(s.dir, "signal")
	_ = os.Remove(path) // if one is left, Mkfifo says so
	s.check(syscall.Mkfifo(path, 0o600))
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	s.check(err)
	return signal{file, s}
}

const sendSignal = "echo >signal"

// after returns the seconds from the start of act until so many jobs have signalled.
func (sig signal) after(jobs int, act func()) float64 {
	began := time.Now()
	if act(); sig.s.err == nil {
		sig.s.check(sig.SetReadDeadline(began.Add(10 * time.Minute)))
		_, err := io.CopyN(io.Discard, sig, int64(jobs))
		sig.s.check(err)
	}
	defer sig.s.settle()
	return time.Since(began).Seconds()
}

func firstCommand(s *system) float64 {
	sig := newSignal(s)
	defer sig.Close()
	return median(21, func() float64 { return sig.after(1, func() { s.submit("--wrap", sendSignal) }) })
}

func array(s *system) float64 {
	sig := newSignal(s)
	defer sig.Close()
	return sig.after(arraySize, func() { s.submit("-a", fmt.Sprint("1-", arraySize), "--wrap", sendSignal) }) / arraySize
}

func chain(s *system) float64 {
	sig := newSignal(s)
	defer sig.Close()
	head := s.submit("--hold", "--wrap", sendSignal)
	last := head
	for range chainLinks {
		last = s.submit("-d", "afterok:"+last, "--wrap", sendSignal)
	}
	s.output("scontrol", "release", head)
	_, err := io.CopyN(io.Discard, sig, 1)
	s.check(err)
	return sig.after(chainLinks, func() {}) / chainLinks
}

func history(s *system) float64 {
	list := []string{"-nX", "-S", "now-1day", "-E", "now+2days", "-o", "State"}
	// Slurm's database is written in the background.
	for was := ""; s.err == nil; time.Sleep(time.Second) {
		now := s.output("sacct", list...)
		if now == was {
			log.Printf("%s: history has %d jobs", s.name, strings.Count(now, "\n")+1)
			break
		}
		was = now
	}
	return repeated(11, "sacct", "-S", "now-1day", "-E", "now+2days")(s)
}

func broadcast(s *system) float64 {
	source := filepath.Join(s.dir, "source")
	s.check(os.WriteFile(source, make([]byte, 100_000_000), 0o600))
	return repeated(3, "sbcast", "-f", source, filepath.Join(s.dir, "copy"))(s)
}

// memoryPerJob is how much the controller's own memory grows as the queue goes from 5,000 jobs to 15,000.
func memoryPerJob(s *system) float64 {
	before := s.memory("RssAnon")
	s.prepare(3 * queuedJobs)
	return (s.memory("RssAnon") - before) / (2 * queuedJobs)
}
