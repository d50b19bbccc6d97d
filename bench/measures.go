package main

import (
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/creack/pty"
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
	queued int
	// accounting, restd and nodes say what a system must have to take part.
	accounting, restd, nodes bool
	// rounds is how often the systems take turns at it, if more than once.
	rounds int
	take   func(*system) float64
}

const (
	queuedJobs = 5000
	arraySize  = 1000
	chainLinks = 20
)

// measures run in this order: history has 6,000 jobs once the array has run and the queue is full.
var measures = []measure{
	{name: "array of 1,000 trivial jobs, per job", take: array},
	{name: "`squeue` of 5,000 jobs", queued: queuedJobs, rounds: 5, take: repeated(5, "squeue")},
	{name: "`squeue --json` of 5,000 jobs", queued: queuedJobs, take: repeated(3, "squeue", "--json")},
	{name: "slurmrestd's listing of 5,000 jobs", queued: queuedJobs, restd: true, rounds: 3, take: restListing},
	{name: "`scontrol show job` of 5,000 jobs", queued: queuedJobs, rounds: 3, take: repeated(3, "scontrol", "show", "job")},
	{name: "`scancel --me` of 5,000 jobs", queued: queuedJobs, take: repeated(1, "scancel", "--me")},
	{name: "`sacct` of 6,000 jobs", accounting: true, take: history()},
	{name: "`sacct --json` of 6,000 jobs", accounting: true, take: history("--json")},
	{name: "`sbatch` until the job's first command runs", take: firstCommand},
	{name: "`srun true`", rounds: 5, take: launch(9, "true")},
	{name: "`srun true` inside an allocation", rounds: 5, take: inAllocation(repeated(9, "srun", "true"))},
	{name: "`srun -N4 -n32 true`", nodes: true, rounds: 3, take: launch(5, "-N4", "-n32", "true")},
	{name: "a link of an `afterok` chain", take: chain},
	{name: "one `sinfo`", rounds: 15, take: repeated(15, "sinfo")},
	{name: "one `sbatch`", rounds: 15, take: repeated(15, "sbatch", "--hold", "--wrap", "true")},
	{name: "one `sinfo`, with no resident", rounds: 9, take: alone(repeated(15, "sinfo"))},
	{name: "one `sbatch`, with no resident", rounds: 9, take: alone(repeated(15, "sbatch", "--hold", "--wrap", "true"))},
	{name: "`scontrol show node`", rounds: 9, take: repeated(15, "scontrol", "show", "node")},
	{name: "`sacctmgr show assoc`", accounting: true, take: repeated(11, "sacctmgr", "show", "assoc")},
	{name: "`sshare -a`", accounting: true, rounds: 9, take: repeated(9, "sshare", "-a")},
	{name: "`sreport cluster utilization`", accounting: true, take: repeated(11, "sreport", "cluster", "utilization")},
	{name: "a step of 1,000 tasks", nodes: true, rounds: 3, take: launch(1, "-N8", "-n1000", "--overcommit", "true")},
	{name: "1 GB through `srun`'s output", take: launch(1, "head", "-c", "1000000000", "/dev/zero")},
	{name: "a key's echo under `srun --pty`", rounds: 3, take: echo},
	{name: "`sbcast` of 100 MB", rounds: 3, take: inAllocation(broadcast)},
	{name: "controller memory per waiting job", unit: size, queued: queuedJobs, take: memoryPerJob},
}

func median(samples int, take func() float64) float64 {
	figures := make([]float64, samples)
	for i := range figures {
		figures[i] = take()
	}
	return middle(figures)
}

func middle(figures []float64) float64 { return slices.Sorted(slices.Values(figures))[len(figures)/2] }

func repeated(samples int, name string, args ...string) func(*system) float64 {
	return func(s *system) float64 { return median(samples, func() float64 { return s.time(name, args...) }) }
}

// alone times what a command takes that is not one of a series.
func alone(take func(*system) float64) func(*system) float64 {
	return func(s *system) float64 {
		env := s.env
		defer func() { s.env = env }()
		s.env = append(slices.Clip(env), "SLUICE_RESIDENT=no")
		return take(s)
	}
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
	s.give(path)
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
	return median(15, func() float64 {
		// Slurm starts batch jobs on a timer. A sample taken straight after the previous one would always just miss it.
		time.Sleep(rand.N(time.Second))
		return sig.after(1, func() { s.submit("--wrap", sendSignal) })
	})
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

func history(options ...string) func(*system) float64 {
	period := []string{"-S", "now-1day", "-E", "now+2days"}
	return func(s *system) float64 {
		// Slurm's database is written in the background.
		for was := ""; s.err == nil; time.Sleep(time.Second) {
			now := s.output("sacct", append(period, "-nX", "-o", "State")...)
			if now == was {
				log.Printf("%s: history has %d jobs", s.name, strings.Count(now, "\n")+1)
				break
			}
			was = now
		}
		return repeated(5, "sacct", append(period, options...)...)(s)
	}
}

// echo times a key from the user's terminal to the task and back.
func echo(s *system) float64 {
	defer s.settle()
	cmd := s.command("srun", "--pty", "sh", "-c", "stty raw -echo; printf @; exec dd bs=1 count=201 status=none")
	cmd.SysProcAttr.Setsid, cmd.SysProcAttr.Setctty = true, true
	terminal, err := pty.StartWithAttrs(cmd, nil, cmd.SysProcAttr)
	if s.check(err); err != nil {
		return 0
	}
	defer terminal.Close()
	key := []byte{0}
	for key[0] != '@' && s.err == nil {
		_, err = terminal.Read(key)
		s.check(err)
	}
	figure := median(201, func() float64 {
		began := time.Now()
		_, err1 := terminal.Write(key)
		_, err2 := terminal.Read(key)
		s.check(errors.Join(err1, err2))
		return time.Since(began).Seconds()
	})
	s.check(cmd.Wait())
	return figure
}

func broadcast(s *system) float64 {
	source := filepath.Join(s.dir, "source")
	s.check(os.WriteFile(source, make([]byte, 100_000_000), 0o644))
	return repeated(1, "sbcast", "-f", source, filepath.Join(s.dir, "copy"))(s)
}

// memoryPerJob is how much the controller's own memory grows as the queue goes from 5,000 jobs to 15,000.
func memoryPerJob(s *system) float64 {
	before := s.memory("RssAnon")
	s.prepare(3 * queuedJobs)
	return (s.memory("RssAnon") - before) / (2 * queuedJobs)
}
