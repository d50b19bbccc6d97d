package container

import (
	"errors"
	"slices"
	"syscall"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/jobenv"
)

// apptainer runs each task in a SIF file.
type apptainer struct {
	// prefix comes before the task's command.
	prefix    []string
	variables []string
}

func newApptainer(step *Step, file string, mounts []specs.Mount) (Runner, error) {
	options := step.Container
	if options.Name != "" {
		return nil, errors.New("a SIF file keeps no changes, so it takes no --container-name")
	}
	program, err := findProgram("apptainer", "apptainer")
	if err != nil {
		return nil, err
	}
	verb := "exec"
	if options.Entrypoint {
		verb = "run"
	}
	prefix := []string{program, "--quiet", verb, "--no-eval", "--no-mount=home,cwd"}
	for _, path := range step.ownPaths() {
		prefix = append(prefix, "--bind="+path)
	}
	for _, mount := range mounts {
		switch bind := "--bind=" + mount.Source + ":" + mount.Destination; {
		case mount.Type == "tmpfs":
			prefix = append(prefix, "--scratch="+mount.Destination)
		case slices.Contains(mount.Options, "ro"):
			prefix = append(prefix, bind+":ro")
		default:
			prefix = append(prefix, bind)
		}
	}
	workDir := options.WorkDir
	if workDir == "" {
		if workDir = "/"; shows(mounts, step.WorkDir) {
			workDir = step.WorkDir
		}
	}
	prefix = append(prefix, "--pwd="+workDir)
	if options.RemapRoot {
		prefix = append(prefix, "--fakeroot")
	}
	if options.Writable == api.Choice_YES {
		prefix = append(prefix, "--writable-tmpfs")
	}
	if unix.Access("/dev/fuse", unix.R_OK|unix.W_OK) != nil { // Apptainer cannot mount the file, so it must unpack it
		prefix = append(prefix, "--unsquash")
	}
	if step.GPUs && unix.Access(nvidiaControl, unix.F_OK) == nil {
		prefix = append(prefix, "--nv")
	}
	return &apptainer{append(prefix, file), options.Variables}, nil
}

// Command has Apptainer run the task.
func (a *apptainer) Command(argv []string, env, _ jobenv.Env) ([]string, jobenv.Env, syscall.Errno) {
	var kept jobenv.Env
	for _, name := range a.variables {
		if value, set := env.Get(name); set {
			kept = append(kept, "APPTAINERENV_"+name+"="+value)
		}
	}
	return slices.Concat(a.prefix, argv), env.With(kept), 0
}

// Each Apptainer ends with its task, and clears up after itself.
func (a *apptainer) Release() {}
func (a *apptainer) Remove()  {}
