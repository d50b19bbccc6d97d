package jobspec

import (
	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/model/cron"
)

// The limits on one crontab.
const (
	maxCrontabBytes   = 256 << 10
	maxCrontabEntries = 1000
)

// CheckCrontabText refuses one that is too long.
func CheckCrontabText(text string) error {
	if len(text) > maxCrontabBytes {
		return fault.Hintf(fault.TooLarge, "a crontab has at most %d KiB", maxCrontabBytes>>10)
	}
	return nil
}

// checkCrontab sees that the jobs of a request have schedules just if it has a crontab, with an entry for each.
func checkCrontab(req *api.SubmitRequest) error {
	tab := req.Crontab
	if tab == nil {
		for _, spec := range req.Jobs {
			if spec.GetQueueing().GetCron() != "" {
				return fault.Hintf(fault.BadRequest, "a job recurs only as an entry of a crontab")
			}
		}
		return nil
	}
	if len(req.Jobs) > maxCrontabEntries {
		return fault.Hintf(fault.TooLarge, "a crontab has at most %d entries", maxCrontabEntries)
	}
	if len(tab.Entries) != len(req.Jobs) || req.Heterogeneous || tab.Text == "" {
		return fault.Hintf(fault.BadRequest, "a crontab has a text, and an entry for each job of the request")
	}
	lines := 0
	for i, spec := range req.Jobs {
		entry, q := tab.Entries[i].GetLines(), spec.GetQueueing()
		if lines += len(entry); len(entry) == 0 || lines > len(tab.Text) {
			return fault.Hintf(fault.BadRequest, "entry %d of the crontab does not name its lines", i)
		}
		line := entry[len(entry)-1]
		if _, err := cron.Parse(q.GetCron()); err != nil {
			return fault.Hintf(fault.BadRequest, "line %d: %v", line, err)
		}
		if spec.Kind != api.JobKind_BATCH || spec.Array != "" || spec.Dependency != "" || q.Begin != 0 || q.Deadline != 0 {
			return fault.Hintf(fault.BadRequest, "line %d: an entry takes no --array, --dependency, --begin or --deadline", line)
		}
	}
	return CheckCrontabText(tab.Text)
}
