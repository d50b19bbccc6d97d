// Package crontab reads the files of scrontab.
package crontab

import (
	"fmt"
	"strings"
	"unicode"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/cron"
)

// Entry is one recurring job.
type Entry struct {
	// Lines are those of its options and then its own, counting from 1.
	Lines    []uint32
	Schedule string
	// Command has the file's variables filled in.
	Command string
	// Directives has its options as #SBATCH lines, each on the line where the file has it, so that errors name that.
	Directives string
}

// Parse returns a file's entries.
func Parse(text string) (entries []Entry, err error) {
	variables := map[string]string{}
	var next Entry
	for i, line := range strings.Split(text, "\n") {
		line = strings.TrimSpace(line)
		options, isOption := strings.CutPrefix(line, "#SCRON")
		name, value, isVariable := strings.Cut(line, "=")
		name = strings.TrimSpace(name)
		switch {
		case isOption && (options == "" || unicode.IsSpace(rune(options[0]))):
			next.Directives += strings.Repeat("\n", i-strings.Count(next.Directives, "\n")) + "#SBATCH" + options
			next.Lines = append(next.Lines, uint32(i+1))
		case line == "" || line[0] == '#':
		case isVariable && name != "" && nameLength(name) == len(name):
			variables[name] = unquote(strings.TrimSpace(value))
		default:
			next.Schedule, next.Command = split(line)
			if _, err := cron.Parse(next.Schedule); err != nil {
				return nil, fmt.Errorf("line %d: %w", i+1, err)
			}
			if next.Command == "" {
				return nil, fmt.Errorf("line %d: no command follows the schedule", i+1)
			}
			next.Command, next.Lines = expand(next.Command, variables), append(next.Lines, uint32(i+1))
			entries, next = append(entries, next), Entry{}
		}
	}
	if len(next.Lines) > 0 {
		return nil, fmt.Errorf("line %d: no entry follows this #SCRON", next.Lines[0])
	}
	return entries, nil
}

func split(line string) (schedule, command string) {
	count := 5
	if line[0] == '@' {
		count = 1
	}
	fields := strings.Fields(line)
	fields = fields[:min(count, len(fields))]
	for _, field := range fields {
		line = strings.TrimSpace(strings.TrimPrefix(line, field))
	}
	return strings.Join(fields, " "), line
}

// nameLength is how much of the start of text is a variable's name.
func nameLength(text string) int {
	for i, r := range text {
		if r != '_' && !unicode.IsLetter(r) && (i == 0 || !unicode.IsDigit(r)) {
			return i
		}
	}
	return len(text)
}

func unquote(value string) string {
	if n := len(value); n >= 2 && value[0] == value[n-1] && (value[0] == '"' || value[0] == '\'') {
		return value[1 : n-1]
	}
	return value
}

// expand fills in $NAME and ${NAME} where the file defines them, and leaves the rest for the job's shell.
func expand(command string, variables map[string]string) string {
	parts := strings.Split(command, "$")
	for i, part := range parts[1:] {
		name, rest := part[:nameLength(part)], part[nameLength(part):]
		if inner, braced := strings.CutPrefix(part, "{"); braced {
			name, rest, _ = strings.Cut(inner, "}")
		}
		if value, defined := variables[name]; defined {
			parts[i+1] = value + rest
		} else {
			parts[i+1] = "$" + part
		}
	}
	return strings.Join(parts, "")
}

// Text is a crontab as it is listed and edited. A cancelled entry is a comment, so that the next edit does not revive it.
func Text(tab *api.Crontab) string {
	lines := strings.Split(tab.Text, "\n")
	for _, entry := range tab.Entries {
		for _, n := range entry.Lines {
			if entry.JobId == 0 && n >= 1 && int(n) <= len(lines) {
				lines[n-1] = "#DISABLED: " + lines[n-1]
			}
		}
	}
	return strings.Join(lines, "\n")
}
