package job

import (
	"cmp"
	"strings"

	"github.com/sluice-hpc/sluice/api"
)

// MailAddress is where a job's mail goes.
func MailAddress(j *api.Job, policy *api.JobPolicy) string {
	to := cmp.Or(j.Queueing.GetMailUser(), j.Owner.GetUser())
	if domain := policy.GetMailDomain(); domain != "" && !strings.Contains(to, "@") {
		to += "@" + domain
	}
	return to
}
