package cli

import (
	"os"
	"strings"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/users"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
	"github.com/sluice-hpc/sluice/internal/slurm/slurmjson"
)

// DataOptions returns --json and --yaml. Both switch on the same field; WriteDocument tells them apart.
func DataOptions[T any](on func(*T) *bool) (options []Option[T]) {
	for _, language := range []string{"json", "yaml"} {
		spec := getopt.Spec{Long: language, Value: "PARSER", Optional: true, Help: "write " + strings.ToUpper(language)}
		options = append(options, Option[T]{Spec: spec, Set: func(target *T, value string) error {
			*on(target) = true
			if name := strings.TrimPrefix(value, "data_parser/"); name != "" && name != "latest" && name != slurmjson.DataParser {
				return fault.Hintf("unsupported data parser", "--%s=%s is not available; Sluice writes %s",
					language, value, slurmjson.DataParser)
			}
			return nil
		}})
	}
	return options
}

// WriteDocument writes a reply from a cluster as JSON or, if --yaml was given, as YAML.
func (c *Call) WriteDocument(cluster string, document slurmjson.Document) error {
	user, _ := users.ByID(uint32(os.Getuid()))
	origin := slurmjson.Origin{
		Cluster: cluster, User: user.Name, Group: users.GroupName(uint32(os.Getgid())),
		Command: append([]string{c.Name()}, c.Args...),
	}
	if c.Given("yaml") {
		return document.WriteYAML(c.Out, origin)
	}
	return document.WriteJSON(c.Out, origin)
}
