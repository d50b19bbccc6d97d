package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/home"
)

const (
	scaleJobs    = 1_000_000
	jobsPerCall  = 1000
	scaleCluster = `ClusterName=scale
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
MaxJobCount=2000000
NodeName=n[00001-10000] Sockets=2 CoresPerSocket=8 RealMemory=64000
PartitionName=all Nodes=ALL Default=YES
`
)

// measureScale compares a cluster of 10,000 nodes with a million waiting jobs with a small idle one.
func measureScale(dir, bin string) (err error) {
	smallDir, config := filepath.Join(dir, "small"), filepath.Join(dir, "scale.conf")
	small, large := sluice(smallDir, bin, "bench/bench.conf"), sluice(dir, bin, config)
	if err := errors.Join(os.Mkdir(smallDir, 0o755), os.WriteFile(config, []byte(scaleCluster), 0o644)); err != nil {
		return err
	}
	for _, s := range []*system{small, large} {
		if err := s.start(); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, s.err, s.down()) }()
	}
	fmt.Println("| Measure | A million jobs | Idle and small |\n|---|---:|---:|")
	row := func(name string, u unit, figure float64) { fmt.Printf("| %s | %s | |\n", name, u.format(figure)) }

	// One job leaves a CPU of each node free for a day, and all that wait need more than that.
	large.output("salloc", "--no-shell", "-N10000", "--ntasks-per-node=15", "--mem=1000", "-t", "1-0")
	began := time.Now()
	large.check(fill(filepath.Join(dir, "home")))
	row("submitting them, 1,000 a call", seconds, time.Since(began).Seconds())
	for _, m := range []struct {
		name string
		take func(*system) float64
	}{
		{"`srun -t1 true`, backfilled", repeated(41, "srun", "-t1", "--mem=100", "true")},
		{"one `sbatch`", repeated(101, "sbatch", "-c2", "-o", "/dev/null", "--wrap", "true")},
		{"`squeue -j`", func(s *system) float64 { return repeated(101, "squeue", "-j", s.submit("-H", "--wrap", "true"))(s) }},
	} {
		fmt.Printf("| %s | %s | %s |\n", m.name, seconds.format(m.take(large)), seconds.format(m.take(small)))
	}
	row("`sinfo`", seconds, repeated(5, "sinfo")(large))
	row("`squeue` of them all", seconds, large.time("squeue"))
	row("the controller's peak memory", size, large.memory("VmHWM"))
	large.check(syscall.Kill(large.controller(), syscall.SIGKILL))
	row("from SIGKILL until `sbatch` returns", seconds, large.time("sbatch", "-H", "--wrap", "true"))
	row("`scancel --me`", seconds, large.time("scancel", "--me"))
	return nil
}

// fill submits jobs of some hundreds of shapes, each with its own arguments and one variable of its own.
func fill(state string) error {
	if err := os.Setenv("SLUICE_HOME", state); err != nil {
		return err
	}
	h, err := home.Find()
	if err != nil {
		return err
	}
	service, environment := client.At(h).Sluice(), os.Environ()
	for first := 0; first < scaleJobs; first += jobsPerCall {
		req := &api.SubmitRequest{}
		for i := first; i < first+jobsPerCall; i++ {
			req.Jobs = append(req.Jobs, &api.JobSpec{
				Name: fmt.Sprint("sweep-", i%5000), Script: []byte("#!/bin/sh\ntrue\n"),
				Environment: slices.Concat(environment, []string{fmt.Sprint("SAMPLE=", i)}),
				Resources: &api.Resources{
					Tasks: uint32(1 + i%7*3), CpusPerTask: 2, MemoryBasis: api.MemoryBasis_MEMORY_PER_CPU, MemoryMib: int64(100 * (1 + i%5)),
				},
				Queueing: &api.Queueing{TimeLimit: int64(3600 * (1 + i%11))},
				Program:  &api.Program{WorkDir: "/", Stdout: "/dev/null", Arguments: []string{fmt.Sprint(i)}},
			})
		}
		if _, err := service.Submit(context.Background(), req); err != nil {
			return err
		}
	}
	return nil
}
