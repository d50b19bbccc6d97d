// Package traffic is `sluice traffic`, which shows what `srun --traffic` counted.
package traffic

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
	"github.com/sluice-hpc/sluice/internal/tools/traffic"
)

// Command is `sluice traffic`.
var Command = &cli.Command{
	Name:     "traffic",
	Summary:  "Show the messages between the ranks of a step run with srun --traffic.",
	Operands: "JOB[.STEP]",
	Details:  "With no STEP, the job's last counted step is shown. The heat map is an SVG picture.",
	Options:  func() []getopt.Spec { return cli.Specs(options()) },
	Run:      run,
}

type settings struct {
	forms []traffic.Form
	dir   string
}

func options() []cli.Option[settings] {
	return []cli.Option[settings]{
		{
			Spec: getopt.Spec{Long: "format", Short: 'f', Value: "FORMS", Help: "matrix (the default), table, dot or heatmap"},
			Set:  (*settings).setForms,
		},
		{
			Spec: getopt.Spec{
				Long: "dir", Short: 'D', Value: "DIR", Help: "where srun ran, if neither here nor in the job's working directory",
			},
			Set: func(s *settings, value string) error { s.dir = value; return nil },
		},
	}
}

func (s *settings) setForms(value string) error {
	s.forms = nil
	for name := range strings.SplitSeq(value, ",") {
		i := slices.IndexFunc(traffic.Forms, func(form traffic.Form) bool { return form.Name == name })
		if i < 0 {
			return fmt.Errorf("%q is not matrix, table, dot or heatmap", name)
		}
		s.forms = append(s.forms, traffic.Forms[i])
	}
	return nil
}

func run(ctx context.Context, c *cli.Call) error {
	var s settings
	_ = s.setForms("matrix")
	operands, err := cli.Parse(c, options(), &s, getopt.Anywhere)
	if err != nil {
		return err
	}
	if len(operands) != 1 {
		return errors.New("name one job or step, such as 17 or 17.0")
	}
	path, err := find(ctx, operands[0], s.dir)
	if err != nil {
		return err
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	statistics, err := traffic.Read(file)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	for _, form := range s.forms {
		form.Write(statistics, c.Out)
	}
	return nil
}

func find(ctx context.Context, id, dir string) (string, error) {
	job, step, _ := strings.Cut(id, ".")
	path := findIn(filepath.Clean(dir), job, step)
	if path == "" && dir == "" {
		// Look in the job's working directory. The files are named by the raw job id, which for an array's task is not
		// the id that the user typed, so sacct is asked for both.
		out, _ := exec.CommandContext(ctx, "/proc/self/exe", "sacct", "-XnP", "--format=JobIDRaw,WorkDir", "--jobs="+job).Output()
		line, _, _ := strings.Cut(string(out), "\n")
		if number, workDir, ok := strings.Cut(line, "|"); ok {
			path = findIn(workDir, number, step)
		}
	}
	if path == "" {
		return "", fault.Hintf(fault.Kind("no message statistics for "+id),
			"a step run with srun --traffic saves them in srun's directory when it calls MPI_Finalize; "+
				"--dir names that directory")
	}
	return path, nil
}

// findIn returns the file of a step, or of the job's last step that has one.
func findIn(dir, job, step string) (path string) {
	before, after, _ := strings.Cut(traffic.FileName(job, "*"), "*")
	entries, _ := os.ReadDir(dir)
	last := -1
	for _, entry := range entries {
		found := strings.TrimSuffix(strings.TrimPrefix(entry.Name(), before), after)
		number, err := strconv.Atoi(found)
		if err == nil && entry.Name() == traffic.FileName(job, found) && number > last && (step == "" || step == found) {
			path, last = filepath.Join(dir, entry.Name()), number
		}
	}
	return path
}
