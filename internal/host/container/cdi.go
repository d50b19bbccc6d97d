package container

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"go.yaml.in/yaml/v3"
	"golang.org/x/sys/unix"
	cdi "tags.cncf.io/container-device-interface/specs-go"
)

// A GPU's vendor describes, in a file of the Container Device Interface, which of the host's libraries a container needs and
// which hooks make them usable. CDI's own loader is not used: it watches folders and brings a dozen packages whose
// initialisation every command would pay for, and most of it is about device nodes, which the host's /dev already has.

// nvidiaControl exists where NVIDIA's driver does. Its libraries must match the kernel's module, so no image can bring them.
const nvidiaControl, nvidiaKind = "/dev/nvidiactl", "nvidia.com/gpu"

// cdiFolders are in rising order of priority. The last is for a user who has no root.
func cdiFolders() []string {
	return []string{"/etc/cdi", "/var/run/cdi", os.Getenv("HOME") + "/.config/cdi"}
}

// addGPUs gives the container what its step's GPUs need.
func addGPUs(spec *specs.Spec, folders []string) error {
	kinds, unread := readCDI(folders)
	if kinds[nvidiaKind] == nil && unix.Access(nvidiaControl, unix.F_OK) == nil {
		return errors.Join(unread, errors.New("no CDI file describes NVIDIA's driver: install nvidia-container-toolkit, and run "+
			"`nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`, or put that file in ~/.config/cdi"))
	}
	if len(kinds) == 0 {
		return unread
	}
	for _, kind := range slices.Sorted(maps.Keys(kinds)) {
		all := []cdi.ContainerEdits{kinds[kind].ContainerEdits}
		for _, device := range kinds[kind].Devices {
			if !slices.ContainsFunc(device.ContainerEdits.DeviceNodes, fenced) {
				all = append(all, device.ContainerEdits)
			}
		}
		for _, edits := range all {
			if err := applyEdits(spec, edits); err != nil {
				return fmt.Errorf("the CDI file for %s: %w", kind, err)
			}
		}
	}
	return nil
}

// readCDI returns the description of each kind of GPU, and what was wrong with any file that it passed over.
func readCDI(folders []string) (kinds map[string]*cdi.Spec, unread error) {
	kinds = map[string]*cdi.Spec{}
	for _, folder := range folders {
		entries, _ := os.ReadDir(folder) // most are missing
		for _, entry := range entries {
			path := filepath.Join(folder, entry.Name())
			if extension := filepath.Ext(path); extension != ".json" && extension != ".yaml" {
				continue
			}
			described := &cdi.Spec{}
			data, err := os.ReadFile(path)
			if err == nil {
				err = yaml.Unmarshal(data, described) // JSON is YAML too
			}
			if err != nil {
				unread = errors.Join(unread, fmt.Errorf("%s: %w", path, err))
			} else if strings.HasSuffix(described.Kind, "/gpu") {
				kinds[described.Kind] = described
			}
		}
	}
	return kinds, unread
}

// fenced reports whether the step is kept from a device. The kernel asks the cgroup, as it would on an open.
func fenced(node *cdi.DeviceNode) bool {
	return node == nil || unix.Access(node.Path, unix.R_OK|unix.W_OK) != nil
}

func applyEdits(spec *specs.Spec, edits cdi.ContainerEdits) error {
	spec.Process.Env = append(spec.Process.Env, edits.Env...)
	for _, mount := range edits.Mounts {
		samePlace := func(m specs.Mount) bool { return m.Destination == mount.ContainerPath }
		if mount == nil || slices.ContainsFunc(spec.Mounts, samePlace) {
			continue
		}
		if _, err := os.Stat(mount.HostPath); err != nil {
			return fmt.Errorf("%w; generate the file again after each change of driver", err)
		}
		spec.Mounts = append(spec.Mounts, bindMount(mount.HostPath, mount.ContainerPath, mount.Options...))
	}
	if spec.Hooks == nil {
		spec.Hooks = &specs.Hooks{}
	}
	for _, hook := range edits.Hooks {
		// A hook that makes links or changes modes under /dev is meant for a /dev of the container's own.
		if hook == nil || slices.ContainsFunc(hook.Args, func(arg string) bool { return strings.Contains(arg, "/dev/") }) {
			continue
		}
		stage := map[string]*[]specs.Hook{
			"prestart": &spec.Hooks.CreateRuntime, "createRuntime": &spec.Hooks.CreateRuntime,
			"createContainer": &spec.Hooks.CreateContainer,
		}[hook.HookName]
		if stage == nil { // the runtime only creates the container
			return fmt.Errorf("a %s hook cannot be run", hook.HookName)
		}
		*stage = append(*stage, specs.Hook{Path: hook.Path, Args: hook.Args, Env: hook.Env, Timeout: hook.Timeout})
	}
	return nil
}
