// Package keyvalue reads the Key=Value words of `scontrol create` and `scontrol update`, whose keys may be abbreviated.
//
// What the keys mean depends on what is edited: see nodeedit for nodes and resedit for reservations. A partition takes the
// keys of its line in slurm.conf, so conf.SetPartition edits it with the table that reads that file.
package keyvalue

import (
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
)

// Spells reports whether word is name or an abbreviation of it, in any case. A
// in name marks the shortest
// abbreviation: "job|id" is spelled by job, jobi and JobId.
func Spells(word, name string) bool {
	shortest, rest, _ := strings.Cut(name, "|")
	return len(word) >= len(shortest) && len(word) <= len(shortest+rest) && strings.EqualFold(word, (shortest + rest)[:len(word)])
}

// Take finds "KEY=VALUE" or "KEY VALUE" among words, and returns the value and the other words. key is written as for Spells.
func Take(words []string, key string) (value string, rest []string, found bool) {
	for i, word := range words {
		name, value, keyed := strings.Cut(word, "=")
		if !Spells(name, key) {
			continue
		}
		end := i + 1
		if !keyed && end < len(words) && !strings.Contains(words[end], "=") {
			value, end = words[end], end+1
		}
		return value, slices.Concat(words[:i], words[end:]), true
	}
	return "", words, false
}

// Settings splits each word at its first =.
func Settings(words []string) (settings []*api.Setting, err error) {
	for _, word := range words {
		key, value, keyed := strings.Cut(word, "=")
		if !keyed {
			return nil, InvalidInput(word)
		}
		settings = append(settings, &api.Setting{Key: key, Value: value})
	}
	return settings, nil
}

// Error is a refusal in the words of Slurm's scontrol, which prints these lines with no prefix.
type Error struct{ Lines []string }

func (e *Error) Error() string { return strings.Join(e.Lines, "\n") }

// Refuse returns an *Error.
func Refuse(lines ...string) error { return &Error{lines} }

// Aborted is the line that follows most refusals.
const Aborted = "Request aborted"

// InvalidInput refuses a word, with any further lines.
func InvalidInput(word string, more ...string) error {
	return &Error{append([]string{"Invalid input: " + word, Aborted}, more...)}
}

// Changes lists a request's own change and its further ones, each as a request of its own.
func Changes(req *api.ChangeRequest) []*api.ChangeRequest {
	all := []*api.ChangeRequest{{Verb: req.Verb, Name: req.Name, Settings: req.Settings}}
	for _, change := range req.Further {
		all = append(all, &api.ChangeRequest{Verb: change.GetVerb(), Name: change.GetName(), Settings: change.GetSettings()})
	}
	return all
}

// Names gives the name of each of a request's changes. reply is the name in its answer, which has those that were made up.
func Names(req *api.ChangeRequest, reply string) (names []string) {
	given := strings.Split(reply, ",")
	for i, change := range Changes(req) {
		if change.Name == "" && i < len(given) {
			change.Name = given[i]
		}
		names = append(names, change.Name)
	}
	return names
}
