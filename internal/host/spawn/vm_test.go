package spawn

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/test/harness"
)

// guestTests are those that involve cgroups.
const guestTests = "StepsCPUs|Strays|Freeze|Memory|Usage|FromZero|Sweep|Fences|Processes|Pruned"

func TestMain(m *testing.M) {
	if os.Getpid() == 1 && os.Args[0] == "/init" {
		fmt.Println("guest result:", bootGuest())
		_ = unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART)
	}
	os.Exit(m.Run())
}

// TestCgroupV2 boots a kernel under QEMU with this package's tests as its init,
// so that v2 is tested on a host of either version. The kernel is
// $SLUICE_TEST_KERNEL or one in /boot.
func TestCgroupV2(t *testing.T) {
	installed, _ := filepath.Glob("/boot/vmlinuz-*")
	kernel := cmp.Or(append([]string{os.Getenv("SLUICE_TEST_KERNEL")}, installed...)...)
	qemu, err := exec.LookPath("qemu-system-x86_64")
	if err != nil || runtime.GOARCH != "amd64" || unix.Access(kernel, unix.R_OK) != nil {
		t.Skip("needs qemu-system-x86_64 and a kernel")
	}
	image := filepath.Join(t.TempDir(), "initrd")
	check(t, os.WriteFile(image, guestImage(t), 0o644))
	ctx, cancel := context.WithTimeout(t.Context(), 8*time.Minute)
	defer cancel()
	out, err := exec.CommandContext(ctx, qemu,
		"-accel", "tcg", "-smp", "2", "-m", "512", "-nic", "none",
		"-no-reboot", "-nographic", "-kernel", kernel, "-initrd", image,
		"-append", "console=ttyS0 loglevel=1 panic=-1 mitigations=off cryptomgr.notests").CombinedOutput()
	_, report, _ := strings.Cut(string(out), "guest:")
	if err != nil || !strings.Contains(report, "guest result: <nil>") || strings.Contains(report, "SKIP") {
		t.Fatalf("%v\n%q", err, out)
	}
	t.Log(report)
}

// guestImage packs this binary, the programs that its tests run, and their libraries, as a cpio archive.
func guestImage(t *testing.T) []byte {
	self, err := os.Executable()
	check(t, err)
	files := map[string]string{"/init": self}
	for _, name := range strings.Fields("sh dd head grep env setsid sleep id taskset nproc") {
		files["/bin/"+name], err = exec.LookPath(name)
		check(t, err)
	}
	var programs []string
	for _, source := range files {
		programs = append(programs, source)
	}
	listing, _ := exec.Command("ldd", programs...).Output() // it fails on a static program, and lists the rest
	for _, match := range regexp.MustCompile(`(/\S+) \(0x`).FindAllStringSubmatch(string(listing), -1) {
		files[match[1]] = match[1]
	}
	var archive bytes.Buffer
	add := func(name string, mode int, content []byte) {
		fmt.Fprintf(&archive, "070701%08x%08x%016x%08x%08x%08x%032x%08x%08x%s\x00",
			archive.Len(), mode, 0, 1, 0, len(content), 0, len(name)+1, 0, name)
		archive.Write(make([]byte, -archive.Len()&3))
		archive.Write(content)
		archive.Write(make([]byte, -archive.Len()&3))
	}
	for name, source := range files {
		for i := 1; i < len(name); i++ {
			if name[i] == '/' {
				add(name[:i], unix.S_IFDIR|0o755, nil)
			}
		}
		content, err := os.ReadFile(source)
		check(t, err)
		add(name, unix.S_IFREG|0o755, content)
	}
	add("TRAILER!!!", 0, nil)
	return archive.Bytes()
}

// bootGuest runs the tests as root, in the cgroup of a service, which they must leave undivided. It then runs some as an
// ordinary user in a cgroup that is delegated the way systemd does it, and with no system call newer than Linux 4.18.
func bootGuest() error {
	fmt.Println("guest:")
	const top, unit = "/sys/fs/cgroup", "/sys/fs/cgroup/sluice.scope"
	for _, m := range [][2]string{{"proc", "/proc"}, {"devtmpfs", "/dev"}, {"tmpfs", "/tmp"}, {"cgroup2", top}} {
		if err := errors.Join(os.MkdirAll(m[1], 0o755), unix.Mount(m[0], m[1], m[0], 0, "")); err != nil {
			return err
		}
	}
	run := func(tests string, attr *syscall.SysProcAttr) error {
		cmd := exec.Command("/init", "-test.v", "-test.run", tests+"/cgroups")
		cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = os.Stdout, os.Stdout, attr
		return cmd.Run()
	}
	const service = top + "/sluice.service"
	if err := errors.Join(os.Mkdir(service, 0o755), unix.Setxattr(service, "trusted.delegate", []byte("1"), 0),
		os.WriteFile(top+"/cgroup.subtree_control", []byte("+memory +pids"), 0)); err != nil {
		return err
	}
	serviceFD, err := unix.Open(service, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	if err := run("("+guestTests+")", &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: serviceFD}); err != nil {
		return err
	}
	if enabled, err := os.ReadFile(service + "/cgroup.subtree_control"); err != nil || len(bytes.TrimSpace(enabled)) > 0 {
		return errors.Join(err, fmt.Errorf("systemd could not start the service again: it has the controllers %q", enabled))
	}
	if err := os.Mkdir(unit, 0o755); err != nil {
		return err
	}
	for _, file := range []string{"", "/cgroup.procs", "/cgroup.subtree_control"} {
		if err := os.Chown(unit+file, int(nobody.UID), int(nobody.GID)); err != nil {
			return err
		}
	}
	fd, err := unix.Open(unit, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	err = run("(Strays|MemoryLimit|Sweep)", &syscall.SysProcAttr{
		UseCgroupFD: true, CgroupFD: fd, Credential: &syscall.Credential{Uid: nobody.UID, Gid: nobody.GID},
	})
	if err = cmp.Or(err, harness.RefuseNewCalls()); err != nil {
		return err
	}
	return run("(Strays|MemoryLimit|Fences)", nil)
}
