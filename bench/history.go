package main

import (
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/sluice-hpc/sluice/api"
	store "github.com/sluice-hpc/sluice/internal/control/history"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

const (
	yearJobs    = 5_000_000
	yearUsers   = 500
	yearSeconds = 365 * 24 * 3600
	yearCluster = `ClusterName=year
FirstJobId=6000000
NodeName=n[1-8] CPUs=16
PartitionName=all Nodes=ALL Default=YES
`
)

// Of every ownPeriod jobs, two belong to whoever filled the history: one that completed, and one that failed.
const ownPeriod, ownCompleted, ownFailed = 997, 1, 2

// measureYear times the accounting commands over a long history. If the history's file does not exist, it only makes that.
func measureYear(dir, bin, file string) (err error) {
	if file, err = filepath.Abs(file); err != nil {
		return err
	}
	if _, err := os.Stat(file); err != nil {
		log.Printf("filling %s; run this again to measure", file)
		return fillYear(file)
	}
	h, err := store.Open(file)
	if err != nil {
		return err
	}
	// The file may record how far it has read the log of an earlier run, which is gone.
	if err := errors.Join(h.Rewind(0), h.Close()); err != nil {
		return err
	}
	config := filepath.Join(dir, "year.conf")
	s, linked := sluice(dir, bin, config), filepath.Join(dir, "home", "controller", "history.db")
	for _, step := range []func() error{
		func() error { return os.WriteFile(config, []byte(yearCluster), 0o644) },
		s.start, s.down,
		func() error { return os.Remove(linked) },
		func() error { return os.Symlink(file, linked) },
		s.up,
	} {
		if err := step(); err != nil {
			return err
		}
	}
	defer func() { err = errors.Join(err, s.err, s.down()) }()
	fmt.Println("| Measure | Figure |\n|---|---:|")
	row := func(name string, u unit, figure float64) { fmt.Printf("| %s | %s |\n", name, u.format(figure)) }
	if rows := s.output("sacct", "-nP", "-o", "jobid", "-j", "4321000"); s.err == nil && rows != "4321000\n4321000.batch" {
		return fmt.Errorf("%s is not a history that this benchmark filled: sacct lists %q", file, rows)
	}
	row("`sacct -V`, which asks nothing", seconds, repeated(201, "sacct", "-V")(s))
	row("`sacct -j ID`, a different job each time", seconds,
		median(201, func() float64 { return s.time("sacct", "-j", fmt.Sprint(1+rand.N(yearJobs))) }))
	row("`sacct -u USER -S now-1day`, a different user each time", seconds,
		median(101, func() float64 { return s.time("sacct", "-u", fmt.Sprint(1000+rand.N(yearUsers)), "-S", "now-1day") }))
	for _, report := range [][2]string{{"cluster", "AccountUtilizationByUser"}, {"user", "TopUsage"}} {
		row("`sreport "+report[0]+" "+report[1]+"` over the year",
			seconds, repeated(5, "sreport", report[0], report[1], "Start=now-365days", "End=now")(s))
	}
	// A retried job is held, so that nothing runs and the history stays as it is.
	for _, command := range []struct {
		words  []string
		offset int
	}{{[]string{"logs"}, ownCompleted}, {[]string{"wait"}, ownCompleted}, {[]string{"retry", "-H"}, ownFailed}} {
		periods := rand.Perm(yearJobs / ownPeriod)
		row("`sluice "+strings.Join(command.words, " ")+" ID`, a different job each time", seconds, median(101, func() float64 {
			id := periods[0]*ownPeriod + command.offset
			periods = periods[1:]
			return s.time("sluice", append(command.words, fmt.Sprint(id))...)
		}))
	}
	submit := func() float64 {
		time.Sleep(50 * time.Millisecond)
		return s.time("sbatch", "-H", "--wrap", "true")
	}
	row("One `sbatch`, 20 a second", seconds, median(101, submit))
	row("The controller's peak memory until then", size, s.memory("VmHWM"))

	export, began := s.command("sacct", "-aP", "-S", "now-400days"), time.Now()
	s.check(export.Start())
	row("One `sbatch` during the export", seconds, median(401, submit))
	if s.check(export.Wait()); s.err != nil {
		return nil
	}
	row("Exporting it all with `sacct -aP`", seconds, time.Since(began).Seconds())
	row("The peak memory of that `sacct`", size, 1024*float64(export.ProcessState.SysUsage().(*syscall.Rusage).Maxrss))
	row("The controller's peak memory", size, s.memory("VmHWM"))
	return nil
}

// fillYear writes a year of jobs that ran for up to two hours, each with a batch step.
func fillYear(file string) error {
	h, err := store.Open(file)
	if err != nil {
		return err
	}
	random, now := rand.New(rand.NewPCG(1, 2)), time.Now().Unix()
	program := &api.Program{
		WorkDir: "/home/someone/project/run", Command: "/home/someone/project/job.sh", SubmitLine: "sbatch -n2 job.sh",
	}
	logged := &api.Program{WorkDir: filepath.Dir(file), Stdout: file + ".out"}
	err = os.WriteFile(logged.Stdout, []byte("the job's output\n"), 0o644)
	allocation := &api.Allocation{
		Partition: "all", Nodes: "n1", Billing: 2, Shares: []*api.Share{{Node: "n1", Cpus: []uint64{3}, MemoryMib: 4000}},
	}
	for id := uint32(1); id <= yearJobs && err == nil; id++ {
		end, uid := now-yearSeconds+yearSeconds*int64(id)/yearJobs, 1000+random.Uint32N(yearUsers)
		start := end - 1 - random.Int64N(2*store.Hour)
		j := &api.Job{
			Id: id, Name: "simulation", State: api.JobState_COMPLETED,
			SubmitTime: start - 10, StartTime: start, EndTime: end, Program: program, Allocation: allocation,
			Owner:    &api.Owner{Uid: uid, User: fmt.Sprint("u", uid)},
			Queueing: &api.Queueing{Account: fmt.Sprint("project", uid%40)},
		}
		run := store.Run{Job: j}
		if place := id % ownPeriod; place == ownCompleted || place == ownFailed {
			j.Owner.Uid, j.Resources, j.Queueing, j.Program = uint32(os.Getuid()), &api.Resources{}, &api.Queueing{}, logged
			if place == ownFailed {
				j.State, run.Script = api.JobState_FAILED, fmt.Append(nil, "#!/bin/sh\nexit ", id)
			}
		}
		step := &api.Step{
			JobId: id, Id: job.BatchStep, Name: "batch", State: j.State, StartTime: start, EndTime: end,
			Usage: &api.Usage{UserMicros: 1e9, MaxRss: 1e9},
		}
		if h.Add(0, []store.Run{run}, []*api.Step{step}); id%20_000 == 0 {
			err = h.Sync()
		}
	}
	return errors.Join(err, h.Close())
}
