package conf

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/jobsubmit"
)

// hookKeys are the keys for the site's code that the leader runs. h may be nil, for listing.
func hookKeys(h *api.ControllerHooks) []key {
	h = cmp.Or(h, &api.ControllerHooks{})
	return []key{
		{"JobSubmitPlugins", submitPlugins(&h.SubmitPlugins)},
		{"JobSubmitInterpreter", verbatim(&h.Interpreter)},
		{"JobSubmitTimeout", submitTimeout(&h.SubmitTimeout)},
		{"PrologSlurmctld", programs(&h.Prologs)},
		{"EpilogSlurmctld", programs(&h.Epilogs)},
		{"JobCompType", completionType(&h.Completion)},
		{"JobCompLoc", verbatim(&h.CompletionPath)},
	}
}

func submitTimeout(field *int64) value {
	inForce := func() string { return seconds(new(cmp.Or(*field, jobsubmit.DefaultTimeout))).show() }
	return value{set: seconds(field).set, show: inForce}
}

func submitPlugins(field *[]string) value {
	v := list(field)
	v.set = func(text string) error {
		*field = nil
		var others []error
		for _, item := range splitList(text) {
			switch name := strings.TrimPrefix(strings.ToLower(item), "job_submit/"); name {
			case jobsubmit.Lua, jobsubmit.RequireTimeLimit, jobsubmit.AllPartitions:
				*field = append(*field, name)
			case "none":
			default:
				const why = "Sluice has only the plugins lua, require_timelimit and all_partitions"
				others = append(others, &noEffect{part: item, why: why, protects: name != "logging" && name != "defaults"})
			}
		}
		return errors.Join(others...)
	}
	return v
}

func addsProgram(p pair) bool { return hasFold([]string{"PrologSlurmctld", "EpilogSlurmctld"}, p.key) }

// programs is the value of a key that adds a program each time that it is given. It also takes the list that it shows.
func programs(field *[]string) value {
	return value{
		set: func(text string) error {
			for _, path := range splitList(text) {
				if !filepath.IsAbs(path) {
					return fmt.Errorf("%+.40q is not an absolute path", path)
				}
				*field = append(*field, path)
			}
			return nil
		},
		show: func() string { return format.Null(strings.Join(*field, ",")) },
	}
}

func completionType(field *api.CompletionType) value {
	v := oneOf(field, []option[api.CompletionType]{
		{"(null) jobcomp/none none", api.CompletionType_COMPLETION_NONE},
		{"jobcomp/filetxt filetxt", api.CompletionType_COMPLETION_FILE},
		{"jobcomp/script script", api.CompletionType_COMPLETION_SCRIPT},
	})
	return value{show: v.show, set: func(text string) error {
		if text != "" && v.set(text) != nil {
			return &noEffect{part: text, why: "Sluice has only jobcomp/filetxt and jobcomp/script, and sacct"}
		}
		return nil
	}}
}

// finishHooks reads job_submit.lua, and checks the keys that depend on one another.
func (l *loader) finishHooks(pairs line) {
	h := l.config.Hooks
	if plugins, _ := pairs.find("JobSubmitPlugins"); slices.Contains(h.SubmitPlugins, jobsubmit.Lua) {
		path, found := l.beside("job_submit.lua")
		path, err := filepath.Abs(path)
		if !found {
			h.SubmitPlugins = slices.DeleteFunc(h.SubmitPlugins, func(name string) bool { return name == jobsubmit.Lua })
			err = &noEffect{part: jobsubmit.Lua, why: "there is no " + path, protects: true}
		} else if err == nil {
			h.SubmitScript, err = jobsubmit.ReadScript(path)
		}
		l.record(plugins, err)
	}
	if h.Completion == api.CompletionType_COMPLETION_FILE {
		h.CompletionPath = cmp.Or(h.CompletionPath, "/var/log/slurm_jobcomp.log")
	}
	switch place, _ := pairs.find("JobCompLoc"); {
	case h.Completion == api.CompletionType_COMPLETION_NONE && h.CompletionPath != "":
		h.CompletionPath = ""
		l.record(place, &noEffect{why: "JobCompType is neither jobcomp/filetxt nor jobcomp/script"})
	case h.Completion != api.CompletionType_COMPLETION_NONE && !filepath.IsAbs(h.CompletionPath):
		kind, _ := pairs.find("JobCompType")
		l.fail(kind.at, "JobCompType=%s needs an absolute path in JobCompLoc", kind.value)
	}
	tidyHooks(l.config)
}

// emulateHooks keeps the submit plugins, which are what a site wants to try, and drops what would act on the real site.
func emulateHooks(c *api.Config) {
	if h := c.Hooks; h != nil {
		h.Prologs, h.Epilogs, h.Completion, h.CompletionPath = nil, nil, api.CompletionType_COMPLETION_NONE, ""
		tidyHooks(c)
	}
}

func tidyHooks(c *api.Config) {
	if proto.Size(c.Hooks) == 0 {
		c.Hooks = nil
	}
}
