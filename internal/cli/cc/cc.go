// Package cc is `sluice cc`: the user's MPI compiler with our headers on its path.
package cc

import (
	"context"
	"os"
	"os/exec"
	"slices"
	"syscall"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/tools/mpicc"
)

// Command is `sluice cc`.
var Command = &cli.Command{
	Name:     "cc",
	Summary:  "Compile an MPI program that uses afapi.h or amfch.h.",
	Operands: "FILE...",
	Details:  "All arguments go to mpicc, or to the compiler that MPICC names.",
	Run:      run,
}

func run(_ context.Context, c *cli.Call) error {
	if slices.Equal(c.Args, []string{"--help"}) {
		c.Help()
		return nil
	}
	compiler, err := exec.LookPath(mpicc.Compiler())
	if err != nil {
		return fault.From(err).Hintf("install an MPI library or load its module, or set MPICC")
	}
	headers, err := mpicc.Sources()
	if err != nil {
		return err
	}
	return syscall.Exec(compiler, slices.Concat([]string{compiler}, c.Args, []string{"-I" + headers}), os.Environ())
}
