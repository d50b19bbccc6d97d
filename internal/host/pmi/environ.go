package pmi

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// EmulatedVariable is set for every task on an emulated node.
const EmulatedVariable = "SLUICE_EMULATED"

// Emulated nodes share one host and talk over loopback, which these libraries would skip.
var emulatedSettings = []string{
	"OMPI_MCA_btl_tcp_if_include=lo",
	"OMPI_MCA_oob_tcp_if_include=lo",
	"OMPI_MCA_osc=^ucx", // replaces Debian's list, which leaves no way to do RMA over TCP
	"UCX_NET_DEVICES=lo",
	"FI_TCP_IFACE=lo",
	"HYDRA_IFACE=lo", // MPICH's mpirun would otherwise look up the node's name
	EmulatedVariable + "=1",
}

// An ordinary user's emulated node gives each task a user namespace, for its host
// name. Such tasks cannot read each other's memory or descriptors.
var namespacedSettings = []string{
	"OMPI_MCA_btl_vader_single_copy_mechanism=none",
	"OMPI_MCA_smsc=^cma",
	"UCX_TLS=^cma,posix,tcp", // TCP would stand in for those, and MPICH 4.0 can hang on it in MPI_Finalize
	"MPIR_CVAR_CH4_CMA_ENABLE=0",
	"FI_SHM_DISABLE_CMA=1",
}

// A rank that spins while it waits starves the rank that it waits for.
var oversubscribedSettings = []string{
	"OMPI_MCA_mpi_yield_when_idle=1",
	"MPIR_CVAR_CH4_PROGRESS_THROTTLE=1",
	"MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT=16",
}

// Open MPI's names for shared segments can clash between steps and emulated nodes.
var segmentFolders = []string{
	"OMPI_MCA_btl_vader_backing_directory",
	"OMPI_MCA_btl_sm_backing_directory",
	"OMPI_MCA_osc_sm_backing_directory",
	"OMPI_MCA_osc_rdma_backing_directory",
}

// stepVariables begin the entries of an environment that tie a process to one step's server.
var stepVariables = []string{
	"PMI_FD=", "PMI_PORT=", "PMI_ID=", "PMI_RANK=", "PMI_SIZE=", "PMI_JOBID=",
	"PMIX_NAMESPACE=", "PMIX_RANK=", "PMIX_HOSTNAME=", "PMIX_VERSION=",
	"PMIX_SERVER_", "PMIX_GDS_MODULE=", "PMIX_SECURITY_MODE=", "PMIX_BFROP_BUFFER_TYPE=",
}

func isStepVariable(entry string) bool {
	if strings.HasPrefix(entry, "OMPI_MCA_") {
		return strings.Contains(entry, "/"+scratchName)
	}
	begins := func(start string) bool { return strings.HasPrefix(entry, start) }
	return begins("PMI") && slices.ContainsFunc(stepVariables, begins)
}

// Environ returns the environment for a process that is offered no PMI: a batch
// script, an interactive shell, or a task under --mpi=none. It is cut loose from any
// step that env came from, and has the settings that mpirun's ranks need on emulated
// nodes, and where ranks outnumber the real CPUs. The user's own settings stay.
func Environ(env []string, emulated, oversubscribed bool) []string {
	const spareForOurs = 32
	env = slices.DeleteFunc(append(make([]string, 0, len(env)+spareForOurs), env...), isStepVariable)
	if emulated {
		env = withDefaults(env, emulatedSettings...)
	}
	if emulated && os.Geteuid() != 0 {
		env = withDefaults(env, namespacedSettings...)
	}
	if oversubscribed {
		env = withDefaults(env, oversubscribedSettings...)
	}
	return env
}

func withDefaults(env []string, defaults ...string) []string {
	for _, entry := range defaults {
		name := entry[:strings.IndexByte(entry, '=')+1]
		// Open MPI refuses a list of interfaces to include beside one to exclude.
		opposite := strings.Replace(name, "_if_include=", "_if_exclude=", 1)
		overrides := func(e string) bool { return strings.HasPrefix(e, name) || strings.HasPrefix(e, opposite) }
		if !slices.ContainsFunc(env, overrides) {
			env = append(env, entry)
		}
	}
	return env
}

// Task is what one task must be started with.
type Task struct {
	Env []string
	// File is nil unless Config.Descriptor is set. The caller passes it to the task, then closes it.
	File *os.File
}

// Task adds a rank's variables to env. The task will get Task.File, if any, as descriptor fd.
func (st *Step) Task(number int, env []string, fd int) (Task, error) {
	r := st.ranks[number]
	if r == nil {
		return Task{}, fmt.Errorf("rank %d is not on node %s", number, st.Nodes[st.Node])
	}
	env = Environ(env, st.Emulated, st.Oversubscribed)
	env = withDefaults(env, "MPIR_CVAR_PMI_VERSION=1") // MPICH 5 aborts if left to choose between two offers
	for _, name := range segmentFolders {
		env = withDefaults(env, name+"="+st.scratch)
	}
	env = append(env,
		"PMIX_NAMESPACE="+string(st.name),
		"PMIX_RANK="+strconv.Itoa(number),
		"PMIX_HOSTNAME="+st.Nodes[st.Node],
		"PMIX_SERVER_URI3=sluice.0;tcp4://"+st.address,
		"PMIX_VERSION=3.2.0", // the server's: under an older one, PMIx_Resolve_peers ignores the node that it is asked about
		"PMIX_SERVER_TMPDIR="+st.scratch,
		"PMIX_GDS_MODULE=hash",
		"PMIX_SECURITY_MODE=native",
		"PMIX_BFROP_BUFFER_TYPE=PMIX_BFROP_BUFFER_NON_DESC",
		"PMI_RANK="+strconv.Itoa(number),
		"PMI_SIZE="+strconv.Itoa(len(st.NodeOfRank)),
		"PMI_JOBID="+string(st.name),
	)
	if !st.Descriptor {
		return Task{Env: append(env, "PMI_PORT="+st.address, "PMI_ID="+strconv.Itoa(r.id))}, nil
	}
	file, err := r.offerDescriptor()
	if err != nil {
		return Task{}, fmt.Errorf("making the PMI descriptor: %w", err)
	}
	return Task{Env: append(env, "PMI_FD="+strconv.Itoa(fd)), File: file}, nil
}

func (r *rank) offerDescriptor() (*os.File, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "pmi"), os.NewFile(uintptr(pair[1]), "pmi")
	defer ours.Close()
	conn, err := net.FileConn(ours)
	if err != nil {
		theirs.Close()
		return nil, err
	}
	go func() {
		defer conn.Close()
		r.serve(conn, bufio.NewReaderSize(conn, maxLine), (*client).conversePMI)
	}()
	return theirs, nil
}
