package crontab

import (
	"strings"
	"testing"
	"time"

	"github.com/sluice-hpc/sluice/internal/model/cron"
)

func FuzzParse(f *testing.F) {
	f.Add("DIR='/a b'\n#SCRON -t 5\n# why\n#SCRON -J x\n*/5 1-3,7 * jan-mar fri-sun cd $DIR; ${DIR}/run $HOME\n@daily true")
	f.Add("0 0 29 2 * leap")
	now := time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)
	f.Fuzz(func(t *testing.T, text string) {
		entries, _ := Parse(text)
		for _, e := range entries {
			if s, err := cron.Parse(e.Schedule); err != nil || !s.Next(now).After(now) {
				t.Errorf("%q has no next time: %v", e.Schedule, err)
			}
			last := int(e.Lines[len(e.Lines)-1])
			if last > 1+strings.Count(text, "\n") || strings.Count(e.Directives, "\n") >= last {
				t.Errorf("the lines of %+v are not the file's", e)
			}
		}
	})
}
