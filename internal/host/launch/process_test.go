package launch

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/jobenv"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// testChildren is shared, as a process can have only one reaper.
var testChildren = sync.OnceValues(func() (*children, error) { return adoptChildren(1000) })

func start(t *testing.T, cmd command) (*process, error) {
	c, err := testChildren()
	check(t, err)
	return c.start(cmd)
}

func shell(script string) command {
	return command{argv: []string{"sh", "-c", script}, env: jobenv.Env{"PATH=/usr/bin:/bin"}, dir: "/"}
}

func output(t *testing.T, cmd command) (string, *process) {
	r, w, err := os.Pipe()
	check(t, err)
	defer r.Close()
	cmd.files = append([]*os.File{nil, w, w}, cmd.files...)
	p, err := start(t, cmd)
	w.Close()
	check(t, err)
	text, err := io.ReadAll(r)
	check(t, err)
	return strings.TrimSpace(string(text)), p
}

func TestProcessGetsItsSettings(t *testing.T) {
	var allowed unix.CPUSet
	check(t, unix.SchedGetaffinity(0, &allowed))
	cpu := 0
	for !allowed.IsSet(cpu) {
		cpu++
	}
	extra, err := os.Open("/proc/version")
	check(t, err)
	defer extra.Close()
	cmd := shell(`echo $$ $SLURM_TASK_PID $(pwd) $(ulimit -n) $RAW $(head -c5 <&3) ` +
		`$(grep -E 'Cpus_allowed_list|SigBlk|SigIgn' /proc/self/status); exit 3`)
	cmd.env = append(cmd.env, "SLURM_TASK_PID=stale", "RAW=\xff")
	cmd.dir, cmd.cpus, cmd.files = "/proc", []uint32{uint32(cpu)}, []*os.File{extra}
	cmd.limits = []*api.ResourceLimit{{Resource: unix.RLIMIT_NOFILE, Soft: 77}}
	got, p := output(t, cmd)
	want := fmt.Sprintf("%d %d /proc 77 \xff Linux SigBlk: %016d SigIgn: %016d Cpus_allowed_list: %d", p.pid, p.pid, 0, 0, cpu)
	if got != want || p.wait().Status.ExitStatus() != 3 {
		t.Errorf("got %q and %v, want %q and exit 3", got, p.wait(), want)
	}
}

func TestLimitAboveHardIsLowered(t *testing.T) {
	cmd := shell("test $(ulimit -Sn) = $(ulimit -Hn)")
	cmd.limits = []*api.ResourceLimit{{Resource: unix.RLIMIT_NOFILE, Soft: unix.RLIM_INFINITY}}
	if _, p := output(t, cmd); p.wait().Status != 0 {
		t.Errorf("exit %v", p.wait())
	}
}

func TestStartErrors(t *testing.T) {
	dir := t.TempDir()
	check(t, os.WriteFile(dir+"/plain", nil, 0o644))
	check(t, os.WriteFile(dir+"/junk", []byte{1, 2, 3}, 0o755))
	for _, c := range []struct {
		program, dir string
		want         startError
	}{
		{"absent", dir, startError{stageExec, syscall.ENOENT}},
		{"./absent", dir, startError{stageExec, syscall.ENOENT}},
		{"plain", dir, startError{stageExec, syscall.EACCES}},
		{"./junk", dir, startError{stageExec, syscall.ENOEXEC}},
		{"tr\x00ue", dir, startError{stageExec, syscall.EINVAL}},
		{"true", "/absent", startError{stageChdir, syscall.ENOENT}},
		{"absent", "/absent", startError{stageChdir, syscall.ENOENT}},
	} {
		_, err := start(t, command{argv: []string{c.program}, dir: c.dir})
		if got, ok := errors.AsType[*startError](err); !ok || *got != c.want {
			t.Errorf("%q in %s: got %v, want %v", c.program, c.dir, err, &c.want)
		}
	}
}

func TestManyStartsAtOnceEachGetTheirOwnExit(t *testing.T) {
	var all sync.WaitGroup
	for code := range 100 {
		all.Go(func() {
			p, err := start(t, shell(fmt.Sprint("(true &); exit ", code)))
			if err != nil || p.wait().Status.ExitStatus() != code {
				t.Errorf("process %d: %v", code, err)
			}
		})
	}
	all.Wait()
}

func TestTerminal(t *testing.T) {
	master, slave, err := pty.Open()
	check(t, err)
	defer master.Close()
	defer slave.Close()
	cmd := shell("echo ready >/dev/tty; exec sleep 100")
	cmd.files, cmd.terminal = []*os.File{slave, slave, slave}, true
	p, err := start(t, cmd)
	check(t, err)
	_, err = bufio.NewReader(master).ReadString('\n')
	check(t, err)
	_, err = master.WriteString("\x03")
	check(t, err)
	if got := p.wait().Status.Signal(); got != syscall.SIGINT {
		t.Errorf("Ctrl-C gave %v", got)
	}
}
