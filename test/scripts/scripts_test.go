// Package scripts holds the script tests: each .txtar file is commands as a user types them, and what they print.
package scripts

import (
	"testing"

	"github.com/sluice-hpc/sluice/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestScripts(t *testing.T) { harness.Script(t, ".") }
