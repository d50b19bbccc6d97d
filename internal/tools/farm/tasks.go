// Package farm runs a file of shell commands across the nodes of an allocation.
// It owns the list of tasks, the record of those that have ended, the choice of
// who runs which, and the worker that runs them on each node.
package farm

import (
	"bufio"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"strings"
)

// maxCommand is the most that the kernel passes as one argument.
const maxCommand = 128<<10 - 1

// Task is one command, known by its line in the file.
type Task struct {
	Line    int
	Command []byte
	// Attempts counts the times that it has run to its end.
	Attempts int `json:",omitempty"`
	// Stale means that it may have output from an earlier run.
	Stale bool `json:",omitempty"`
}

func (t Task) checksum() uint32 { return crc32.ChecksumIEEE(t.Command) }

// ReadTasks reads one command from each line that is neither blank nor a comment.
func ReadTasks(r io.Reader) ([]Task, error) {
	var tasks []Task
	lines, number := bufio.NewScanner(r), 1
	lines.Buffer(nil, maxCommand)
	for ; lines.Scan(); number++ {
		command := strings.Trim(strings.TrimPrefix(lines.Text(), "\ufeff"), " \t\r")
		switch {
		case strings.Contains(command, "\x00"):
			return nil, fmt.Errorf("line %d holds a NUL byte: the file must be plain text, not UTF-16", number)
		case strings.Contains(command, "\r"):
			return nil, fmt.Errorf("line %d holds a carriage return: lines must end with LF or CRLF", number)
		case command == "" || command[0] == '#':
		case (len(command)-len(strings.TrimRight(command, `\`)))%2 == 1:
			return nil, fmt.Errorf("line %d ends with a backslash: each task must be on one line", number)
		default:
			tasks = append(tasks, Task{Line: number, Command: []byte(command)})
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return nil, fmt.Errorf("line %d is longer than the limit of %d bytes", number, maxCommand)
	}
	return tasks, lines.Err()
}
