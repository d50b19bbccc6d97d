package systemd

import (
	"context"
	"fmt"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Target is the unit whose stop stops all of Sluice on a host, in the order of a shutdown.
const Target = "sluice.target"

// Service is a transient service: one that has no file, and is forgotten when its process ends.
type Service struct {
	Name, Description string
	Command           []string
	Environment       []string
	// After are units that it starts after, and so stops before.
	After []string
}

// hostServices are what jobs need until they have ended: file systems, the network, user names and GPUs.
var hostServices = []string{
	"network-online.target", "remote-fs.target", "autofs.service", "nfs-server.service", "nss-user-lookup.target",
	"nvidia-persistenced.service", "nvidia-fabricmanager.service",
}

// Start has the system's manager, or an ordinary user's own, start the service. Its output goes to the journal.
func (s Service) Start(ctx context.Context) error {
	properties := []string{
		"Delegate=yes", "TasksMax=infinity", "SyslogIdentifier=sluice", "CPUAffinity=" + ownCPUs(),
		// A stop signals the main process alone, which takes the time that its jobs are due. If it dies, the rest are killed.
		"KillMode=mixed", "TimeoutStopSec=infinity",
	}
	args := []string{"--quiet", "--collect", "--unit", s.Name, "--description", s.Description}
	after := s.After
	if os.Geteuid() == 0 {
		properties = append(properties, "LimitNOFILE=1048576", "LimitMEMLOCK=infinity", "PartOf="+Target)
		after = append(append(after, hostServices...), mountUnits(readText("/etc/fstab"))...)
	} else {
		args = append(args, "--user")
	}
	for _, unit := range after {
		// In a list, systemd takes a backslash for an escape.
		properties = append(properties, "After="+strings.ReplaceAll(unit, `\`, `\\`))
	}
	for _, property := range properties {
		args = append(args, "--property", property)
	}
	for _, variable := range s.Environment {
		args = append(args, "--setenv", variable)
	}
	args = append(args, "--", s.Command[0])
	for _, word := range s.Command[1:] {
		args = append(args, strings.ReplaceAll(word, "$", "$$"))
	}
	return run(ctx, "systemd-run", args...)
}

// ownCPUs lists the CPUs that this process may use, so that `taskset -c 0-7 sluice up` makes a cluster of those.
func ownCPUs() string {
	var set unix.CPUSet
	_ = unix.SchedGetaffinity(0, &set) // an empty list is every CPU
	var cpus []string
	for cpu := 0; len(cpus) < set.Count(); cpu++ {
		if set.IsSet(cpu) {
			cpus = append(cpus, strconv.Itoa(cpu))
		}
	}
	return strings.Join(cpus, " ")
}

// mountUnits names the mounts of an fstab that remote-fs.target and local-fs.target do not wait for. Nothing else would keep
// them mounted until the jobs have ended.
func mountUnits(fstab string) (units []string) {
	for line := range strings.Lines(fstab) {
		fields := strings.Fields(line)
		if len(fields) < 4 || fields[0][0] == '#' || fields[1][0] != '/' || fields[1] == "/" {
			continue
		}
		for option := range strings.SplitSeq(fields[3], ",") {
			if option == "nofail" || option == "bg" || option == "x-systemd.automount" {
				units = append(units, escapePath(strings.ReplaceAll(fields[1], `\040`, " "))+".mount")
				break
			}
		}
	}
	return units
}

// escapePath follows "String Escaping for Inclusion in Unit Names" in systemd.unit(5).
func escapePath(dir string) string {
	var name strings.Builder
	for i, c := range []byte(path.Clean(dir)[1:]) {
		switch {
		case c == '/':
			name.WriteByte('-')
		case c >= '0' && c <= '9', c >= 'a' && c <= 'z', c >= 'A' && c <= 'Z', c == ':', c == '_', c == '.' && i > 0:
			name.WriteByte(c)
		default:
			fmt.Fprintf(&name, `\x%02x`, c)
		}
	}
	return name.String()
}
