package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// system is a cluster under test. Once a command fails, err is set and later ones do nothing.
type system struct {
	name string
	// bin holds its commands, and dir is where they run.
	bin, dir string
	env      []string
	up, down func() error
	// controller returns the pid of the process that holds the queue.
	controller func() int
	// restd returns where slurmrestd's API is, and what else curl needs to reach it. It is nil for a system that has none.
	restd      func() (url string, options []string)
	accounting bool
	// oneNode says that it has only this machine's CPUs.
	oneNode bool
	// user, unless nil, runs its commands.
	user *syscall.Credential
	err  error
}

func sluice(top, bin, config string, options ...string) *system {
	s := &system{name: "Sluice", bin: bin, dir: filepath.Join(top, "sluice"), accounting: true}
	s.env = []string{"SLUICE_HOME=" + filepath.Join(top, "home")}
	s.up = func() error {
		path, err := filepath.Abs(config)
		s.output("sluice", append([]string{"up", "--emulate", "--config", path, "--api", "0"}, options...)...)
		return errors.Join(err, s.err)
	}
	s.restd = func() (string, []string) {
		certificate := filepath.Join(s.dir, "api.pem")
		s.check(os.WriteFile(certificate, []byte(s.output("sluice", "api", "--certificate")), 0o644))
		return s.output("sluice", "api"), []string{"--cacert", certificate}
	}
	s.down = func() error { return s.command("sluice", "down", "--cancel").Run() }
	s.controller = func() int {
		var status struct {
			Processes []struct {
				Role string
				Pid  int
			}
		}
		s.check(json.Unmarshal([]byte(s.output("sluice", "status", "--json")), &status))
		for _, process := range status.Processes {
			if process.Role == "controller" {
				return process.Pid
			}
		}
		return 0
	}
	return s
}

// leanSettings turn off what Slurm can do without.
const leanSettings = "PriorityType=priority/basic\nMinJobAge=2\nProctrackType=proctrack/pgid\n"

func slurm(top string, lean bool) *system {
	s := &system{name: "Slurm", accounting: !lean}
	if lean {
		s.name = "lean"
	}
	state, config := filepath.Join(top, s.name+".d"), filepath.Join(top, s.name+".conf")
	s.bin = filepath.Join(state, "bin")
	s.dir = filepath.Join(top, s.name)
	s.env = []string{"SLURM_CONF=" + filepath.Join(state, "etc/slurm.conf")}
	reference := func(args ...string) error {
		cmd := exec.Command("bench/reference-slurm", args...)
		cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), s.env[1:]...), os.Stderr, os.Stderr
		return cmd.Run()
	}
	s.up = func() error {
		text, err := os.ReadFile("bench/bench.conf")
		args := []string{"up", state, config}
		if s.restd != nil {
			args = append(args, "--rest")
		}
		if lean {
			text, args = append(text, leanSettings...), append(args, "--no-accounting")
		}
		if err != nil {
			return err
		}
		if err := os.WriteFile(config, text, 0o644); err != nil {
			return err
		}
		if err := reference(args...); err != nil {
			return err
		}
		return s.unwrap()
	}
	if hasSlurmrestd() {
		s.restd = func() (string, []string) {
			url, err := os.ReadFile(filepath.Join(state, "run/slurmrestd.url"))
			s.check(err)
			return strings.TrimSpace(string(url)), nil
		}
	}
	s.down = func() error { return reference("down", state) }
	s.controller = func() int {
		text, err := os.ReadFile(filepath.Join(state, "run/slurmctld.pid"))
		s.check(err)
		pid, _ := strconv.Atoi(strings.TrimSpace(string(text)))
		return pid
	}
	return s
}

// unwrap replaces the shell wrappers around an unpacked Slurm with links, so that it is not charged for starting bash.
func (s *system) unwrap() error {
	wrappers, err := filepath.Glob(filepath.Join(s.bin, "*"))
	pattern := regexp.MustCompile(`(?m)^(LD_LIBRARY_PATH=\S+) exec -a \S+ (\S+)`)
	for _, wrapper := range wrappers {
		text, _ := os.ReadFile(wrapper) // what cannot be read is no wrapper
		if match := pattern.FindStringSubmatch(string(text)); match != nil {
			s.env = append(s.env[:1], match[1])
			err = errors.Join(err, os.Remove(wrapper), os.Symlink(match[2], wrapper))
		}
	}
	return err
}

func (s *system) start() error {
	if err := os.Mkdir(s.dir, 0o755); err != nil {
		return err
	}
	return s.up()
}

func (s *system) check(err error) {
	if s.err == nil {
		s.err = err
	}
}

func (s *system) command(name string, args ...string) *exec.Cmd {
	if name != "curl" {
		name = filepath.Join(s.bin, name)
	}
	cmd := exec.Command(name, args...)
	cmd.Dir, cmd.Env = s.dir, slices.Concat(os.Environ(), s.env, []string{"PATH=" + s.bin + ":" + os.Getenv("PATH")})
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: s.user}
	return cmd
}

// give hands a file to the user who runs the commands.
func (s *system) give(path string) {
	if s.user != nil {
		s.check(os.Chown(path, int(s.user.Uid), int(s.user.Gid)))
	}
}

func (s *system) output(name string, args ...string) string {
	if s.err != nil {
		return ""
	}
	var stderr bytes.Buffer
	cmd := s.command(name, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		s.check(fmt.Errorf("%s %q: %w: %s", name, args, err, &stderr))
	}
	return strings.TrimSpace(string(out))
}

// time runs a command with its output thrown away, and returns the seconds that it took.
func (s *system) time(name string, args ...string) float64 {
	if s.err != nil {
		return 0
	}
	cmd := s.command(name, args...)
	began := time.Now()
	if err := cmd.Run(); err != nil {
		s.check(fmt.Errorf("%s %q: %w", name, args, err))
	}
	return time.Since(began).Seconds()
}

func (s *system) submit(args ...string) string {
	return s.output("sbatch", append([]string{"--parsable", "-o", "/dev/null"}, args...)...)
}

func (s *system) count(args ...string) int {
	return len(strings.Fields(s.output("squeue", append([]string{"-h", "-o", "%i"}, args...)...)))
}

// settle waits until no job runs, so that one sample's clean-up is not in the next.
func (s *system) settle() {
	for s.err == nil && s.count("-t", "R,CG") > 0 {
		time.Sleep(20 * time.Millisecond)
	}
}

// prepare leaves so many separate jobs waiting, and none running.
func (s *system) prepare(queued int) {
	have := s.count()
	if have > queued {
		s.output("scancel", "--me")
		have = 0
	}
	for i := have; i < queued; i++ {
		s.submit("--begin=now+1day", "-J", fmt.Sprint("job", i), "-n", fmt.Sprint(1+i%8), "--wrap", fmt.Sprint("echo ", i))
	}
	s.settle()
}

// memory returns a field of the controller's /proc/PID/status, in bytes.
func (s *system) memory(field string) float64 { return s.kilobytes(s.controller(), "status", field) }

// kilobytes reads a field in that unit from a file of /proc/PID, and returns it in bytes.
func (s *system) kilobytes(pid int, file, field string) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
	s.check(err)
	_, rest, _ := strings.Cut(string(status), field+":")
	var kilobytes float64
	_, err = fmt.Sscan(rest, &kilobytes)
	s.check(err)
	return 1024 * kilobytes
}
