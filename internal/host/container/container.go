package container

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/printable"
	"github.com/sluice-hpc/sluice/internal/model/imageref"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/jobenv"
)

const (
	noticePrefix = "sluice: "
	// systemPath is an image's PATH if it sets none, and is searched for the host's programs after the job's own.
	systemPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
)

// Step is what a container needs to know of its step on this node.
type Step struct {
	Container *api.Container
	// Env is what the tasks have in common, and WorkDir where they would start on the host.
	Env         jobenv.Env
	WorkDir     string
	User, Group string
	// JobDir is the job's folder for temporary files, SharedMemory that for MPI's, and Script the batch script. Any may be empty.
	JobDir, SharedMemory, Script string
	// CacheDir is where the host keeps this user's images.
	CacheDir string
	GPUs     bool
	Peers    *Peers

	// Print writes to the first task's standard error, and Terminal says whether that is one.
	Print    func(text string)
	Terminal bool
	// Start starts a program on the host, with files as its descriptors. The caller reaps all children, so os/exec cannot.
	Start func(argv []string, files []*os.File) (wait func() syscall.WaitStatus, err error)
}

func (s *Step) notice(text string) { s.Print(noticePrefix + printable.Text(text) + "\n") }

// hostPath completes a path as the user's shell would have, had it been a word of its own.
func (s *Step) hostPath(path string) string {
	if path == "~" || strings.HasPrefix(path, "~/") {
		path = os.Getenv("HOME") + path[1:]
	}
	return absolute(s.WorkDir, path)
}

// exitError is the failure of a program, in its own words.
type exitError struct {
	code   int
	output string
}

func (e *exitError) Error() string { return e.output }

// run returns what a program prints. The files are its standard input, and its descriptors from 3 on.
func (s *Step) run(argv []string, files ...*os.File) (string, error) {
	output, theirs, err := os.Pipe()
	if err != nil {
		return "", err
	}
	defer output.Close()
	if len(files) == 0 {
		files = []*os.File{nil}
	}
	wait, err := s.Start(argv, slices.Insert(files, 1, theirs, theirs))
	theirs.Close()
	if err != nil {
		return "", fmt.Errorf("%s: %w", argv[0], err)
	}
	printed, err := io.ReadAll(output)
	text := strings.TrimSpace(string(printed))
	if status := wait(); status.Signaled() {
		return "", fmt.Errorf("%s: %v", argv[0], status.Signal())
	} else if code := status.ExitStatus(); code != 0 {
		const most = 1000
		return "", &exitError{code, cmp.Or(strings.Join(strings.Fields(text[max(0, len(text)-most):]), " "), argv[0]+" failed")}
	}
	return text, err
}

