package container

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/api"
)

// kernelFolders are the host's own in every container. So a task has the terminal, the shared memory and the devices that it
// would have outside, and the step's cgroup hides the same GPUs from it.
var kernelFolders = []string{"/proc", "/sys", "/dev"}

// rootHome is the home folder of a user who appears to be root.
const rootHome = "/root"

// bindMount shows one of the host's files or folders. In a user namespace, a mount must keep the flags that restrict its source.
func bindMount(source, target string, flags ...string) specs.Mount {
	options := []string{"rbind"}
	for _, flag := range flags {
		if flag != "bind" && flag != "rbind" && flag != "rw" && !strings.HasPrefix(flag, "x-") {
			options = append(options, flag)
		}
	}
	var disk unix.Statfs_t
	if len(options) > 1 && unix.Statfs(source, &disk) == nil {
		locked := map[int64]string{
			unix.ST_RDONLY: "ro", unix.ST_NOSUID: "nosuid", unix.ST_NODEV: "nodev", unix.ST_NOEXEC: "noexec",
		}
		for bit, flag := range locked {
			if disk.Flags&bit != 0 {
				options = append(options, flag)
			}
		}
	}
	return specs.Mount{Type: "bind", Source: source, Destination: target, Options: options}
}

func memoryMount(target string, flags ...string) specs.Mount {
	return specs.Mount{Type: "tmpfs", Source: "tmpfs", Destination: target, Options: append([]string{"mode=1777"}, flags...)}
}

// userMounts are those that the options ask for.
func (s *Step) userMounts() (mounts []specs.Mount, _ error) {
	wanted := s.Container.Mounts
	if s.Container.MountHome {
		home, err := os.UserHomeDir()
		if err != nil {
			return nil, fmt.Errorf("cannot mount the home folder: %w", err)
		}
		homes := []*api.ContainerMount{{Source: home, Target: home}}
		if s.Container.RemapRoot && home != rootHome {
			homes = append(homes, &api.ContainerMount{Source: home, Target: rootHome})
		}
		wanted = append(homes, wanted...)
	}
	for _, mount := range wanted {
		if mount.Source == "tmpfs" {
			flags := slices.DeleteFunc(slices.Clone(mount.Flags), func(flag string) bool { return strings.HasPrefix(flag, "x-") })
			mounts = append(mounts, memoryMount(mount.Target, flags...))
			continue
		}
		source := s.hostPath(mount.Source)
		if _, err := os.Stat(source); err != nil {
			return nil, fmt.Errorf("cannot mount %s: %w", source, errors.Unwrap(err))
		}
		mounts = append(mounts, bindMount(source, mount.Target, mount.Flags...))
	}
	return mounts, nil
}

// runtimeSpec describes the container to the runtime, which only builds its tree of mounts.
func (c *Container) runtimeSpec(wanted []specs.Mount) (*specs.Spec, error) {
	options, img := c.step.Container, c.image
	spec := &specs.Spec{
		Version: "1.0.2", Hooks: img.hooks,
		Root: &specs.Root{Readonly: options.Writable == api.Choice_NO || options.Writable == api.Choice_UNSTATED && img.readOnly},
		// This process is never started, but the runtime checks that its program exists.
		Process: &specs.Process{Args: []string{"/proc/self/exe"}, Cwd: c.workDir},
		Linux:   &specs.Linux{Namespaces: []specs.LinuxNamespace{{Type: specs.MountNamespace}, {Type: specs.PIDNamespace}}},
	}
	for _, folder := range kernelFolders {
		spec.Mounts = append(spec.Mounts, bindMount(folder, folder))
	}
	if spec.Root.Readonly {
		spec.Mounts = append(spec.Mounts, memoryMount("/tmp"))
	}
	for _, file := range []string{"/etc/hosts", "/etc/resolv.conf"} {
		if _, err := os.Stat(file); err == nil {
			spec.Mounts = append(spec.Mounts, bindMount(file, file, "ro"))
		}
	}
	for _, path := range c.step.ownPaths() {
		spec.Mounts = append(spec.Mounts, bindMount(path, path))
	}
	for path, text := range c.accountFiles() {
		source := filepath.Join(c.dir, filepath.Base(path))
		if err := os.WriteFile(source, []byte(text), 0o644); err != nil {
			return nil, err
		}
		spec.Mounts = append(spec.Mounts, bindMount(source, path))
	}
	if c.step.GPUs {
		if err := addGPUs(spec, cdiFolders()); err != nil {
			return nil, err
		}
	}
	spec.Mounts = slices.Concat(spec.Mounts, img.mounts, wanted)
	depth := func(m specs.Mount) int { return strings.Count(filepath.Clean(m.Destination), "/") }
	slices.SortStableFunc(spec.Mounts, func(a, b specs.Mount) int { return depth(a) - depth(b) })
	return spec, nil
}

// ownPaths are the job's own files on the host, which its tasks are told about.
func (s *Step) ownPaths() []string {
	return slices.DeleteFunc([]string{s.JobDir, s.SharedMemory, s.Script}, func(path string) bool {
		return path == "" || strings.HasPrefix(path, "/dev/shm")
	})
}

// accountFiles returns the texts to show in place of the image's. Many programs fail if their user has no name.
func (c *Container) accountFiles() map[string]string {
	files := map[string]string{}
	if c.step.Container.RemapRoot {
		// apt checks that it has become another user for its downloads, and there is no other.
		const aptSettings = "/etc/apt/apt.conf.d"
		if dir, err := inRoot(c.image.root, aptSettings); err == nil && unix.Access(dir, unix.F_OK) == nil {
			files[aptSettings+"/00-sluice"] = "APT::Sandbox::User \"root\";\n"
		}
		return files
	}
	uid, gid := strconv.Itoa(os.Geteuid()), strconv.Itoa(os.Getegid())
	for path, entry := range map[string][]string{
		"/etc/passwd": {cmp.Or(c.step.User, uid), "x", uid, gid, "", cmp.Or(os.Getenv("HOME"), "/"), "/bin/sh"},
		"/etc/group":  {cmp.Or(c.step.Group, gid), "x", gid, ""},
	} {
		// The first entry for a name or a number is the one that counts.
		files[path] = strings.Join(entry, ":") + "\n" + readInRoot(c.image.root, path)
	}
	return files
}

// shows reports whether one of the mounts puts a folder of the host's at its own path.
func shows(mounts []specs.Mount, dir string) bool {
	return slices.ContainsFunc(mounts, func(m specs.Mount) bool {
		return m.Source == filepath.Clean(m.Destination) && strings.HasPrefix(dir+"/", m.Source+"/")
	})
}
