// Package jobenv makes the variables by which Slurm tells a program about its
// job, its step and its task. It does no I/O.
package jobenv

import (
	"slices"
	"strconv"
	"strings"
)

// Env is an environment as a process gets it: NAME=value.
type Env []string

// Get returns the value of a variable.
func (e Env) Get(name string) (string, bool) {
	for _, entry := range slices.Backward(e) {
		if n, value, _ := strings.Cut(entry, "="); n == name {
			return value, true
		}
	}
	return "", false
}

// With returns a copy in which the entries of changes replace those of the same name.
func (e Env) With(changes Env) Env {
	last := make(map[string]int, len(changes))
	for i, entry := range changes {
		last[nameOf(entry)] = i
	}
	out := make(Env, 0, len(e)+len(changes))
	for _, entry := range e {
		if _, replaced := last[nameOf(entry)]; !replaced {
			out = append(out, entry)
		}
	}
	for i, entry := range changes {
		if last[nameOf(entry)] == i {
			out = append(out, entry)
		}
	}
	return out
}

// Without returns a copy that lacks the variables whose names match.
func (e Env) Without(match func(name string) bool) Env {
	return slices.DeleteFunc(slices.Clone(e), func(entry string) bool { return match(nameOf(entry)) })
}

// InDirectory corrects PWD, if it is set, for a process that starts in dir.
func (e Env) InDirectory(dir string) Env {
	if old, ok := e.Get("PWD"); !ok || old == dir {
		return e
	}
	return e.With(Env{"PWD=" + dir})
}

func nameOf(entry string) string {
	name, _, _ := strings.Cut(entry, "=")
	return name
}

// set adds a variable under each of the names.
func (e *Env) set(value string, names ...string) {
	for _, name := range names {
		*e = append(*e, name+"="+value)
	}
}

// setIfGiven is set for a value that may be missing: empty, or 0.
func (e *Env) setIfGiven(value string, names ...string) {
	if value != "" && value != "0" {
		e.set(value, names...)
	}
}

func number[N int | int32 | int64 | uint32 | uint64](n N) string {
	return strconv.FormatInt(int64(n), 10)
}

func list[N int | uint32](numbers []N, offset N) string {
	words := make([]string, len(numbers))
	for i, n := range numbers {
		words[i] = number(n + offset)
	}
	return strings.Join(words, ",")
}

// repeats writes counts by node as Slurm does: 4(x2),1.
func repeats(counts []int) string {
	var words []string
	for i := 0; i < len(counts); {
		n := 1
		for i+n < len(counts) && counts[i+n] == counts[i] {
			n++
		}
		word := number(counts[i])
		if n > 1 {
			word += "(x" + number(n) + ")"
		}
		words, i = append(words, word), i+n
	}
	return strings.Join(words, ",")
}
