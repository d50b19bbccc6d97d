package resident

import (
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/internal/host/proc"
)

// circumstances are what a resident cannot take over from a caller. They decide which files a command can read, and sbatch
// passes some on to the job, as a command that starts a personal cluster does to that.
type circumstances struct {
	// status has the lines of /proc/PID/status that statusFields names.
	status        string
	cgroups, zone string
	// label is that of SELinux or AppArmor.
	label    string
	files    [len(fixedFiles)]fileID
	limits   [limitCount]unix.Rlimit
	priority int
}

var statusFields = []string{
	"Umask", "TracerPid", "Uid", "Gid", "Groups", "SigIgn", "CapEff", "NoNewPrivs", "Seccomp", "Cpus_allowed", "Mems_allowed",
}

// fixedFiles are under /proc/PID.
var fixedFiles = [...]string{"exe", "root", "ns/mnt", "ns/net", "ns/uts", "ns/user"}

type fileID struct{ device, inode uint64 }

const limitCount = unix.RLIMIT_RTTIME + 1

func circumstancesOf(pid int, environment []string) (c circumstances, err error) {
	for line := range strings.Lines(proc.Read(pid, "status")) {
		if field, _, _ := strings.Cut(line, ":"); slices.Contains(statusFields, field) {
			c.status += line
		}
	}
	c.cgroups, c.label = proc.Read(pid, "cgroup"), proc.Read(pid, "attr/current")
	c.zone = strings.Join(readOnce(environment), "\x00")
	for i, file := range fixedFiles {
		var st unix.Stat_t
		if err := unix.Stat(fmt.Sprintf("/proc/%d/%s", pid, file), &st); err != nil {
			return c, err
		}
		c.files[i] = fileID{st.Dev, st.Ino}
	}
	for resource := range c.limits {
		if err := unix.Prlimit(pid, resource, nil, &c.limits[resource]); err != nil {
			return c, err
		}
	}
	c.priority, err = unix.Getpriority(unix.PRIO_PROCESS, pid)
	return c, err
}

// readOnce returns the variables that Go reads only once in a process: those that set the time zone.
func readOnce(environment []string) (variables []string) {
	for _, variable := range environment {
		if strings.HasPrefix(variable, "TZ=") || strings.HasPrefix(variable, "ZONEINFO=") {
			variables = append(variables, variable)
		}
	}
	return variables
}
