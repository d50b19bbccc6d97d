// Package pvm is `sluice pvm`, which runs a program on a PVM virtual machine made of a job's nodes.
//
// The command starts Master as a step on the first node. Master has PVM's console
// start a daemon there, and the daemon calls Shell, in place of rsh, for each other node.
package pvm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/cli/allocation"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
)

// Command is `sluice pvm`.
var Command = &cli.Command{
	Name:     "pvm",
	Summary:  "Run a PVM program across the nodes of a job.",
	Operands: "PROGRAM [ARGUMENT...]",
	Details: "It starts pvmd on each node, runs PROGRAM on the first, and halts them all.\n" +
		"pvm_spawn finds programs beside PROGRAM and on PATH.",
	Run: run,
}

// Master runs the virtual machine and the program.
var Master = &cli.Command{Name: "pvm-master", Run: master}

// Shell is the daemon's PVM_RSH. Its arguments are a host and a command.
var Shell = &cli.Command{Name: "pvm-rsh", Run: shell}

func run(_ context.Context, c *cli.Call) error {
	_, argv, err := c.Scan(nil, c.Args, getopt.First)
	if err != nil {
		return err
	}
	if len(argv) == 0 {
		return errors.New("name a program to run")
	}
	if !allocation.Inside() {
		return fault.Hintf("this must run inside a job", "for example: salloc --nodes=2 sluice pvm %s", argv[0])
	}
	if _, err := exec.LookPath("pvmd"); err != nil {
		return fault.From(err).Hintf("install PVM; Debian's package is pvm")
	}
	// Like srun, look in the working directory last.
	program, err := exec.LookPath(argv[0])
	if err != nil {
		program, err = exec.LookPath("./" + argv[0])
	}
	if err == nil {
		argv[0], err = filepath.Abs(program)
	}
	if err != nil {
		return err
	}
	nodes, err := allocation.Nodes()
	if err != nil {
		return err
	}
	step := allocation.OnNode(nodes[0], "pvm", append([]string{allocation.Self(), Master.Name}, argv...)...)
	return syscall.Exec(step.Path, step.Args, step.Env)
}

// onOtherNode runs a daemon in the foreground, with a folder of its own.
const onOtherNode = `PVM_TMP=$(mktemp -d) || exit; trap 'rm -rf "$PVM_TMP"' EXIT; trap exit TERM; eval "$* -f"`

func shell(_ context.Context, c *cli.Call) error {
	hosts, err := jobHosts()
	if err != nil {
		return err
	}
	if len(c.Args) < 2 {
		return errors.New("expected a host and a command")
	}
	// The lock lasts as long as the step, and Master waits for it.
	folder, err := lockFolder(os.Getenv("PVM_TMP"), syscall.LOCK_SH)
	if err != nil {
		return err
	}
	defer folder.Close()
	for _, h := range hosts {
		if h.address == c.Args[0] {
			step := allocation.OnNode(h.node, "pvmd", append([]string{"sh", "-c", onOtherNode, "sh"}, c.Args[1:]...)...)
			step.Stdin, step.Stdout = os.Stdin, os.Stdout
			return step.Run()
		}
	}
	return fmt.Errorf("%s is not a node of this job", c.Args[0])
}

func lockFolder(path string, how int) (*os.File, error) {
	folder, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(folder.Fd()), how); err != nil {
		folder.Close()
		return nil, err
	}
	return folder, nil
}
