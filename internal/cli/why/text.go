package why

import (
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/units"
)

// Lines is what `sluice why` prints of one explanation.
func Lines(e *api.Explanation, now time.Time) []string {
	var text strings.Builder
	times, _ := units.NewTimeFormat("", now) // the default cannot fail
	(&writer{to: &text, now: now.Unix(), times: times}).explain(e)
	return strings.Split(strings.TrimSuffix(text.String(), "\n"), "\n")
}
