package job

import (
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
)

type stateWords struct{ name, code string }

var states = [...]stateWords{
	api.JobState_PENDING:       {"PENDING", "PD"},
	api.JobState_RUNNING:       {"RUNNING", "R"},
	api.JobState_SUSPENDED:     {"SUSPENDED", "S"},
	api.JobState_COMPLETED:     {"COMPLETED", "CD"},
	api.JobState_CANCELLED:     {"CANCELLED", "CA"},
	api.JobState_FAILED:        {"FAILED", "F"},
	api.JobState_TIMEOUT:       {"TIMEOUT", "TO"},
	api.JobState_NODE_FAIL:     {"NODE_FAIL", "NF"},
	api.JobState_PREEMPTED:     {"PREEMPTED", "PR"},
	api.JobState_BOOT_FAIL:     {"BOOT_FAIL", "BF"},
	api.JobState_DEADLINE:      {"DEADLINE", "DL"},
	api.JobState_OUT_OF_MEMORY: {"OUT_OF_MEMORY", "OOM"},
	api.JobState_REQUEUED:      {"REQUEUED", "RQ"},
	api.JobState_COMPLETING:    {"COMPLETING", "CG"},
	api.JobState_SPECIAL_EXIT:  {"SPECIAL_EXIT", "SE"},
	api.JobState_STOPPED:       {"STOPPED", "ST"},
	api.JobState_CONFIGURING:   {"CONFIGURING", "CF"},
	api.JobState_RESIZING:      {"RESIZING", "RS"},
	api.JobState_EXPEDITING:    {"EXPEDITING", "EX"},
}

// Tools filter on these states of Slurm's, which no job has here.
var foreignStates = [...]stateWords{
	{"LAUNCH_FAILED", "LF"}, {"POWER_UP_NODE", "PU"}, {"RECONFIG_FAIL", "RF"},
	{"REQUEUE_FED", "RF"}, {"REQUEUE_HOLD", "RH"}, {"RESV_DEL_HOLD", "RD"}, {"REVOKED", "RV"},
	{"SIGNALING", "SI"}, {"STAGE_OUT", "SO"}, {"UPDATE_DB", "UD"},
}

// noState is what a foreign state parses as. It selects nothing.
const noState api.JobState = -1

// StateName returns a name such as PENDING.
func StateName(state api.JobState) string { return wordsFor(state).name }

// StateCode returns a code such as PD.
func StateCode(state api.JobState) string { return wordsFor(state).code }

func wordsFor(state api.JobState) stateWords {
	if state < 0 || int(state) >= len(states) || states[state].name == "" {
		return stateWords{"UNKNOWN", "?"}
	}
	return states[state]
}

// StateNames lists the states that a job can have.
func StateNames() []string {
	var names []string
	for _, words := range states {
		if words.name != "" {
			names = append(names, words.name)
		}
	}
	return names
}

// ParseState reads a state's name or code, in any case, for a filter.
func ParseState(word string) (api.JobState, bool) {
	spells := func(w stateWords) bool { return strings.EqualFold(word, w.name) || strings.EqualFold(word, w.code) }
	if i := slices.IndexFunc(states[:], spells); i >= 0 && word != "" {
		return api.JobState(i), true
	}
	return noState, slices.ContainsFunc(foreignStates[:], spells)
}

// Listed is the state that squeue and scontrol print. To all else, a job that SIGSTOP has stopped is one that runs.
func Listed(j *api.Job) api.JobState {
	state := Shown(j)
	if j.Stopped && state == api.JobState_RUNNING {
		return api.JobState_STOPPED
	}
	return state
}

// Final reports whether a job that is shown in that state has ended.
func Final(state api.JobState) bool {
	return state > api.JobState_SUSPENDED && state != api.JobState_STOPPED &&
		state <= api.JobState_REQUEUED
}

// Stopped reports whether a job in that state was ended from outside. Its exit then tells only how its script took the signal, so
// as in Slurm the accounts give it none.
func Stopped(state api.JobState) bool {
	switch state {
	case api.JobState_CANCELLED, api.JobState_TIMEOUT, api.JobState_NODE_FAIL, api.JobState_PREEMPTED, api.JobState_REQUEUED:
		return true
	}
	return false
}
