// Package slurmjson writes Slurm's JSON: the envelope that every --json and --yaml reply has, and the small types that
// recur in it. The packages under view say what goes inside.
package slurmjson

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"strings"
	"time"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/sluice-hpc/sluice/internal/slurm"
)

// DataParser names the version of Slurm's JSON that we write.
const DataParser = "v0.0.45"

// Document is a reply that has yet to be written. A list may be too long to hold as text, so a Document is a function
// that writes its members one at a time.
type Document struct{ members func(io.Writer) error }

// Origin says who asked for a document, for its "meta" member.
type Origin struct {
	Cluster, User, Group string
	// Command is the command line.
	Command []string
}

// ListOf returns a document with the items as a list under key, and the present time under each of stamps.
func ListOf[V any](key string, items iter.Seq[V], stamps ...string) Document {
	return Document{func(w io.Writer) error {
		fmt.Fprintf(w, "\n  %q: [", key)
		separator, end := "\n    ", "]"
		for item := range items {
			text, err := json.MarshalIndent(item, "    ", "  ")
			if err != nil {
				return err
			}
			fmt.Fprint(w, separator, escapeControls(text))
			separator, end = ",\n    ", "\n  ]"
		}
		fmt.Fprint(w, end, ",")
		for _, stamp := range stamps {
			if err := writeMember(w, stamp, Set(time.Now().Unix())); err != nil {
				return err
			}
		}
		return nil
	}}
}

// ValueOf returns a document with one value under key.
func ValueOf[V any](key string, value V) Document {
	return Document{func(w io.Writer) error { return writeMember(w, key, value) }}
}

// WriteJSON writes the document's own members, then the meta, errors and warnings that every document has.
func (d Document) WriteJSON(w io.Writer, origin Origin) error {
	fmt.Fprint(w, "{")
	membersErr := d.members(w)
	metaErr := writeMember(w, "meta", newMeta(origin))
	fmt.Fprint(w, "\n  \"errors\": [],\n  \"warnings\": []\n}\n")
	return cmp.Or(membersErr, metaErr)
}

// WriteYAML writes the same as YAML. It converts the JSON, and so holds the whole document in memory.
func (d Document) WriteYAML(w io.Writer, origin Origin) error {
	var text bytes.Buffer
	if err := d.WriteJSON(&text, origin); err != nil {
		return err
	}
	var root yaml.Node
	if err := yaml.Unmarshal(text.Bytes(), &root); err != nil {
		return err
	}
	unfold(&root)
	encoder := yaml.NewEncoder(w)
	encoder.SetIndent(2)
	if err := encoder.Encode(&root); err != nil {
		return err
	}
	return encoder.Close()
}

func writeMember[V any](w io.Writer, key string, value V) error {
	text, err := json.MarshalIndent(value, "  ", "  ")
	fmt.Fprintf(w, "\n  %q: %s,", key, escapeControls(text))
	return err
}

// unfold gives a YAML tree that was parsed from JSON the usual indented style. Keys lose their quotes.
// Values keep theirs, or a parser of YAML 1.1 would read NO as false.
func unfold(n *yaml.Node) {
	n.Style &^= yaml.FlowStyle
	for i, child := range n.Content {
		unfold(child)
		if n.Kind == yaml.MappingNode && i%2 == 0 {
			child.Style = 0
		}
	}
}

// escapeControls escapes DEL and the C1 control characters (U+007F to U+009F). JSON allows them bare,
// but a terminal may obey them.
func escapeControls(text []byte) string {
	// In UTF-8 all but DEL begin with 0xc2.
	if bytes.IndexByte(text, 0x7f) < 0 && bytes.IndexByte(text, 0xc2) < 0 {
		return string(text)
	}
	out := make([]byte, 0, len(text))
	for _, r := range string(text) {
		if 0x7f <= r && r <= 0x9f {
			out = fmt.Appendf(out, `\u%04x`, r)
		} else {
			out = utf8.AppendRune(out, r)
		}
	}
	return string(out)
}

type meta struct {
	Plugin  map[string]string `json:"plugin"`
	Client  map[string]string `json:"client"`
	Command []string          `json:"command"`
	Slurm   struct {
		Version map[string]string `json:"version"`
		Release string            `json:"release"`
		Cluster string            `json:"cluster"`
	} `json:"slurm"`
}

func newMeta(origin Origin) meta {
	m := meta{
		Plugin: map[string]string{
			"type":               "",
			"name":               "",
			"data_parser":        "data_parser/" + DataParser,
			"accounting_storage": "accounting_storage/slurmdbd",
		},
		Client:  map[string]string{"source": "", "user": origin.User, "group": origin.Group},
		Command: origin.Command,
	}
	version := strings.Split(slurm.Version, ".")
	m.Slurm.Version = map[string]string{"major": version[0], "minor": version[1], "micro": version[2]}
	m.Slurm.Release, m.Slurm.Cluster = slurm.Version, origin.Cluster
	return m
}
