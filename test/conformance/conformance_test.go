// Package conformance checks the commands against output recorded from Slurm.
package conformance

import (
	"context"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/sluice-hpc/sluice/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

var passedLine = regexp.MustCompile(`(?m)^ok .*\n`)

// configOf names the cluster that a topic's cases were recorded on.
func configOf(topic string) string {
	own := filepath.Join("test/conformance/cases", topic, "cluster.conf")
	if _, err := os.Stat(filepath.Join(harness.Root(), own)); err == nil {
		return own
	}
	return "test/conformance/cluster.conf"
}

// TestCases runs each topic on a cluster of its own, since the runner resets the cluster after every case.
func TestCases(t *testing.T) {
	harness.NeedRoot(t)
	harness.NeedPrograms(t, "python3", "curl", "jq", "script", "setpriv", "mpicc")
	topics, err := os.ReadDir("cases")
	if err != nil {
		t.Fatal(err)
	}
	for _, topic := range topics {
		t.Run(topic.Name(), func(t *testing.T) {
			t.Parallel()
			c := harness.Emulated(t, configOf(topic.Name()), "--multi-user", "--api", "0")
			runner := filepath.Join(harness.Root(), "test/conformance/run")
			out, err := c.Command(context.Background(), `"$@"`, runner, topic.Name()).CombinedOutput()
			if err != nil || !strings.HasSuffix(string(out), " passed, 0 failed\n") {
				t.Errorf("%v\n%s", err, passedLine.ReplaceAll(out, nil))
			}
		})
	}
}
