package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"
)

// becomeSite makes a Sluice that has not started a site on loopback, whose one node is this machine.
func (s *system) becomeSite() {
	var daemon *exec.Cmd
	s.oneNode, s.restd = true, nil
	s.controller = func() int { return daemon.Process.Pid }
	s.up = func() error {
		host, err := os.Hostname()
		host, _, _ = strings.Cut(host, ".")
		config := filepath.Join(s.dir, "slurm.conf")
		text := fmt.Appendf(nil, "ClusterName=bench\nMaxJobCount=2000000\nNodeName=%s CPUs=%d\n"+
			"PartitionName=all Nodes=ALL Default=YES\n", host, runtime.NumCPU())
		s.check(errors.Join(err, os.WriteFile(config, text, 0o644)))
		s.output("sluice", "init", "--config", config, "--address", s.freeAddress(), "--roles", "compute")
		daemon = s.command("sluice", "controller", "--api", "off")
		if s.err != nil {
			return s.err
		} else if err := daemon.Start(); err != nil {
			return err
		}
		for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
			if state, _ := s.command("sinfo", "-h", "-o", "%T").Output(); string(state) == "idle\n" {
				return nil
			}
		}
		return errors.Join(errors.New("its node did not come up"), daemon.Process.Kill())
	}
	down := s.down
	s.down = func() error {
		defer func() { _, _ = daemon.Process.Signal(syscall.SIGTERM), daemon.Wait() }()
		return down()
	}
}
