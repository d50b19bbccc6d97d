package jobenv

import (
	"testing"

	"github.com/sluice-hpc/sluice/api"
)

func TestAHookIsToldTheCommentAndExtra(t *testing.T) {
	j := &api.Job{Id: 7, Queueing: &api.Queueing{Comment: "why", Extra: "more"}}
	env := Env(ForHook(Cluster{}, j, "n1", nil, "prolog_slurmd"))
	for name, want := range map[string]string{"SLURM_JOB_COMMENT": "why", "SLURM_JOB_EXTRA": "more"} {
		if got, _ := env.Get(name); got != want {
			t.Errorf("%s is %q, want %q", name, got, want)
		}
	}
}
