// Package site tests clusters of several hosts. Each host is a set of namespaces
// with its own address, name and state folder, on a switch that leads nowhere else.
package site

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/sluice-hpc/sluice/internal/base/home"
	"github.com/sluice-hpc/sluice/internal/host/agent"
	"github.com/sluice-hpc/sluice/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// Two users that every Linux has.
const alice, bob = "daemon", "bin"

// lab is a network of hosts that share a working directory.
type lab struct {
	*harness.Cluster
	t testing.TB
	// hub is the process whose namespace holds the switch.
	hub   string
	hosts map[string]*host
	// prepare, if it is set, is called for each new host.
	prepare func(*host)
}

type host struct {
	*lab
	name, address, home string
	// holder is a process that does nothing, but keeps the host's namespaces alive.
	holder string
	// command starts the daemon again.
	command string
	daemon  *os.Process
	ended   chan struct{}
}

func newLab(t testing.TB) *lab {
	t.Helper()
	harness.NeedRoot(t)
	harness.NeedPrograms(t, "ip", "nsenter", "setpriv")
	l := &lab{Cluster: harness.New(t), t: t, hosts: map[string]*host{}}
	l.hub = l.namespaces()
	l.switchRun("ip link add hub type bridge && ip link set hub up")
	return l
}

// namespaces makes a set, which lasts until the test ends or its process dies.
func (l *lab) namespaces() (pid string) {
	holder := exec.Command("cat")
	holder.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWUTS | syscall.CLONE_NEWNS}
	input, err := holder.StdinPipe()
	l.must(err)
	l.must(holder.Start())
	l.t.Cleanup(func() {
		input.Close()
		_ = holder.Wait()
	})
	return strconv.Itoa(holder.Process.Pid)
}

func (l *lab) must(err error) {
	l.t.Helper()
	if err != nil {
		l.t.Fatal(err)
	}
}

func (l *lab) switchRun(script string) {
	l.t.Helper()
	l.Run(`nsenter -t "$1" -n sh -c "$2"`, l.hub, script)
}

// boot adds a host to the network, with no daemon yet.
func (l *lab) boot(name string) *host {
	l.t.Helper()
	h := &host{lab: l, name: name, holder: l.namespaces(), address: fmt.Sprintf("10.77.0.%d", len(l.hosts)+1)}
	h.home = filepath.Join(filepath.Dir(l.Dir), name)
	l.hosts[name] = h
	l.switchRun(fmt.Sprintf("ip link add %[1]s type veth peer name eth0 netns %[2]s && ip link set %[1]s master hub up",
		name, h.holder))
	h.run(fmt.Sprintf("echo %s >/proc/sys/kernel/hostname; ip link set lo up; ip address add %s/24 dev eth0; ip link set eth0 up",
		name, h.address))
	l.t.Cleanup(h.shutDown)
	if l.prepare != nil {
		l.prepare(h)
	}
	return h
}

const enter = `exec nsenter -t "$1" -n -u -m env -C "$PWD" SLUICE_HOME="$2" setpriv --reuid="$3" --regid="$3" ` +
	`--init-groups bash -eo pipefail -c "$4"`

func (h *host) tryAs(user, script string) (string, error) {
	return h.Try(enter, h.holder, h.home, user, script)
}

func (h *host) runAs(user, script string) string {
	h.t.Helper()
	out, err := h.tryAs(user, script)
	if err != nil {
		h.t.Fatalf("%s@%s: %s: %v\n%s", user, h.name, script, err, out)
	}
	return out
}

func (h *host) run(script string) string {
	h.t.Helper()
	return h.runAs("root", script)
}

func (h *host) await(want, script string) {
	h.t.Helper()
	h.Await(want, enter, h.holder, h.home, "root", script)
}

func (h *host) expect(want, script string) {
	h.t.Helper()
	if got := h.run(script); got != want {
		h.t.Fatalf("%s: %s: got %q, want %q", h.name, script, got, want)
	}
}

// refuses checks that a script fails, and says why.
func (h *host) refuses(user, script, why string) {
	h.t.Helper()
	if out, err := h.tryAs(user, script); err == nil || !strings.Contains(out+err.Error(), why) {
		h.t.Fatalf("%s@%s: %s: want a refusal with %q, got %q, %v", user, h.name, script, why, out, err)
	}
}

func (h *host) log() string { return h.home + ".log" }

// start runs the host's daemon, as its service manager would.
func (h *host) start() {
	h.t.Helper()
	cmd := h.Command(context.Background(), enter, h.holder, h.home, "root", "exec "+h.command+" >>"+h.log()+" 2>&1")
	h.must(cmd.Start())
	ended := make(chan struct{})
	h.daemon, h.ended = cmd.Process, ended
	go func() {
		_ = cmd.Wait()
		close(ended)
	}()
}

func (h *host) stop(signal os.Signal) {
	if h.daemon != nil {
		_ = h.daemon.Signal(signal)
		_ = h.daemon.Signal(syscall.SIGCONT)
		<-h.ended
		h.daemon = nil
	}
}

func (h *host) kill() { h.stop(syscall.SIGKILL) }

// reinstall replaces the host's own copy of the program with a new file, as a package manager would, and restarts the daemon.
func (h *host) reinstall() {
	h.t.Helper()
	program := h.home + ".bin/sluice"
	h.Run(`install -D "$(command -v sluice)" "$1"`, program)
	h.command = program + " " + strings.Fields(h.command)[1]
	h.stop(syscall.SIGTERM)
	h.start()
}

