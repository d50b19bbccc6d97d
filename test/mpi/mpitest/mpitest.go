// Package mpitest finds the installed MPI libraries and builds test programs with them.
package mpitest

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// Library is one installation of MPI.
type Library struct {
	Name           string
	prefix, suffix string // around the name of each tool
	// Env spares the library a slow search for network hardware.
	Env []string
}

// OpenMPI4 is Debian's Open MPI.
func OpenMPI4() Library {
	return Library{Name: "openmpi4", suffix: ".openmpi", Env: []string{"OMPI_MCA_pml=ob1", "OMPI_MCA_btl=self,vader,tcp"}}
}

// OpenMPI5 is conda-forge's Open MPI, in $SLUICE_TEST_OMPI5 or /opt/ompi5.
func OpenMPI5() Library {
	return Library{
		Name:   "openmpi5",
		prefix: cmp.Or(os.Getenv("SLUICE_TEST_OMPI5"), "/opt/ompi5") + "/bin/",
		Env: []string{
			"OMPI_CC=gcc", "OMPI_FC=gfortran", "OMPI_MCA_pml=ob1", "OMPI_MCA_btl=self,sm,tcp", "OMPI_MCA_coll=^ucc",
			"OMPI_MCA_mtl=^ofi",
		},
	}
}

// MPICH is Debian's MPICH.
func MPICH() Library { return Library{Name: "mpich", suffix: ".mpich"} }

// Each runs a subtest for each library.
func Each(t *testing.T, test func(*testing.T, Library)) {
	for _, lib := range []Library{OpenMPI4(), OpenMPI5(), MPICH()} {
		t.Run(lib.Name, func(t *testing.T) { test(t, lib) })
	}
}

// Tool returns the path of one of the library's programs, or skips the test.
func (l Library) Tool(t testing.TB, name string) string {
	t.Helper()
	return Need(t, l.prefix+name+l.suffix)
}

// Need returns the path of a program, or skips the test.
func Need(t testing.TB, program string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	if err != nil {
		t.Skipf("needs %s", program)
	}
	return path
}

// Build compiles a C file with the library's mpicc and returns the program's path.
func (l Library) Build(t testing.TB, source string, flags ...string) string {
	t.Helper()
	return l.BuildWith(t, l.Tool(t, "mpicc"), source, flags...)
}

// BuildWith is Build with another compiler.
func (l Library) BuildWith(t testing.TB, compiler, source string, flags ...string) string {
	t.Helper()
	Need(t, "gcc")
	program := filepath.Join(t.TempDir(), strings.TrimSuffix(filepath.Base(source), filepath.Ext(source)))
	cmd := exec.Command(compiler, append([]string{"-o", program, source}, flags...)...)
	cmd.Env = append(os.Environ(), l.Env...)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, out)
	}
	return program
}