// findProgram returns the first of the programs that the host has.
func findProgram(packages string, names ...string) (string, error) {
	for _, name := range names {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("this node has no %s; install %s", strings.Join(names, " or "), packages)
}

// Runner makes commands run in a container.
type Runner interface {
	// Command rewrites a task's command. own holds the variables that are the task's alone, which no image may change. If the
	// container cannot run the program, it returns why.
	Command(argv []string, env, own jobenv.Env) ([]string, jobenv.Env, syscall.Errno)
	// Release ends the container's own process, once no more tasks will start.
	Release()
	// Remove throws away what the tasks changed, unless the container has a name.
	Remove()
}

// Start makes a step's container. The libraries that it uses look for the user's logins, proxies and certificates in the
// process's environment, so it sets that to the step's.
func Start(ctx context.Context, step *Step) (Runner, error) {
	for _, entry := range step.Env {
		name, value, _ := strings.Cut(entry, "=")
		os.Setenv(name, value)
	}
	os.Setenv("PATH", strings.TrimPrefix(os.Getenv("PATH")+":"+systemPath, ":"))
	runner, err := start(ctx, step)
	if err != nil {
		name := job.ContainerName(&api.Program{Container: step.Container})
		return nil, fmt.Errorf("cannot start the container %s: %w", name, err)
	}
	return runner, nil
}

func start(ctx context.Context, step *Step) (_ Runner, err error) {
	var ref imageref.Ref
	if step.Container.Image != "" {
		if ref, err = imageref.Parse(step.Container.Image); err != nil {
			return nil, err
		}
	}
	// What is quick to check comes before a download that may take minutes.
	mounts, err := step.userMounts()
	if err != nil {
		return nil, err
	}
	if ref.Path != "" && formatOf(step.hostPath(ref.Path)) == sifFormat {
		return newApptainer(step, step.hostPath(ref.Path), mounts)
	}
	c := &Container{step: step}
	var missing [3]error
	c.runtime, missing[0] = findProgram("runc", "runc", "crun")
	c.unshare, missing[1] = findProgram("util-linux", "unshare")
	c.nsenter, missing[2] = findProgram("util-linux", "nsenter")
	if err := cmp.Or(missing[:]...); err != nil {
		return nil, err
	}
	if c.image, err = obtain(ctx, step, ref); err != nil {
		return nil, err
	}
	if err := c.create(ctx, mounts); err != nil {
		c.Remove()
		return nil, err
	}
	return c, nil
}

// Container is one that the runtime has made.
type Container struct {
	step                      *Step
	runtime, unshare, nsenter string
	image                     *image
	// dir is the bundle, which also has the files that the tasks change.
	dir     string
	workDir string
	// variables replace the job's.
	variables jobenv.Env
	// holder is the pid of the process that keeps the namespaces until hold is closed.
	holder string
	hold   *os.File
}

func (c *Container) create(ctx context.Context, mounts []specs.Mount) (err error) {
	step, img := c.step, c.image
	if c.dir, err = os.MkdirTemp(step.JobDir, ".sluice-container-"); err != nil {
		return err
	}
	c.workDir = absolute("/", cmp.Or(step.Container.WorkDir, img.settings.WorkingDir))
	if c.workDir == "/" && step.Container.WorkDir == "" && shows(mounts, step.WorkDir) {
		c.workDir = step.WorkDir
	}
	spec, err := c.runtimeSpec(mounts)
	if err != nil {
		return err
	}
	if img.keepsChanges {
		err = c.setUp(spec, img.root, "")
	} else if err = c.setUpOverlay(spec); isNoOverlay(err) {
		// Before Linux 5.11 a user can mount no overlay, and one cannot write to NFS or Lustre.
		step.notice(fmt.Sprintf("%v, so the image is copied", err))
		copied := filepath.Join(c.dir, "copy")
		if err = copyTree(img.root, copied, func(int64) error { return ctx.Err() }); err == nil {
			err = c.setUp(spec, copied, "")
		}
	}
	if err == nil {
		c.chooseVariables(spec.Process.Env)
	}
	return err
}

func (c *Container) setUpOverlay(spec *specs.Spec) error {
	made := []string{c.workDir, absolute("/", os.Getenv("HOME"))}
	for _, mount := range spec.Mounts {
		made = append(made, mount.Destination)
	}
	if err := makeUpper(c.dir, c.image.root, made); err != nil {
		return err
	}
	return c.setUp(spec, filepath.Join(c.dir, rootFolder), c.image.root)
}

func isNoOverlay(err error) bool {
	failed, ok := errors.AsType[*exitError](err)
	return ok && failed.code == noOverlayCode
}

// setUp runs the setup process. If lower is given, root is to be an overlay on that.
func (c *Container) setUp(spec *specs.Spec, root, lower string) error {
	spec.Root.Path = root
	config, err := json.Marshal(spec)
	if err = cmp.Or(err, os.WriteFile(filepath.Join(c.dir, "config.json"), config, 0o600)); err != nil {
		return err
	}
	self, err := os.Open("/proc/self/exe") // an upgrade may have replaced the file
	if err != nil {
		return err
	}
	defer self.Close()
	held, hold, err := os.Pipe()
	if err != nil {
		return err
	}
	defer held.Close()
	uid, gid := os.Geteuid(), os.Getegid()
	if c.step.Container.RemapRoot {
		uid, gid = 0, 0
	}
	// A process that has given up root cannot write the maps of its child's user namespace. One that has run exec since can.
	c.holder, err = c.step.run([]string{
		c.unshare, "--map-root-user", "--mount", "--propagation=slave", "/proc/self/fd/3", setupRole,
		c.dir, lower, c.runtime, c.workDir, strconv.Itoa(uid), strconv.Itoa(gid),
	}, held, self)
	if err == nil {
		c.hold = hold
		return nil
	}
	hold.Close()
	if strings.HasPrefix(err.Error(), "unshare:") {
		return fmt.Errorf("this node does not let you make a user namespace: %w", err)
	}
	return err
}

// locate returns a path by which the host reaches one of the container's.
func (c *Container) locate(path string) (string, error) {
	return inRoot("/proc/"+c.holder+"/root", absolute(c.workDir, path))
}

// chooseVariables follows Pyxis: the image's values beat the job's, which are for the host's files, unless the user names them.
func (c *Container) chooseVariables(forDevices jobenv.Env) {
	step := c.step
	chosen := jobenv.Env{"PATH=" + systemPath}
	if step.Container.RemapRoot {
		chosen = append(chosen, "HOME="+rootHome)
	}
	if dir, err := c.locate(os.Getenv("TMPDIR")); err != nil || syscall.Access(dir, syscall.F_OK) != nil {
		chosen = append(chosen, "TMPDIR="+cmp.Or(step.JobDir, "/tmp"))
	}
	c.variables = chosen.With(c.image.settings.Env).With(forDevices).With(jobenv.Env{"PWD=" + c.workDir})
	// Programs expect to be able to write to their home folder. In a read-only container they cannot.
	if home, ok := step.Env.With(c.variables).Get("HOME"); ok && step.Container.Bundle == "" {
		if dir, err := c.locate(home); err == nil {
			_ = os.MkdirAll(dir, 0o700)
		}
	}
}

// Command has the task enter the container.
func (c *Container) Command(argv []string, env, own jobenv.Env) ([]string, jobenv.Env, syscall.Errno) {
	options := c.step.Container
	env = env.With(c.variables.Without(func(name string) bool {
		_, set := env.Get(name)
		_, tasks := own.Get(name)
		ours := strings.HasPrefix(name, "SLURM_") || strings.HasPrefix(name, "PMI_") || strings.HasPrefix(name, "PMIX_")
		return set && (tasks || ours || slices.Contains(options.Variables, name))
	}))
	if options.Entrypoint {
		argv = slices.Concat(c.image.settings.Entrypoint, argv)
	}
	program, errno := c.findInside(argv[0], env)
	if errno != 0 {
		return nil, nil, errno
	}
	enter := []string{c.nsenter, "--target", c.holder, "--user", "--mount", "--preserve-credentials", "--wd", "--"}
	// nsenter is the host's program, which must not load the container's libraries.
	if preload, set := env.Get(preloadVariable); set || options.RemapRoot {
		env = env.Without(func(name string) bool { return name == preloadVariable })
		enter = append(enter, "/proc/"+c.holder+"/exe", taskRole, strconv.FormatBool(options.RemapRoot), preload, program)
	} else if program == "./"+argv[0] {
		argv = append([]string{program}, argv[1:]...)
	}
	return append(enter, argv...), env, 0
}

// findInside looks for a program as the step helper does on the host, so that a missing one is reported in the same way.
func (c *Container) findInside(name string, env jobenv.Env) (string, syscall.Errno) {
	candidates := []string{name}
	if !strings.Contains(name, "/") {
		search, _ := env.Get("PATH")
		candidates = nil
		for _, dir := range append(filepath.SplitList(search), ".") {
			candidates = append(candidates, cmp.Or(dir, ".")+"/"+name)
		}
	}
	failure := syscall.ENOENT
	for _, candidate := range candidates {
		path, err := c.locate(candidate)
		var info fs.FileInfo
		if err == nil {
			info, err = os.Stat(path)
		}
		if err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			return candidate, 0
		} else if err == nil || errors.Is(err, fs.ErrPermission) {
			failure = syscall.EACCES
		}
	}
	return "", failure
}

// Release ends the holder.
func (c *Container) Release() { c.hold.Close() }

// Remove removes the bundle, and lets the cache evict the image.
func (c *Container) Remove() {
	if c.dir != "" {
		_ = removeTree(c.dir) // what is left goes with the job's folder
	}
	c.image.release()
}
