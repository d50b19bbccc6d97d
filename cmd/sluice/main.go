// Sluice is a cluster workload manager that takes Slurm's commands. It runs the
// command that it is linked as, or else the one that its first argument names.
package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/cli/pilot"
	"github.com/sluice-hpc/sluice/internal/cli/resident"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
	"github.com/sluice-hpc/sluice/internal/slurm/outer"
)

func main() {
	command, args := pick(os.Args)
	if command != pilot.Command && command != pilot.Node && outer.InSlurm() {
		outer.Leave()
	}
	resident.StartIfWorthwhile(command)
	os.Exit(cli.Run(context.Background(), command, args))
}

func find(name string) *cli.Command {
	all := commands()
	if i := slices.IndexFunc(all, func(c *cli.Command) bool { return c.Name == name }); i >= 0 {
		return all[i]
	}
	return nil
}

// pick chooses the command by the name that the program was run under, as with a link called squeue, or else by the
// first argument. An unknown name goes to help, which suggests a near one.
func pick(argv []string) (*cli.Command, []string) {
	program, args := filepath.Base(argv[0]), argv[1:]
	if command := find(program); command != nil && command.Slurm {
		return command, args
	}
	if whyAbsent(program) != "" {
		return find("help"), []string{program}
	}
	if len(args) == 0 || args[0] == "-h" {
		return find("help"), nil
	}
	if command := find(strings.TrimPrefix(args[0], "--")); command != nil {
		return command, args[1:]
	}
	return find("help"), []string{"--", args[0]}
}

func version(_ context.Context, c *cli.Call) error {
	if _, _, err := c.Scan(nil, c.Args, getopt.Anywhere); err != nil {
		return err
	}
	fmt.Fprintln(c.Out, "sluice", api.Version)
	return nil
}

func help(_ context.Context, c *cli.Call) error {
	_, names, err := c.Scan(nil, c.Args, getopt.Anywhere)
	if err != nil {
		return err
	}
	listed := slices.DeleteFunc(commands(), func(c *cli.Command) bool { return c.Summary == "" })
	if len(names) == 0 {
		fmt.Fprint(c.Out, "Usage: sluice COMMAND [OPTIONS]\nA cluster workload manager that takes Slurm's commands.\n\n")
		for _, command := range listed {
			fmt.Fprintf(c.Out, "  %-17s %s\n", command.Name, command.Summary)
		}
		return nil
	}
	if command := find(names[0]); command != nil {
		c.Command = command
		c.Help()
		return nil
	}
	if reason := whyAbsent(names[0]); reason != "" {
		return fault.Hintf(fault.Kind(names[0]+" is not supported"), "%s", reason)
	}
	var valid []string
	for _, command := range listed {
		valid = append(valid, command.Name)
	}
	return fault.Unknown("unknown command; `sluice help` lists them", "command", names[0], valid)
}
