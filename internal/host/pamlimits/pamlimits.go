// Package pamlimits works out the resource limits that pam_limits would give a user, from the files of limits.conf(5). A static
// program cannot load PAM's modules, and these limits are what sites set UsePAM for.
package pamlimits

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// User is whom the limits are for.
type User struct {
	Name     string
	UID, GID uint32
	Groups   []uint32
	// GroupID looks up a group by name.
	GroupID func(name string) (uint32, bool)
}

// Read returns a user's limits, from the file system whose root is given. unapplied says what else the files ask for.
func Read(root fs.FS, user User) (limits []*hostpb.SiteLimit, unapplied []string) {
	r := &reader{root: root, user: user, limits: map[int32]*hostpb.SiteLimit{}, ranks: map[**uint64]rank{}}
	for _, file := range r.files() {
		r.eachLine(file, r.apply)
	}
	for _, resource := range slices.Sorted(maps.Keys(r.limits)) {
		if !r.exempt {
			limits = append(limits, r.limits[resource])
		}
	}
	return limits, r.unapplied
}

// rank says how closely a line names the user. A line replaces what those of the same or a lower rank have set.
type rank int

const (
	unnamed rank = iota
	byWildcard
	byGroup
	byUser
)

type reader struct {
	root   fs.FS
	user   User
	limits map[int32]*hostpb.SiteLimit
	// ranks holds that of the line which set each Soft and Hard.
	ranks     map[**uint64]rank
	exempt    bool
	unapplied []string
}

