// Package getopt reads command lines as GNU getopt_long does, with its
// messages: scripts rely on unique prefixes, bundles and glued values.
package getopt

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// Spec describes an option, for parsing and for help.
type Spec struct {
	Long  string
	Short rune
	// Aliases are other long names, which help leaves out.
	Aliases []string
	// Value names the option's value in help. If it is empty, the option takes none.
	Value string
	// Optional means that a value counts only if it is glued on.
	Optional bool
	// Help is one line. If it is empty, the option is not listed.
	Help string
	// Variable names an environment variable that stands for the option.
	Variable string
	// Absent says why Sluice lacks the option. It then gets a note or, if Refused, an error.
	Absent  string
	Refused bool
}

// Match is one use of the option at Index among the specs.
type Match struct {
	Index int
	// Value is empty for an option that was given none.
	Value string
}

// Order says where options may stand.
type Order bool

// The two orders.
const (
	// Anywhere allows options after operands.
	Anywhere Order = false
	// First ends the options at the first operand, as a command to run needs.
	First Order = true
)

// Error is a mistake on a command line, in getopt's words.
type Error struct {
	Message string
	// Unknown is the long name that matched nothing, if that is the mistake.
	Unknown string
}

func (e *Error) Error() string { return e.Message }

func errorf(format string, args ...any) *Error { return &Error{Message: fmt.Sprintf(format, args...)} }

// Scan splits args into options, in the order given, and operands. Its error is an *Error.
func Scan(specs []Spec, args []string, order Order) (matches []Match, operands []string, err error) {
	s := scanner{specs: specs, args: args}
	for len(s.args) > 0 {
		word := s.args[0]
		switch {
		case word == "--":
			return s.matches, append(operands, s.args[1:]...), nil
		case strings.HasPrefix(word, "--"):
			err = s.long(s.next()[2:])
		case len(word) > 1 && word[0] == '-':
			err = s.bundle(s.next()[1:])
		case order == First:
			return s.matches, s.args, nil
		default:
			operands = append(operands, s.next())
		}
		if err != nil {
			return nil, nil, err
		}
	}
	return s.matches, operands, nil
}

type scanner struct {
	specs   []Spec
	args    []string
	matches []Match
}

func (s *scanner) next() string {
	word := s.args[0]
	s.args = s.args[1:]
	return word
}

// long reads "name" or "name=value", which followed two dashes.
func (s *scanner) long(word string) error {
	name, value, glued := strings.Cut(word, "=")
	index, err := s.find(name, word)
	if err != nil {
		return err
	}
	switch spec := &s.specs[index]; {
	case spec.Value == "" && glued:
		return errorf("option '--%s' doesn't allow an argument", spec.Long)
	case spec.Value != "" && !spec.Optional && !glued:
		if len(s.args) == 0 {
			return errorf("option '--%s' requires an argument", spec.Long)
		}
		value = s.next()
	}
	s.matches = append(s.matches, Match{index, value})
	return nil
}

// find returns the option that name spells in full, or else the only one that it begins.
func (s *scanner) find(name, word string) (int, error) {
	var begun []int
	begins := func(long string) bool { return name != "" && strings.HasPrefix(long, name) }
	for i := range s.specs {
		spec := &s.specs[i]
		if name != "" && spec.Long == name || slices.Contains(spec.Aliases, name) {
			return i, nil
		}
		if begins(spec.Long) || slices.ContainsFunc(spec.Aliases, begins) {
			begun = append(begun, i)
		}
	}
	switch len(begun) {
	case 0:
		return 0, &Error{Message: fmt.Sprintf("unrecognized option '--%s'", word), Unknown: name}
	case 1:
		return begun[0], nil
	}
	var names strings.Builder
	for _, i := range begun {
		fmt.Fprintf(&names, " '--%s'", s.specs[i].Long)
	}
	return 0, errorf("option '--%s' is ambiguous; possibilities:%s", word, &names)
}

// bundle reads the letters that followed one dash. The first that takes a value takes the rest of them as that value.
func (s *scanner) bundle(letters string) error {
	for letters != "" {
		letter, size := utf8.DecodeRuneInString(letters)
		letters = letters[size:]
		index := slices.IndexFunc(s.specs, func(spec Spec) bool { return letter != 0 && spec.Short == letter })
		if index < 0 {
			return errorf("invalid option -- '%c'", letter)
		}
		spec, value := &s.specs[index], ""
		if spec.Value != "" {
			value, letters = letters, ""
			if value == "" && !spec.Optional {
				if len(s.args) == 0 {
					return errorf("option requires an argument -- '%c'", letter)
				}
				value = s.next()
			}
		}
		s.matches = append(s.matches, Match{index, value})
	}
	return nil
}
