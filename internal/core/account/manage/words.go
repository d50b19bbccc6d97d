package manage

import (
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/core/account"
)

// operator is how a word changes a list.
type operator uint8

const (
	assign operator = iota
	extend
	reduce
)

func (op operator) sign() string { return [...]string{assign: "", extend: "+", reduce: "-"}[op] }

// word is one Key=value of sacctmgr's. A bare one is a value of Name.
type word struct {
	text, key, value string
	op               operator
}

func parseWord(text string) word {
	key, value, found := strings.Cut(text, "=")
	if !found {
		key, value = "Name", text
	}
	w := word{text: text, key: strings.TrimSpace(key), value: unquote(value)}
	if key, ok := strings.CutSuffix(w.key, "+"); ok {
		w.key, w.op = key, extend
	} else if key, ok := strings.CutSuffix(w.key, "-"); ok {
		w.key, w.op = key, reduce
	}
	return w
}

func unquote(text string) string {
	text = strings.TrimSpace(text)
	if n := len(text); n >= 2 && text[0] == text[n-1] && (text[0] == '\'' || text[0] == '"') {
		return text[1 : n-1]
	}
	return text
}

// items splits a list at its commas.
func items(value string) (list []string) {
	for item := range strings.SplitSeq(value, ",") {
		if item = unquote(item); item != "" {
			list = append(list, item)
		}
	}
	return list
}

// Abbreviates reports whether text is the start of name, in any case.
func Abbreviates(text, name string) bool {
	return text != "" && len(text) <= len(name) && strings.EqualFold(text, name[:len(text)])
}

// Lookup returns the entry that has key among its names or, failing that, the first with a name that key abbreviates.
func Lookup[T any](table []T, key string, spellings func(T) string) (entry T, found bool) {
	for _, matches := range [...]func(string, string) bool{strings.EqualFold, Abbreviates} {
		for _, entry := range table {
			for name := range strings.FieldsSeq(spellings(entry)) {
				if matches(key, name) {
					return entry, true
				}
			}
		}
	}
	return entry, false
}

func unknownKey[T any](kind string, w word, table []T, spellings func(T) string) error {
	var valid []string
	for _, entry := range table {
		valid = append(valid, strings.Fields(spellings(entry))...)
	}
	return fault.Unknown(fault.Kind("Unknown "+kind+": "+w.text), kind, w.key, valid)
}

// Add returns the edit that `sacctmgr add ENTITY NAME SETTINGS...` makes.
func Add(entity api.Entity, name string, settings ...string) *api.AccountEdit {
	return &api.AccountEdit{Entity: entity, Set: append([]string{name}, settings...)}
}

// LevelName is a level as sacctmgr shows it.
func LevelName(level account.Level) string {
	return [...]string{account.None: "None", account.Operator: "Operator", account.Admin: "Administrator"}[level]
}

func parseLevel(text string) (account.Level, bool) {
	if strings.EqualFold(text, "SuperUser") {
		return account.Admin, true
	}
	return Lookup([]account.Level{account.None, account.Operator, account.Admin}, text, LevelName)
}

var flagNames = [...]string{
	api.QOSFlag_QOS_DENY_ON_LIMIT:        "DenyOnLimit",
	api.QOSFlag_QOS_NO_DECAY:             "NoDecay",
	api.QOSFlag_QOS_OVER_PARTITION_QOS:   "OverPartQOS",
	api.QOSFlag_QOS_REQUIRES_RESERVATION: "RequiresReservation",
	api.QOSFlag_QOS_USAGE_FACTOR_SAFE:    "UsageFactorSafe",
	api.QOSFlag_QOS_NO_RESERVE:           "NoReserve",
	api.QOSFlag_QOS_PARTITION_MAX_NODES:  "PartitionMaxNodes",
	api.QOSFlag_QOS_PARTITION_MIN_NODES:  "PartitionMinNodes",
	api.QOSFlag_QOS_PARTITION_TIME_LIMIT: "PartitionTimeLimit",

	api.QOSFlag_QOS_ENFORCE_USAGE_THRESHOLD: "EnforceUsageThreshold",
}

// FlagText lists a QOS's flags.
func FlagText(q *api.QOS) string {
	var list []string
	for _, flag := range q.Flags {
		at := len(list)
		if flag == api.QOSFlag_QOS_ENFORCE_USAGE_THRESHOLD { // its number is the last, and its place the second
			at = 0
			if q.Flags[0] == api.QOSFlag_QOS_DENY_ON_LIMIT {
				at = 1
			}
		}
		list = slices.Insert(list, at, flagNames[flag])
	}
	return strings.Join(list, ",")
}

var preemptModes = [...]string{
	api.PreemptMode_PREEMPT_DEFAULT: "cluster",
	api.PreemptMode_PREEMPT_OFF:     "off",
	api.PreemptMode_PREEMPT_REQUEUE: "requeue",
	api.PreemptMode_PREEMPT_CANCEL:  "cancel",
	api.PreemptMode_PREEMPT_SUSPEND: "suspend",
}

// PreemptModeText is a QOS's mode as sacctmgr shows it.
func PreemptModeText(q *api.QOS) string { return preemptModes[q.PreemptMode] }

// ReplaceUsers passes each list of users in an edit's words through replace.
func ReplaceUsers(entity api.Entity, words []string, replace func(names []string) []string) {
	namesAreUsers := entity == api.Entity_USER || entity == api.Entity_COORDINATOR
	for i, text := range words {
		w := parseWord(text)
		if !Abbreviates(w.key, byUser) && (!namesAreUsers || !Abbreviates(w.key, byName)) {
			continue
		}
		if names := replace(items(w.value)); !slices.Equal(names, items(w.value)) {
			words[i] = w.key + w.op.sign() + "=" + strings.Join(names, ",")
		}
	}
}