// eachLine passes on the words of each line that has any. A file that is missing has none.
func (r *reader) eachLine(file string, use func(words []string) error) {
	text, err := fs.ReadFile(r.root, strings.TrimPrefix(path.Clean(file), "/"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		r.unapplied = append(r.unapplied, err.Error())
	}
	for i, line := range strings.Split(string(text), "\n") {
		line, _, _ = strings.Cut(line, "#")
		if words := strings.Fields(line); len(words) > 0 {
			if err := use(words); err != nil {
				r.unapplied = append(r.unapplied, fmt.Sprintf("%s:%d: %v", file, i+1, err))
			}
		}
	}
}

// files returns the usual ones, unless Slurm's PAM service gives pam_limits another.
func (r *reader) files() []string {
	more, _ := fs.Glob(r.root, "etc/security/limits.d/*.conf") // the pattern is good
	files := []string{"/etc/security/limits.conf"}
	for _, file := range more {
		files = append(files, "/"+file)
	}
	r.eachLine("/etc/pam.d/slurm", func(words []string) error {
		if !slices.ContainsFunc(words, func(word string) bool { return path.Base(word) == "pam_limits.so" }) {
			return errors.New("Sluice runs no module of PAM, and does the work of pam_limits alone")
		}
		for _, word := range words {
			if file, ok := strings.CutPrefix(word, "conf="); ok {
				files = []string{file}
			}
		}
		return nil
	})
	return files
}

// apply takes in a line of limits.conf: domain, type, item and value.
func (r *reader) apply(words []string) error {
	closeness := r.user.namedBy(words[0])
	switch {
	case closeness == unnamed:
		return nil
	case len(words) == 2 && words[1] == "-":
		r.exempt = true
		return nil
	case len(words) < 4:
		return errors.New("a line needs a domain, a type, an item and a value")
	}
	kind, name := strings.ToLower(words[1]), strings.ToLower(words[2])
	i := slices.IndexFunc(items[:], func(it item) bool { return it.name == name })
	switch {
	case name == "maxlogins", name == "maxsyslogins", name == "locks":
		return nil // a job is no login, and Linux has no limit on locks
	case i < 0:
		return fmt.Errorf("Sluice does not apply %q", name)
	case kind != "soft" && kind != "hard" && kind != "-":
		return fmt.Errorf("%q is not soft, hard or -", kind)
	}
	value, err := r.parse(items[i], strings.ToLower(words[3]))
	if err != nil {
		return err
	}
	resource := items[i].resource
	if r.limits[resource] == nil {
		r.limits[resource] = &hostpb.SiteLimit{Resource: resource}
	}
	for side, field := range map[string]**uint64{"soft": &r.limits[resource].Soft, "hard": &r.limits[resource].Hard} {
		if (kind == side || kind == "-") && closeness >= r.ranks[field] {
			*field, r.ranks[field] = &value, closeness
		}
	}
	return nil
}

type item struct {
	name     string
	resource int32
	// unit is what 1 in the file is to the kernel.
	unit uint64
}

var items = [...]item{
	{"core", unix.RLIMIT_CORE, 1024}, {"data", unix.RLIMIT_DATA, 1024}, {"fsize", unix.RLIMIT_FSIZE, 1024},
	{"memlock", unix.RLIMIT_MEMLOCK, 1024}, {"rss", unix.RLIMIT_RSS, 1024}, {"stack", unix.RLIMIT_STACK, 1024},
	{"as", unix.RLIMIT_AS, 1024}, {"cpu", unix.RLIMIT_CPU, 60}, {"nofile", unix.RLIMIT_NOFILE, 1},
	{"nproc", unix.RLIMIT_NPROC, 1},
	{"sigpending", unix.RLIMIT_SIGPENDING, 1}, {"msgqueue", unix.RLIMIT_MSGQUEUE, 1}, {"nice", unix.RLIMIT_NICE, 1},
	{"rtprio", unix.RLIMIT_RTPRIO, 1},
}

func (r *reader) parse(it item, text string) (uint64, error) {
	if nice, err := strconv.Atoi(text); err == nil && it.resource == unix.RLIMIT_NICE {
		return uint64(20 - min(max(nice, -20), 19)), nil // as setrlimit(2) counts
	}
	value := uint64(unix.RLIM_INFINITY)
	if text != "-1" && text != "unlimited" && text != "infinity" {
		n, err := strconv.ParseUint(text, 10, 64)
		if err != nil {
			return 0, fmt.Errorf("%q is not a number", text)
		}
		if n < value/it.unit {
			value = n * it.unit
		}
	}
	if it.resource == unix.RLIMIT_NOFILE {
		text, _ := fs.ReadFile(r.root, "proc/sys/fs/nr_open") // the kernel refuses more
		if most, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64); err == nil {
			value = min(value, most)
		}
	}
	return value, nil
}

func (u User) namedBy(domain string) rank {
	group, isGroup := strings.CutPrefix(domain, "@")
	switch {
	case domain == u.Name, inRange(domain, u.UID):
		return byUser
	case u.UID == 0:
		return unnamed
	case domain == "*":
		return byWildcard
	case isGroup && u.isIn(group):
		return byGroup
	}
	return unnamed
}

// isIn takes a group's name, ":GID", or a range. Only the primary group counts for a range.
func (u User) isIn(group string) bool {
	is := func(gid uint32) bool { return inRange(group, gid) }
	if !strings.Contains(group, ":") {
		named, known := u.GroupID(group)
		is = func(gid uint32) bool { return known && gid == named }
	} else if !strings.HasPrefix(group, ":") {
		return is(u.GID)
	}
	return is(u.GID) || slices.ContainsFunc(u.Groups, is)
}

// inRange reports whether id is in "MIN:MAX", "MIN:" or ":ID".
func inRange(text string, id uint32) bool {
	low, high, isRange := strings.Cut(text, ":")
	if low == "" {
		low = high
	} else if high == "" {
		high = strconv.FormatUint(math.MaxUint32, 10)
	}
	from, err1 := strconv.ParseUint(low, 10, 32)
	to, err2 := strconv.ParseUint(high, 10, 32)
	return isRange && err1 == nil && err2 == nil && from <= uint64(id) && uint64(id) <= to
}
