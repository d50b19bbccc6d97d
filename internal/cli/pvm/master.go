package pvm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/cli/allocation"
	"github.com/sluice-hpc/sluice/internal/host/pmi"
)

// host is a node, and the name or address at which its daemon listens.
type host struct{ node, address string }

func jobHosts() ([]host, error) {
	nodes, err := allocation.Nodes()
	hosts := make([]host, len(nodes))
	// Emulated nodes share one host, so each gets its own loopback address. They begin at 127.0.0.2, because a PVM master
	// on 127.0.0.1 refuses to add hosts.
	loopback := netip.AddrFrom4([4]byte{127, 0, 0, 1})
	for i, node := range nodes {
		hosts[i] = host{node, node}
		loopback = loopback.Next()
		if len(nodes) == 1 || os.Getenv(pmi.EmulatedVariable) != "" {
			hosts[i].address = loopback.String()
		}
	}
	return hosts, err
}

// virtualMachine is PVM's set of daemons, as seen from the first node.
type virtualMachine struct {
	folder string
	hosts  []host
	env    []string
}

func master(ctx context.Context, c *cli.Call) error {
	// A signal to the step reaches the program too. This process survives it, to halt the daemons afterwards.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	hosts, err := jobHosts()
	if err != nil {
		return err
	}
	folder, err := os.MkdirTemp("/tmp", "sluice-pvm") // not TMPDIR: PVM's socket needs a short path
	if err != nil {
		return err
	}
	defer os.RemoveAll(folder)
	m := &virtualMachine{folder: folder, hosts: hosts}
	if err := m.prepare(filepath.Dir(c.Args[0])); err != nil {
		return err
	}
	defer m.halt(ctx, c)
	if err := m.start(ctx); err != nil {
		return err
	}
	program := exec.Command(c.Args[0], c.Args[1:]...)
	program.Env = m.env
	program.Stdin = os.Stdin
	program.Stdout = os.Stdout
	program.Stderr = os.Stderr
	var failed *exec.ExitError
	if err := program.Run(); !errors.As(err, &failed) {
		return err
	}
	if status := failed.Sys().(syscall.WaitStatus); status.Signaled() {
		return cli.Exit(128 + int(status.Signal()))
	}
	return cli.Exit(failed.ExitCode())
}

// prepare writes the host file and the PVM_RSH script, and sets up the daemons' environment.
func (m *virtualMachine) prepare(programDir string) error {
	daemon, err := exec.LookPath("pvmd")
	if err != nil {
		return err
	}
	rsh := filepath.Join(m.folder, "rsh")
	m.env = append(os.Environ(),
		"PVM_ROOT="+cmp.Or(os.Getenv("PVM_ROOT"), "/usr/lib/pvm3"), "PVM_TMP="+m.folder, "PVM_RSH="+rsh, "PVM_DPATH="+daemon,
		"PVM_ALLOW_ROOT=1", "SLUICE_PVM_SELF="+allocation.Self(),
		// The host file cannot quote a path with a space, but the daemon expands variables in it.
		"SLUICE_PVM_PROGRAMS="+programDir)
	workDir, err := os.Getwd()
	if err != nil {
		return err
	}
	m.env = append(m.env, "SLUICE_PVM_WORK="+workDir)
	hostfile := "* ep=$SLUICE_PVM_PROGRAMS:$PATH:$PVM_ROOT/lib wd=$SLUICE_PVM_WORK\n"
	for i, h := range m.hosts {
		if i == 0 {
			h.node = h.address // the master finds its own line by the name that it was given
		}
		hostfile += fmt.Sprintf("%s ip=%s\n", h.node, h.address)
	}
	return errors.Join(
		os.WriteFile(filepath.Join(m.folder, "hosts"), []byte(hostfile), 0o600),
		os.WriteFile(rsh, []byte("#!/bin/sh\nexec \"$SLUICE_PVM_SELF\" "+Shell.Name+" \"$@\"\n"), 0o700))
}

// console runs PVM's console with some commands, and returns what it printed. The output goes through a file,
// because the daemon inherits it and would keep a pipe open for ever.
func (m *virtualMachine) console(ctx context.Context, commands string, args ...string) string {
	out, err := os.Create(filepath.Join(m.folder, "console"))
	if err != nil {
		return err.Error()
	}
	defer out.Close()
	cmd := exec.CommandContext(ctx, "pvm", args...)
	cmd.Env = m.env
	cmd.Stdin = strings.NewReader(commands)
	cmd.Stdout = out
	cmd.Stderr = out
	if err := cmd.Run(); err != nil {
		fmt.Fprintln(out, err)
	}
	text, _ := os.ReadFile(out.Name())
	return string(text)
}

func (m *virtualMachine) start(ctx context.Context) error {
	said := m.console(ctx, "conf\nquit\n", "-n"+m.hosts[0].address, filepath.Join(m.folder, "hosts"))
	if !regexp.MustCompile(fmt.Sprintf(`\b%d hosts?, `, len(m.hosts))).MatchString(said) {
		return &fault.Error{
			Kind: "PVM did not start on every node", Preface: strings.Split(strings.TrimSpace(said+m.log()), "\n"),
		}
	}
	return nil
}

func (m *virtualMachine) log() string {
	paths, _ := filepath.Glob(filepath.Join(m.folder, "pvml.*"))
	if len(paths) == 0 {
		return ""
	}
	text, _ := os.ReadFile(paths[0])
	return string(text)
}

// halt stops the daemons, and prints what spawned tasks wrote, which PVM puts in the master's log.
func (m *virtualMachine) halt(ctx context.Context, c *cli.Call) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	// with no daemon, the console would start one
	if sockets, _ := filepath.Glob(filepath.Join(m.folder, "pvmd.*")); len(sockets) > 0 {
		m.console(ctx, "halt\n")
	}
	// Each Shell keeps a shared lock on the folder while its daemon runs, so an exclusive lock waits for them all.
	go func() {
		defer cancel()
		if folder, err := lockFolder(m.folder, syscall.LOCK_EX); err == nil {
			folder.Close()
		}
	}()
	<-ctx.Done()
	// A task's line in the log reads "[DAEMON] DATE TIME [TASK] TEXT".
	taskOutput := regexp.MustCompile(`(?m)^\[t8[0-9a-f]+\] [0-9/]+ [0-9:]+ (\[t[0-9a-f]+\] (.*))$`)
	for _, line := range taskOutput.FindAllStringSubmatch(m.log(), -1) {
		if line[2] != "BEGIN" && line[2] != "EOF" && line[2] != "END" {
			fmt.Fprintln(c.Out, line[1])
		}
	}
}
