package jobspec

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/model/imageref"
)

const (
	maxContainerName = 200
	// maxContainerBytes bounds all that is said about a container. It is kept with every job, and sent to every node.
	maxContainerBytes = 64 << 10
)

// mountFlags are those that a user may give a mount. Pyxis's x-create flags only ask for what is always done.
var mountFlags = []string{
	"ro", "rw", "bind", "rbind", "nosuid", "nodev", "noexec",
	"private", "rprivate", "slave", "rslave", "shared", "rshared", "x-create=auto", "x-create=dir", "x-create=file",
}

// CheckContainer refuses a container that no node could start. Nil is no container.
func CheckContainer(c *api.Container) error {
	if c == nil {
		return nil
	}
	if err := containerProblem(c); err != nil {
		return fault.Hintf("Invalid container specification", "%v", err)
	}
	return nil
}

func containerProblem(c *api.Container) error {
	switch {
	case c.SizeVT() > maxContainerBytes:
		return fmt.Errorf("its options take %d bytes, and may take %d", c.SizeVT(), maxContainerBytes)
	case c.Image == "" && c.Name == "" && c.Bundle == "":
		return errors.New("give --container-image, --container-name or --container")
	case c.Bundle != "" && (c.Image != "" || c.Name != ""):
		return errors.New("--container names a bundle, which takes no --container-image or --container-name")
	case len(c.Name) > maxContainerName || strings.ContainsAny(c.Name, "/:"):
		return fmt.Errorf("a container's name has at most %d bytes, and no slash or colon", maxContainerName)
	case c.WorkDir != "" && !path.IsAbs(c.WorkDir):
		return fmt.Errorf("the working directory %q must be an absolute path", c.WorkDir)
	}
	if c.Image != "" {
		if _, err := imageref.Parse(c.Image); err != nil {
			return fmt.Errorf("%q: %w", c.Image, err)
		}
	}
	for _, name := range c.Variables {
		if name == "" || strings.Contains(name, "=") {
			return fmt.Errorf("%q is not a variable's name; set the variable, and give --container-env its name", name)
		}
	}
	for _, mount := range c.Mounts {
		if mount.GetSource() == "" || !path.IsAbs(mount.Target) || path.Clean(mount.Target) == "/" {
			return fmt.Errorf("cannot mount %q on %q: a mount is SOURCE:TARGET, and the target an absolute path below /",
				mount.GetSource(), mount.GetTarget())
		}
		for _, flag := range mount.Flags {
			if !slices.Contains(mountFlags, flag) {
				return fmt.Errorf("%q is not a mount's flag; they are %s", flag, strings.Join(mountFlags, ", "))
			}
		}
	}
	return nil
}
