package jobsubmit

import (
	_ "embed"
	"fmt"
	"iter"
	"strconv"
	"strings"
	"syscall"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
)

// Slurm's numbers, as scripts find them in the table slurm.
const (
	noVal16    = 0xfffe
	noVal      = 0xfffffffe
	infinite   = 0xffffffff
	niceOffset = 1 << 31
	memPerCPU  = 1 << 63
	// noVal64 is too large for Lua's integers, and so is rounded.
	noVal64 = 1 << 64

	killInvalid, noKillInvalid          = 1, 2
	gresEnforceBind, gresDisableBind    = 1 << 4, 1 << 19
	spreadJob, useMinNodes              = 1 << 8, 1 << 9
	spreadSegments, consolidateSegments = 1 << 43, 1 << 44
)

const missingTimeLimit fault.Kind = "Time limit specification required, but not provided"

// otherConstants are those that only scripts use. MAIL_JOB_TIME890 is how Slurm spells it.
const otherConstants = `SUCCESS=0,ERROR=-1,FAILURE=-1,NO_VAL8=254,NO_VAL64=2^64,INFINITE64=2^64,MEM_PER_CPU=2^63,
ALLOC_SID_ADMIN_HOLD=1,ALLOC_SID_USER_HOLD=2,JOB_SHARED_NONE=0,JOB_SHARED_OK=1,JOB_SHARED_USER=2,JOB_SHARED_MCS=3,
SHARED_FORCE=32768,GRES_ONE_TASK_PER_SHARING=1<<38,GRES_MULT_TASKS_PER_SHARING=1<<39,GRES_ALLOW_TASK_SHARING=1<<40,
STEPMGR_ENABLED=1<<41,EXPEDITED_REQUEUE=1<<45,MAIL_JOB_BEGIN=1,MAIL_JOB_END=2,MAIL_JOB_FAIL=4,MAIL_JOB_REQUEUE=8,
MAIL_JOB_TIME100=16,MAIL_JOB_TIME90=32,MAIL_JOB_TIME890=32,MAIL_JOB_TIME80=64,MAIL_JOB_TIME50=128,MAIL_JOB_STAGE_OUT=256,
MAIL_INVALID_DEPEND=1024`

func constants(cfg *api.Config) literal {
	var t table
	t.add(otherConstants)
	t.put("CLUSTER_NAME", text(cfg.ClusterName))
	for name, n := range map[string]int64{
		"NO_VAL16": noVal16, "NO_VAL": noVal, "INFINITE": infinite, "NICE_OFFSET": niceOffset,
		"KILL_INV_DEP": killInvalid, "NO_KILL_INV_DEP": noKillInvalid, "SPREAD_JOB": spreadJob, "USE_MIN_NODES": useMinNodes,
		"GRES_ENFORCE_BIND": gresEnforceBind, "GRES_DISABLE_BIND": gresDisableBind,
		"SPREAD_SEGMENTS": spreadSegments, "CONSOLIDATE_SEGMENTS": consolidateSegments,
	} {
		t.put(name, number(n))
	}
	for r := range refusals() {
		t.put("ESLURM_"+r.name, number(r.code))
	}
	return t.literal()
}

// refusalTable has a line for each of Slurm's errors that can be about a job: its number, its name, and what sbatch prints when
// a script returns it.
//
//go:embed refusals.txt
var refusalTable string

type refusal struct {
	code  int64
	name  string
	words fault.Kind
}

func refusals() iter.Seq[refusal] {
	return func(yield func(refusal) bool) {
		for line := range strings.Lines(refusalTable) {
			columns := strings.SplitN(strings.TrimSpace(line), " ", 3)
			code, _ := strconv.ParseInt(columns[0], 10, 64) // a test reads the table
			if !yield(refusal{code, columns[1], fault.Kind(columns[2])}) {
				return
			}
		}
	}
}

// refusalFor words what a script returned.
func refusalFor(code int64) fault.Kind {
	for r := range refusals() {
		if r.code == code {
			return r.words
		}
	}
	const lastErrno = 133
	switch {
	case code == -1:
		return "Unspecified error"
	case 0 < code && code <= lastErrno:
		return fault.Kind(fault.Strerror(syscall.Errno(code)))
	}
	return fault.Kind(fmt.Sprint("Unknown error ", code))
}
