// Bench times Sluice's commands from outside, as whole processes, and with -slurm
// a real Slurm's beside them. Run it from the top of the repository on an idle machine:
//
//	go run ./bench [-slurm] [-only REGEXP]
//	go run ./bench -scale [-only REGEXP]
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
)

func main() {
	withSlurm := flag.Bool("slurm", false, "also time a real Slurm, with accounting and lean; needs root (see bench/reference-slurm)")
	only := flag.String("only", "", "take only the measures that match this regular expression")
	scale := flag.Bool("scale", false, "measure Sluice alone instead: a million jobs, thousands of agents, throughput, churn and idling")
	flag.Parse()
	log.SetFlags(0)
	if err := run(*withSlurm, *only, *scale); err != nil {
		log.Fatal(err)
	}
}

func run(withSlurm bool, only string, scale bool) error {
	pattern, err := regexp.Compile(only)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "bench")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	bin := filepath.Join(dir, "bin")
	if err := errors.Join(os.Chmod(dir, 0o755), build(bin)); err != nil {
		return err
	}
	if scale {
		return measureScale(dir, bin, pattern)
	}
	systems := []*system{sluice(dir, bin, "bench/bench.conf")}
	if withSlurm {
		systems = append(systems, slurm(dir, false), slurm(dir, true))
	}
	var figures []map[string]float64
	for _, s := range systems {
		taken, err := s.measure(pattern)
		if err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
		figures = append(figures, taken)
	}
	report(figures)
	return nil
}

func build(bin string) error {
	binary := filepath.Join(bin, "sluice")
	compile := exec.Command("go", "build", "-ldflags=-s", "-o", binary, "./cmd/sluice")
	compile.Env, compile.Stderr = append(os.Environ(), "CGO_ENABLED=0"), os.Stderr
	if err := compile.Run(); err != nil {
		return err
	}
	return exec.Command(binary, "link", bin).Run()
}

// report prints a Markdown table. The first figures are Sluice's, and Slurm is given its better one.
func report(figures []map[string]float64) {
	fmt.Println("| Measure | Sluice | Slurm | Ratio |\n|---|---:|---:|---:|")
	for _, m := range measures {
		ours, taken := figures[0][m.name]
		if !taken {
			continue
		}
		best := math.Inf(1)
		for _, theirs := range figures[1:] {
			if figure, ok := theirs[m.name]; ok {
				best = min(best, figure)
			}
		}
		if math.IsInf(best, 1) {
			fmt.Printf("| %s | %s | | |\n", m.name, m.unit.format(ours))
		} else {
			fmt.Printf("| %s | %s | %s | %.1fx |\n", m.name, m.unit.format(ours), m.unit.format(best), best/ours)
		}
	}
}
