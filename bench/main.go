// Bench times Sluice's commands from outside, as whole processes, and with -slurm
// a real Slurm's beside them. Run it from the top of the repository on an idle machine:
//
//	go run ./bench [-slurm] [-only REGEXP]
//	go run ./bench -scale [-only REGEXP]
//	go run ./bench -growth [-only REGEXP]
//	go run ./bench -history FILE
package main

import (
	"errors"
	"flag"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"syscall"
)

// daemonUser is the uid and gid of an ordinary user that every Linux has.
const daemonUser = 1

func main() {
	log.SetFlags(0)
	if len(os.Args) > 2 && os.Args[1] == probeMode {
		if err := probe(os.Args[2:]); err != nil {
			log.Fatal(err)
		}
		return
	}
	withSlurm := flag.Bool("slurm", false,
		"also time a real Slurm, with accounting and lean; needs root (see bench/reference-slurm)")
	only := flag.String("only", "", "take only the measures that match this regular expression")
	scale := flag.Bool("scale", false,
		"measure Sluice alone instead: a million jobs, thousands of agents, throughput, churn and idling")
	growth := flag.Bool("growth", false,
		"time every kind of request at two sizes instead, beside another user's commands; needs root")
	year := flag.String("history", "", "measure a history of five million jobs instead, which is kept in this `file`")
	site := flag.Bool("site", false, "time a site of this one host, with its real agent, in place of emulated nodes; needs root")
	flag.Parse()
	if err := run(*withSlurm, *site, *only, *scale, *growth, *year); err != nil {
		log.Fatal(err)
	}
}

func run(withSlurm, site bool, only string, scale, growth bool, year string) error {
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
	if growth {
		return measureGrowth(dir, bin, pattern)
	}
	if year != "" {
		return measureYear(dir, bin, year)
	}
	// Root's jobs need no change of user, so root starts a cluster that all can use, and one of them is timed.
	var user *syscall.Credential
	var options []string
	if os.Geteuid() == 0 {
		user, options = &syscall.Credential{Uid: daemonUser, Gid: daemonUser}, []string{"--multi-user"}
	}
	systems := []*system{sluice(dir, bin, "bench/bench.conf", options...)}
	if site {
		systems[0].becomeSite()
	}
	if withSlurm {
		systems = append(systems, slurm(dir, false), slurm(dir, true))
	}
	return compare(systems, user, pattern)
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
