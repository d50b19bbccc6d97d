// Package slurmjson writes Slurm's JSON: the envelope that every reply of --json, --yaml and the REST API has, and the
// small types that recur in it. The packages under view say what goes inside.
package slurmjson

import (
	"bytes"
	"io"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/sluice-hpc/sluice/internal/slurm"
)

// The versions of Slurm's JSON. Commands write DataParser, and the REST API either.
const (
	DataParser   = "v0.0.45"
	FormerParser = "v0.0.44"
)

// Document is a reply that has yet to be written. A list may be too long to hold as text, so a Document is a function
// that writes its members one at a time. The zero Document has none of its own.
type Document struct{ members func(*writer) }

// Origin says who asked for a document, for its "meta" member.
type Origin struct {
	Cluster, User, Group string
	// Command is the command line.
	Command []string
	// Plugin is the part of the REST API that answers, such as "slurmctld", and Source the caller's address.
	Plugin, Source string
}

// Reply is what the REST API adds to a document. Its Origin, Errors and Warnings are read only once the document's own members
// are written, so they can tell of a list that broke off.
type Reply struct {
	Origin
	Parser string
	// Shape fits each Object of the list under key to the Parser.
	Shape    func(key string, item Object)
	Errors   []Error
	Warnings []Warning
}

// Error says why a request failed.
type Error struct {
	Description string `json:"description"`
	Number      int    `json:"error_number"`
	Error       string `json:"error"`
	Source      string `json:"source"`
}

// Warning tells of a part of a request that had no effect, or another than was asked.
type Warning struct {
	Description string `json:"description"`
	Source      string `json:"source"`
}

// ListOf returns a document with the items as a list under key, and the present time under each of stamps.
func ListOf[V any](key string, items iter.Seq[V], stamps ...string) Document {
	return listOf(key, items, stamps, func(w *writer, item V) []byte {
		if o, ok := any(item).(Object); ok && w.shape != nil {
			w.shape(key, o)
		}
		return w.marshal(item)
	})
}

// EncodedListOf is ListOf for objects whose members an Encoder writes.
func EncodedListOf[V any](key string, items iter.Seq[V], members func(V, *Encoder), stamps ...string) Document {
	return listOf(key, items, stamps, func(w *writer, item V) []byte {
		e := &w.encoder
		e.buffer = e.buffer[:0]
		e.Object("", func() { members(item, e) })
		return e.buffer
	})
}

func listOf[V any](key string, items iter.Seq[V], stamps []string, encode func(*writer, V) []byte) Document {
	return Document{func(w *writer) {
		w.key(key)
		w.put("[")
		empty := true
		for item := range items {
			if !empty {
				w.put(",")
			}
			w.newLine(2)
			if w.value(encode(w, item), 2); w.err != nil {
				return
			}
			empty = false
		}
		if !empty {
			w.newLine(1)
		}
		w.put("]")
		for _, stamp := range stamps {
			w.member(stamp, Set(time.Now().Unix()))
		}
	}}
}

// ValueOf returns a document with one value under key.
func ValueOf[V any](key string, value V) Document { return MembersOf(Object{key: value}) }

// MembersOf returns a document with the members of an object.
func MembersOf(o Object) Document {
	return Document{func(w *writer) {
		for _, key := range slices.Sorted(maps.Keys(o)) {
			w.member(key, o[key])
		}
	}}
}

// WriteJSON writes the document's own members, then the meta, errors and warnings that every document has.
func (d Document) WriteJSON(w io.Writer, origin Origin) error {
	return d.write(&writer{to: w, indent: "  "}, &Reply{Origin: origin, Parser: DataParser})
}

// WriteReply is WriteJSON for the REST API, on one line.
func (d Document) WriteReply(w io.Writer, reply *Reply) error { return d.write(&writer{to: w}, reply) }

func (d Document) write(w *writer, reply *Reply) error {
	w.encoder.Parser, w.shape = reply.Parser, reply.Shape
	w.put("{")
	if d.members != nil {
		d.members(w)
	}
	w.member("meta", newMeta(reply))
	w.member("errors", List(reply.Errors))
	w.member("warnings", List(reply.Warnings))
	w.newLine(0)
	w.put("}\n")
	return w.err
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

func newMeta(origin *Reply) meta {
	m := meta{
		Plugin: map[string]string{
			"type":               "",
			"name":               "",
			"data_parser":        "data_parser/" + origin.Parser,
			"accounting_storage": "accounting_storage/slurmdbd",
		},
		Client:  map[string]string{"source": origin.Source, "user": origin.User, "group": origin.Group},
		Command: List(origin.Command),
	}
	if origin.Plugin != "" {
		m.Plugin["type"], m.Plugin["name"] = "openapi/"+origin.Plugin, "Slurm OpenAPI "+origin.Plugin
	}
	version := strings.Split(slurm.Version, ".")
	m.Slurm.Version = map[string]string{"major": version[0], "minor": version[1], "micro": version[2]}
	m.Slurm.Release, m.Slurm.Cluster = slurm.Version, origin.Cluster
	return m
}
