package container

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/internal/host/proc"
)

// With one of these as its first argument, this binary is one of the processes that doc.go describes.
const (
	setupRole  = "container-setup"
	holderRole = "container-holder"
	taskRole   = "container-task"
)

// noOverlayCode is the setup process's exit code if it cannot mount the overlay.
const noOverlayCode = 3

func init() {
	// As for the step helper, doing this in init spares these processes the packages that come later.
	var err error
	switch args := os.Args; {
	case len(args) == 8 && args[1] == setupRole:
		err = setUp(args[2], args[3], args[4], args[5], int(proc.Number(args[6])), int(proc.Number(args[7])))
	case len(args) == 2 && args[1] == holderRole:
		signal.Ignore() // a signal for all the step's processes is meant for its tasks
		_, err = io.Copy(io.Discard, os.Stdin)
	case len(args) > 5 && args[1] == taskRole:
		err = becomeTask(args[2] == "true", args[3], args[4], args[5:])
	default:
		return
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// setUp runs as the root of a new user namespace. It prints the holder's pid.
func setUp(bundle, lower, runtimePath, workDir string, uid, gid int) error {
	syscall.CloseOnExec(3)
	syscall.Umask(0o022)
	if err := os.Chdir(bundle); err != nil {
		return err
	}
	if lower != "" {
		if err := mountOverlay(lower); err != nil {
			fmt.Fprintln(os.Stderr, "cannot mount an overlay:", err)
			os.Exit(noOverlayCode)
		}
	}
	// The step has a cgroup. A runtime makes another if it can, which takes longer to remove than all the rest of this.
	_ = unix.MountSetattr(unix.AT_FDCWD, "/sys/fs/cgroup", unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
	id := "sluice-" + strconv.Itoa(os.Getpid())
	if err := callRuntime(runtimePath, "create", "--no-new-keyring", "--pid-file", "pid", id); err != nil {
		return err
	}
	pid := int(proc.Number(proc.ReadText("pid")))
	if pid <= 0 {
		return fmt.Errorf("%s wrote no pid", runtimePath)
	}
	dir := "/proc/" + strconv.Itoa(pid)
	mounts, err := os.Open(dir + "/ns/mnt")
	if proc.ReadText(dir+"/cgroup") == proc.ReadText("/proc/self/cgroup") {
		err = cmp.Or(err, syscall.Kill(pid, syscall.SIGKILL))
	} else { // it made one all the same, as before Linux 5.12
		err = cmp.Or(err, callRuntime(runtimePath, "delete", "--force", id))
	}
	if err != nil {
		return err
	}
	holder, err := startHolder(mounts, workDir, uid, gid)
	if err == nil {
		fmt.Println(holder)
	}
	return err
}

// upperFolder, in the bundle, takes what is written to the overlay.
const upperFolder = "upper"

// makeUpper makes that folder, with the parents of the given paths in it. If the image is another user's, the overlay could not
// copy those up, and so the runtime could make no mount point in them.
func makeUpper(bundle, lower string, paths []string) error {
	upper := filepath.Join(bundle, upperFolder)
	if err := cmp.Or(os.Mkdir(upper, 0o700), os.Chmod(upper, 0o755)); err != nil {
		return err
	}
	for _, path := range paths {
		parent, _ := inRoot(lower, filepath.Dir(path)) // the runtime says what is wrong with a path
		dir := ""
		for name := range strings.SplitSeq(strings.TrimPrefix(parent, lower+"/"), "/") {
			dir += "/" + name
			if info, err := os.Lstat(lower + dir); err == nil && info.IsDir() && os.Mkdir(upper+dir, 0o700) == nil {
				_ = os.Chmod(upper+dir, folderMode(info.Mode()))
			}
		}
	}
	return nil
}

// mountOverlay uses relative paths, as a comma or a colon in one would be taken for the end of it.
func mountOverlay(lower string) error {
	err := cmp.Or(os.Symlink(lower, "lower"), os.Mkdir("work", 0o700), os.Mkdir(rootFolder, 0o755))
	// Without volatile, the end of each step would wait for the whole disk to be synced.
	const options = "lowerdir=lower,upperdir=" + upperFolder + ",workdir=work,userxattr,volatile"
	return cmp.Or(err, unix.Mount("overlay", rootFolder, "overlay", 0, options))
}

func callRuntime(path string, args ...string) error {
	// The container's process inherits the runtime's output, so a pipe would never end.
	log, err := os.Create("log")
	if err != nil {
		return err
	}
	defer log.Close()
	options := []string{"--root", "state"}
	if filepath.Base(path) == "crun" {
		options = append(options, "--cgroup-manager=disabled")
	}
	cmd := exec.Command(path, append(options, args...)...)
	// The job's variables, such as NOTIFY_SOCKET or LD_PRELOAD, are not for the runtime.
	cmd.Env, cmd.Stdout, cmd.Stderr = []string{"PATH=" + systemPath}, log, log
	if err := cmd.Run(); err != nil {
		said, _ := os.ReadFile(log.Name())
		lines := strings.Split(string(bytes.TrimSpace(said)), "\n")
		return fmt.Errorf("%s: %s", filepath.Base(path), cmp.Or(lines[len(lines)-1], err.Error()))
	}
	return nil
}

// startHolder forks from within the container's mount namespace. The holder has a copy of that, which belongs to its own user
// namespace, so a task can enter both at once.
func startHolder(mounts *os.File, workDir string, uid, gid int) (pid int, err error) {
	// Only this thread enters, and it is never given back.
	runtime.LockOSThread()
	if err := cmp.Or(unix.Unshare(unix.CLONE_FS), unix.Setns(int(mounts.Fd()), unix.CLONE_NEWNS)); err != nil {
		return 0, fmt.Errorf("entering the container: %w", err)
	}
	pid, err = syscall.ForkExec("/proc/self/exe", []string{"sluice", holderRole}, &syscall.ProcAttr{
		Dir: workDir, Env: []string{"GOMAXPROCS=1"}, Files: []uintptr{0, 0, 0},
		Sys: &syscall.SysProcAttr{
			Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNS,
			UidMappings: []syscall.SysProcIDMap{{ContainerID: uid, Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{ContainerID: gid, Size: 1}},
		},
	})
	if err != nil {
		return 0, fmt.Errorf("starting a process in %s: %w", workDir, err)
	}
	return pid, nil
}