// freeze stalls the daemon, as swapping or a paused virtual machine would.
func (h *host) freeze() (thaw func()) {
	daemon := h.daemon
	if daemon == nil {
		return func() {}
	}
	_ = daemon.Signal(syscall.SIGSTOP)
	return func() { _ = daemon.Signal(syscall.SIGCONT) }
}

type status struct {
	Leader    string
	Processes []struct {
		Role string
		Pid  int
	}
}

func (h *host) status() (s status) {
	out, _ := h.tryAs("root", "sluice status --json") // it fails while there is no leader
	h.must(json.Unmarshal([]byte(out), &s))
	return s
}

func (h *host) killKeeper() {
	if pid := h.folder().KeeperPid(); pid != 0 {
		h.must(home.End(pid, syscall.SIGKILL))
	}
}

func (h *host) folder() home.Home {
	folder, err := home.At(h.home)
	h.must(err)
	return folder
}

func (h *host) shutDown() {
	h.kill()
	h.must((&agent.Keeper{Home: h.folder()}).Stop())
	if h.t.Failed() {
		out, _ := h.tryAs("root", "tail -n 25 "+h.log()+` "$SLUICE_HOME"/*.log`)
		h.t.Log(out)
	}
	h.must(os.RemoveAll(h.folder().RunDir))
}

// cut pulls the host's cable at the switch, so that what it sends is lost in silence.
func (h *host) cut()  { h.switchRun("ip link set " + h.name + " nomaster") }
func (h *host) mend() { h.switchRun("ip link set " + h.name + " master hub") }

// mute loses what the host sends to others, by sending it to a card that does not exist. It still hears them.
func (h *host) mute(others ...*host) (mend func()) {
	var lose, find string
	for _, other := range others {
		lose += "ip neighbour replace " + other.address + " dev eth0 lladdr 02:00:00:00:00:01; "
		find += "ip neighbour flush to " + other.address + " dev eth0 nud all; "
	}
	h.run(lose)
	return func() { h.run(find) }
}

// join starts the host with a new token from an admin host, and waits until it is a full member.
func (h *host) join(admin *host, roles string) *host {
	h.t.Helper()
	token := h.home + ".token"
	admin.run("sluice token --roles " + roles + " >" + token)
	verb := "agent"
	if roles == "controller" {
		verb = roles
	}
	h.command = fmt.Sprintf("sluice %s --join %s --token-file %s", verb, admin.address, token)
	h.start()
	admin.awaitMember(h.name, "up")
	return h
}

func (h *host) awaitMember(name, state string) {
	h.t.Helper()
	h.await(state, `sluice hosts | awk '$1 == "`+name+`" {print $4}'`)
}

// found makes the host the first controller of a cluster whose nodes are n1 to n3.
func (h *host) found(flags string) *host {
	h.t.Helper()
	h.run("sluice init --name lab --nodes 'n[1-3]' --address " + h.address + " " + flags)
	h.command = "sluice controller"
	h.start()
	h.awaitMember(h.name, "leader")
	// The hosts all share one small machine.
	h.run(`sed -i 's/^NodeName=.*/& CPUs=4 RealMemory=1000/' "$SLUICE_HOME/slurm.conf"`)
	h.configure("SlurmdParameters=config_overrides")
	return h
}

func (h *host) configure(line string) {
	h.t.Helper()
	h.run(`echo ` + line + ` >>"$SLUICE_HOME/slurm.conf"; scontrol reconfigure`)
}

// cluster is a lab with controllers c1 and up, a login host, and compute hosts n1 and up.
type cluster struct {
	*lab
	c, n  []*host
	login *host
}

func newCluster(t testing.TB, controllers, computers int) *cluster {
	t.Helper()
	l := newLab(t)
	return l.around(l.boot("c1").found(""), controllers, computers)
}

func (l *lab) around(first *host, controllers, computers int) *cluster {
	l.t.Helper()
	c := &cluster{lab: l, c: []*host{first}}
	for i := 2; i <= controllers; i++ {
		c.c = append(c.c, l.boot("c"+strconv.Itoa(i)).join(first, "controller"))
	}
	c.login = l.boot("login").join(first, "login")
	for i := 1; i <= computers; i++ {
		c.n = append(c.n, l.boot("n"+strconv.Itoa(i)).join(first, "compute"))
	}
	return c
}

func (c *cluster) leader() *host {
	c.t.Helper()
	for {
		c.login.await("up", "sluice status | awk '/^State/ {print $2}'")
		if leader := c.hosts[c.login.status().Leader]; leader != nil {
			return leader
		}
	}
}

// submit queues a script as alice, and returns its id.
func (c *cluster) submit(flags, script string) string {
	c.t.Helper()
	return c.login.runAs(alice, "sbatch --parsable "+flags+" <<'END'\n#!/bin/bash\n"+script+"\nEND")
}

// until is a line of a job that waits for a file.
func until(file string) string { return "until [ -e " + file + " ]; do sleep 0.05; done; " }

func (l *lab) awaitFile(file string) {
	l.t.Helper()
	l.Await("", "test -e "+file)
}

// awaitEnd waits for a job's latest run to have a state and exit code, as in "FAILED|3:0".
func (c *cluster) awaitEnd(id, outcome string) {
	c.t.Helper()
	c.login.await(outcome, "sacct -a -nXP -o state,exitcode -j "+id)
}
