package format

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"math"
	"os"
	"strings"
	"syscall"
	"time"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/base/users"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
)

// DataParser names the version of Slurm's JSON that we write.
const DataParser = "v0.0.45"

// DataOptions returns --json and --yaml. Both switch on the same field; JSON and JSONValue tell them apart.
func DataOptions[T any](on func(*T) *bool) (options []cli.Option[T]) {
	for _, language := range []string{"json", "yaml"} {
		spec := getopt.Spec{Long: language, Value: "PARSER", Optional: true, Help: "write " + strings.ToUpper(language)}
		options = append(options, cli.Option[T]{Spec: spec, Set: func(target *T, value string) error {
			*on(target) = true
			if name := strings.TrimPrefix(value, "data_parser/"); name != "" && name != "latest" && name != DataParser {
				return fault.Hintf("unsupported data parser", "--%s=%s is not available; Sluice writes %s", language, value, DataParser)
			}
			return nil
		}})
	}
	return options
}

// Number is a number that may be unset or have no bound.
type Number struct {
	Set      bool  `json:"set"`
	Infinite bool  `json:"infinite"`
	Number   int64 `json:"number"`
}

// Set returns a number that is set, even if it is zero.
func Set[N Integer](n N) Number { return Number{Set: true, Number: int64(n)} }

// Optional returns a number for which zero means unset, and units.Unlimited no bound.
func Optional[N Integer](n N) Number {
	if int64(n) == units.Unlimited {
		return Number{Infinite: true}
	}
	return Number{Set: n != 0, Number: int64(n)}
}

// Bound returns a limit for which zero means no bound.
func Bound[N Integer](n N) Number { return Optional(cmp.Or(int64(n), units.Unlimited)) }

// Real is a Number that need not be whole.
type Real struct {
	Set      bool    `json:"set"`
	Infinite bool    `json:"infinite"`
	Number   float64 `json:"number"`
}

// SetReal returns a number that is set, unless it is infinite.
func SetReal(n float64) Real {
	if math.IsInf(n, 0) {
		return Real{Infinite: true}
	}
	return Real{Set: true, Number: n}
}

// Minutes is Optional for a duration in seconds, which JSON has in minutes.
func Minutes(seconds int64) Number {
	if seconds > 0 {
		return Set((seconds + 59) / 60)
	}
	return Optional(seconds)
}

// ExitCode is how a job or step ended.
type ExitCode struct {
	Status     []string `json:"status"`
	ReturnCode Number   `json:"return_code"`
	Signal     struct {
		ID   Number `json:"id"`
		Name string `json:"name"`
	} `json:"signal"`
}

// Exited describes an exit with a code or, if signal is not zero, by a signal.
func Exited[N Integer](code, signal N) ExitCode {
	e := ExitCode{Status: []string{Either(code == 0, "SUCCESS", "ERROR")}, ReturnCode: Set(code)}
	if signal != 0 {
		e = ExitCode{Status: []string{"SIGNALED"}}
		e.Signal.ID, e.Signal.Name = Set(signal), units.SignalName(syscall.Signal(signal))
	}
	return e
}

// List returns items, but never nil, which JSON would have as null.
func List[T any](items []T) []T {
	if items == nil {
		return []T{}
	}
	return items
}

// Each converts records one at a time, for JSON.
func Each[T, V any](records []T, convert func(T) V) iter.Seq[V] {
	return func(yield func(V) bool) {
		for _, record := range records {
			if !yield(convert(record)) {
				return
			}
		}
	}
}

// JSON writes Slurm's document: the items as a list under key, the present time
// under each of stamps, then meta, errors and warnings. Unless --yaml was given, it holds one item in memory at a time.
func JSON[V any](c *cli.Call, cluster, key string, items iter.Seq[V], stamps ...string) error {
	return document(c, cluster, func(w io.Writer) error {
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
	})
}

// JSONValue writes Slurm's document with one value under key.
func JSONValue[V any](c *cli.Call, cluster, key string, value V) error {
	return document(c, cluster, func(w io.Writer) error { return writeMember(w, key, value) })
}

func writeMember[V any](w io.Writer, key string, value V) error {
	text, err := json.MarshalIndent(value, "  ", "  ")
	fmt.Fprintf(w, "\n  %q: %s,", key, escapeControls(text))
	return err
}

// document writes the members, then those that every document has.
func document(c *cli.Call, cluster string, members func(io.Writer) error) error {
	write := func(w io.Writer) error {
		fmt.Fprint(w, "{")
		err := cmp.Or(members(w), writeMember(w, "meta", describe(c, cluster)))
		fmt.Fprint(w, "\n  \"errors\": [],\n  \"warnings\": []\n}\n")
		return err
	}
	if !c.Given("yaml") {
		return write(c.Out)
	}
	var text bytes.Buffer
	var root yaml.Node
	if err := cmp.Or(write(&text), yaml.Unmarshal(text.Bytes(), &root)); err != nil {
		return err
	}
	unfold(&root)
	encoder := yaml.NewEncoder(c.Out)
	encoder.SetIndent(2)
	return cmp.Or(encoder.Encode(&root), encoder.Close())
}

// unfold turns JSON's brackets into indented blocks. Values keep their quotes, or older parsers would read NO as false.
func unfold(n *yaml.Node) {
	n.Style &^= yaml.FlowStyle
	for i, child := range n.Content {
		if unfold(child); n.Kind == yaml.MappingNode && i%2 == 0 {
			child.Style = 0
		}
	}
}

// escapeControls escapes the control characters that JSON allows bare, DEL to U+009F.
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

func describe(c *cli.Call, cluster string) meta {
	user, _ := users.ByID(uint32(os.Getuid()))
	m := meta{
		Plugin:  map[string]string{"type": "", "name": "", "data_parser": "data_parser/" + DataParser, "accounting_storage": "accounting_storage/slurmdbd"},
		Client:  map[string]string{"source": "", "user": user.Name, "group": users.GroupName(uint32(os.Getgid()))},
		Command: append([]string{c.Name()}, c.Args...),
	}
	version := strings.Split(cli.SlurmVersion, ".")
	m.Slurm.Version = map[string]string{"major": version[0], "minor": version[1], "micro": version[2]}
	m.Slurm.Release, m.Slurm.Cluster = cli.SlurmVersion, cluster
	return m
}
