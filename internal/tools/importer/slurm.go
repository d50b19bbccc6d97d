package importer

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/internal/base/fault"
)

// The failures of a Slurm.
const (
	unanswered fault.Kind = "Slurm did not answer"
	unreadable fault.Kind = "Slurm's answer cannot be read"
)

// Slurm is where a Slurm cluster's commands and configuration are. What is empty is found as the commands themselves would.
type Slurm struct{ Bin, Conf string }

func (s Slurm) find(name string) (string, error) {
	const advice = "name the folder of Slurm's own commands with --slurm-bin"
	if s.Bin != "" {
		name = filepath.Join(s.Bin, name)
	}
	path, err := exec.LookPath(name)
	if err != nil {
		return "", fault.Hintf("Slurm's commands were not found", "%v", err).Hintf(advice)
	}
	found, _ := os.Stat(path) // LookPath has just done that
	if self, err := os.Stat("/proc/self/exe"); err == nil && os.SameFile(self, found) {
		return "", fault.Hintf(fault.Kind(path+" is Sluice's"), advice)
	}
	return path, nil
}

// environment leaves out the variables by which people change what the commands list, and how.
func (s Slurm) environment() []string {
	environment := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		prefix, _, _ := strings.Cut(entry, "_")
		return slices.Contains([]string{"SLURM", "SACCT", "SACCTMGR", "SQUEUE", "SCONTROL"}, prefix) &&
			!strings.HasPrefix(entry, "SLURM_CONF") && !strings.HasPrefix(entry, "SLURM_JWT=")
	})
	if s.Conf != "" {
		environment = append(environment, "SLURM_CONF="+s.Conf)
	}
	// In UTC no hour comes twice.
	return append(environment, "SLURM_TIME_FORMAT=%s", "SLURM_BITSTR_LEN=0", "TZ=UTC", "LC_ALL=C")
}

// stream runs a command, and has read take its output as that comes.
func (s Slurm) stream(ctx context.Context, read func(io.Reader) error, name string, args ...string) error {
	path, err := s.find(name)
	if err != nil {
		return err
	}
	var complaints bytes.Buffer
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Env, cmd.Stderr = s.environment(), &complaints
	out, err := cmd.StdoutPipe()
	if err := cmp.Or(err, cmd.Start()); err != nil {
		return err
	}
	readErr := read(out)
	if readErr == nil {
		_, _ = io.Copy(io.Discard, out) // Wait tells of a failure
	}
	out.Close()
	// A command that is cut off dies of the closed pipe, which is not the cause.
	err = cmd.Wait()
	if exit, ok := errors.AsType[*exec.ExitError](err); ctx.Err() == nil && ok && (readErr == nil || exit.Exited()) {
		return fault.Hintf(unanswered, "%s: %s", path, cmp.Or(strings.TrimSpace(complaints.String()), err.Error()))
	}
	return cmp.Or(ctx.Err(), readErr, err)
}

func (s Slurm) output(ctx context.Context, name string, args ...string) (string, error) {
	var out strings.Builder
	err := s.stream(ctx, func(r io.Reader) error { _, err := io.Copy(&out, r); return err }, name, args...)
	return out.String(), err
}

// settings returns what `scontrol show config` lists.
func (s Slurm) settings(ctx context.Context) (map[string]string, error) {
	if _, err := os.Stat(s.Conf); s.Conf != "" && err != nil {
		return nil, err // Slurm's commands would wait a minute for the file to appear
	}
	out, err := s.output(ctx, "scontrol", "show", "config")
	settings := map[string]string{}
	for line := range strings.Lines(out) {
		if key, value, found := strings.Cut(line, "="); found {
			settings[strings.TrimSpace(key)] = strings.TrimSpace(value)
		}
	}
	return settings, err
}

// keyedWords reads the Key=Value words of a line of `scontrol --oneliner`. Of a key that comes twice, the first counts.
func keyedWords(line string) map[string]string {
	values := map[string]string{}
	for word := range strings.FieldsSeq(line) {
		key, value, _ := strings.Cut(word, "=")
		if _, seen := values[key]; !seen {
			values[key] = strings.TrimSuffix(value, "(null)")
		}
	}
	return values
}
