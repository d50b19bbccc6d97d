package cluster

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/sluice-hpc/sluice/internal/cli"
)

// Link returns `sluice link`. all lists the commands, of which Slurm's each get a link.
func Link(all func() []*cli.Command) *cli.Command {
	return &cli.Command{
		Name: "link", Summary: "Make sluice, sbatch, srun and the rest in a folder, as links to this program.",
		Operands: "FOLDER",
		Run: func(_ context.Context, c *cli.Call) error {
			operands, err := parseOperands(c, nil, &struct{}{}, 1)
			if err != nil {
				return err
			}
			return link(operands[0], all())
		},
	}
}

// link makes the links. It first checks every name, so that it changes nothing if another program has one of them.
func link(dir string, commands []*cli.Command) error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	var paths []string
	for _, command := range commands {
		if !command.Slurm {
			continue
		}
		path := filepath.Join(dir, command.Name)
		target, _ := os.Readlink(path)
		if _, err := os.Lstat(path); err == nil && target != program && filepath.Base(target) != "sluice" {
			return fmt.Errorf("%s is another program; remove it, or choose another folder", path)
		}
		paths = append(paths, path)
	}
	// The manual and the hints say `sluice`, and the program may be in a folder that is not on the PATH.
	own := filepath.Join(dir, "sluice")
	if info, err := os.Lstat(own); err != nil || info.Mode().Type() == os.ModeSymlink {
		paths = append(paths, own)
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	for _, path := range paths {
		_ = os.Remove(path) // if it stays, Symlink says so
		if err := os.Symlink(program, path); err != nil {
			return err
		}
	}
	return nil
}
