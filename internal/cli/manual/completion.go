package manual

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/cli"
)

// Completion returns the command that prints a shell's completion for the commands.
func Completion(commands func() []*cli.Command) *cli.Command {
	return &cli.Command{
		Name: "completion", Summary: "Print completion for bash, zsh or fish.", Operands: "SHELL",
		Details: "For example, in ~/.bashrc:  . <(sluice completion bash)",
		Run: func(_ context.Context, c *cli.Call) error {
			shell, err := operand(c, "bash, zsh or fish")
			switch {
			case err != nil:
				return err
			case shell == "bash":
				bash(c.Out, listed(commands()))
			case shell == "zsh":
				zsh(c.Out, listed(commands()))
			case shell == "fish":
				fish(c.Out, listed(commands()))
			default:
				return fault.Unknown("unknown shell", "completion for", shell, []string{"bash", "zsh", "fish"})
			}
			return nil
		},
	}
}

// names returns the commands' names, and the programs that they run as.
func names(commands []*cli.Command) (all, programs string) {
	programs = "sluice"
	for _, c := range commands {
		all += " " + c.Name
		if c.Slurm {
			programs += " " + c.Name
		}
	}
	return all, programs
}

// optionCases writes a case statement, the same in bash and zsh, that sets $options for $command.
func optionCases(w io.Writer, commands []*cli.Command) {
	fmt.Fprintln(w, "\tcase $command in")
	for _, c := range commands {
		fmt.Fprintf(w, "\t%s) options='", c.Name)
		for _, spec := range c.Listed() {
			if spec.Long != "" {
				fmt.Fprint(w, " --", spec.Long)
			}
		}
		fmt.Fprintln(w, "' ;;")
	}
	fmt.Fprintln(w, "\tesac")
}

func bash(w io.Writer, commands []*cli.Command) {
	all, programs := names(commands)
	fmt.Fprintf(w, `_sluice() {
	local command=${1##*/} options=
	if [[ $command == sluice ]]; then
		((COMP_CWORD == 1)) && { mapfile -t COMPREPLY < <(compgen -W '%s' -- "$2"); return; }
		command=${COMP_WORDS[1]}
	fi
	[[ $2 == -* ]] || return
`, all)
	optionCases(w, commands)
	fmt.Fprintf(w, "\tmapfile -t COMPREPLY < <(compgen -W \"$options\" -- \"$2\")\n}\ncomplete -o default -F _sluice %s\n",
		programs)
}

func zsh(w io.Writer, commands []*cli.Command) {
	all, programs := names(commands)
	// zsh has a parameter of its own called options, which -h hides.
	fmt.Fprintf(w, `#compdef %s
_sluice() {
	local command=${words[1]:t}
	local -h options=
	if [[ $command == sluice ]]; then
		((CURRENT == 2)) && { compadd --%s; return; }
		command=${words[2]}
	fi
	[[ $PREFIX == -* ]] || { _files; return; }
`, programs, all)
	optionCases(w, commands)
	fmt.Fprintf(w, "\tcompadd -- ${=options}\n}\nif [[ $funcstack[1] == _sluice ]]; then _sluice; else compdef _sluice %s; fi\n",
		programs)
}

func fish(w io.Writer, commands []*cli.Command) {
	quote := func(text string) string { return "'" + strings.NewReplacer(`\`, `\\`, "'", `\'`).Replace(text) + "'" }
	for _, c := range commands {
		fmt.Fprintf(w, "complete -c sluice -f -n __fish_use_subcommand -a %s -d %s\n", c.Name, quote(c.Summary))
		for _, spec := range c.Listed() {
			if spec.Long == "" {
				continue
			}
			option := "-l " + spec.Long + " -d " + quote(spec.Help)
			if spec.Value != "" && !spec.Optional {
				option += " -r"
			}
			fmt.Fprintf(w, "complete -c sluice -n '__fish_seen_subcommand_from %s' %s\n", c.Name, option)
			if c.Slurm {
				fmt.Fprintf(w, "complete -c %s %s\n", c.Name, option)
			}
		}
	}
}
