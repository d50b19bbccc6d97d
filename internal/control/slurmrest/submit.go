package slurmrest

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/users"
	"github.com/sluice-hpc/sluice/internal/model/jobspec"
	"github.com/sluice-hpc/sluice/internal/net/apitoken"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/options"
	"github.com/sluice-hpc/sluice/internal/slurm/slurmjson"
)

func submitted(id uint32) document {
	return slurmjson.MembersOf(object{"job_id": id, "step_id": "batch", "job_submit_user_msg": ""})
}

func (c *call) submitJob() (none document, _ error) {
	parts := slices.Concat(c.body.get("job").records, c.body.get("jobs").records)
	switch {
	case c.body.get("job").given() && len(parts) > 1:
		return none, fault.Hintf(badQuery, `give "job", or "jobs" for the parts of a heterogeneous job, but not both`)
	case len(parts) > jobspec.MaxComponents:
		return none, fault.Hintf(fault.TooLarge, "a heterogeneous job may have at most %d parts", jobspec.MaxComponents)
	case len(parts) == 0:
		return none, fault.Hintf(badQuery, `a submission needs a "job", with a "script"`)
	}
	script := cmp.Or(c.body.get("script").text(), parts[0].get("script").text())
	if script == "" {
		return none, fault.Hintf(badQuery, `a submission needs a "script"`)
	}
	if options.HasDirectives([]byte(script)) {
		c.warnf("", "as in slurmrestd, the options in the script are not read; give them as fields of the job")
	}
	request := &api.SubmitRequest{Heterogeneous: len(parts) > 1}
	for i, part := range parts {
		if own := part.get("script"); own.text() != "" && own.text() != script {
			c.warnf(own.source, "this script has no effect, as the job has another")
		}
		if err := c.checkOwner(part, i == 0); err != nil {
			return none, err
		}
		spec, err := c.readJob(part, i == 0)
		if err != nil {
			return none, err
		}
		spec.Script = []byte(script)
		request.Jobs = append(request.Jobs, spec)
	}
	answer, err := c.sluice().Submit(c.ctx, request)
	if err != nil {
		return none, err
	}
	c.note(answer.Notes)
	return submitted(answer.Ids[0]), nil
}

// checkOwner has the rest of the call made as the job's user_id, which only root can set to another's.
func (c *call) checkOwner(part values, first bool) error {
	if user := part.get("user_id"); user.text() != "" {
		token, err := apitoken.ActAs(c.token, user.text())
		if err != nil {
			return user.refusef(fault.InvalidUser, "%s", fault.From(err).Hints[0])
		} else if token.Uid != c.token.Uid && !first {
			return user.refusef(fault.InvalidUser, "the parts of a job have one owner")
		}
		c.token = token
		c.request.Header.Set(apitoken.UserHeader, user.text())
	}
	if group := part.get("group_id"); group.text() != "" {
		if gid, known := users.GroupID(group.text()); !known || gid != c.token.Gid {
			return group.refusef(fault.InvalidUser, "a job runs with its token's group, %s", users.GroupName(c.token.Gid))
		}
	}
	return nil
}

// readJob has sbatch's own table read a job's fields.
func (c *call) readJob(fields values, first bool) (*api.JobSpec, error) {
	args, err := c.combinedOptions(fields)
	if err != nil {
		return nil, err
	}
	for _, v := range fields {
		option, err := optionFor(v)
		if err != nil {
			return nil, err
		} else if option != "" {
			args = append(args, option)
		}
	}
	request := options.NewRequest(options.Input{Tool: options.Sbatch, Args: args, Now: c.now})
	if err := request.ReadAll(""); err != nil {
		return nil, err
	}
	c.note(request.Notes())
	for _, warning := range request.Warnings() {
		c.warnf("", "%s", strings.TrimPrefix(warning, options.WarningPrefix))
	}
	return request.Parts[0].Spec, describeProgram(request.Parts[0], fields, first)
}

// optionFor returns the option of sbatch that says what a value does, or nothing.
func optionFor(v value) (string, error) {
	if v.key == "" {
		return "", nil
	}
	word, err := v.word("UNLIMITED")
	zero := v.kind != text && v.text() == "0"
	switch {
	case v.kind == boolean && !v.on():
		return format.Either(v.key == "requeue", "--no-requeue", ""), nil
	case v.kind == boolean:
		return "--" + v.key, nil
	case zero && v.key == "priority":
		return "--hold", nil
	case err != nil || word == "" || zero && v.key != "mem" && v.key != "time" || v.infinite && !strings.HasPrefix(v.key, "time"):
		return "", err
	case v.spell == nil || !strings.Contains(v.key, "gpu"):
		return "--" + v.key + "=" + word, nil
	}
	// The option is for GPUs alone, and does not name them.
	var amounts []string
	for _, item := range format.SplitList(word) {
		amount, isGPU := strings.CutPrefix(strings.TrimPrefix(item, "gres/")+":", "gpu:")
		if !isGPU {
			return "", v.refusef(fault.InvalidGres, "it takes GPUs alone, as in gres/gpu:2")
		}
		amounts = append(amounts, cmp.Or(strings.TrimSuffix(amount, ":"), "1"))
	}
	return "--" + v.key + "=" + strings.Join(amounts, ","), nil
}

// nodeRange spells the three fields that count nodes as one value of --nodes, or as nothing.
func nodeRange(fields values) (string, error) {
	nodes, least, most := fields.get("nodes"), fields.get("minimum_nodes").integer(), fields.get("maximum_nodes")
	var counted string
	if most.integer() != 0 && !most.infinite {
		counted = fmt.Sprintf("%d-%d", max(1, least), most.integer())
	} else if least != 0 {
		counted = format.Int(least)
	}
	if n := nodes.text(); n != "" && counted != "" && counted != n && counted != n+"-"+n {
		return "", nodes.refusef(badQuery, "it disagrees with minimum_nodes and maximum_nodes")
	}
	return cmp.Or(nodes.text(), counted), nil
}

// combinedOptions returns the options for which Slurm's description has several fields, or one field for several options.
func (c *call) combinedOptions(fields values) (args []string, _ error) {
	get := fields.get
	add := func(option, word string) {
		if word != "" {
			args = append(args, "--"+option+"="+word)
		}
	}
	nodes, err := nodeRange(fields)
	if err != nil {
		return nil, err
	}
	add("nodes", nodes)
	tasks, err := tasksForCPUs(fields, nodes)
	if err != nil {
		return nil, err
	}
	add("ntasks", tasks)
	if size := get("distribution_plane_size"); size.integer() != 0 {
		add("distribution", "plane="+size.text())
	}
	if method := strings.ToLower(get("distribution").text()); method != "plane" || get("distribution_plane_size").integer() == 0 {
		add("distribution", method)
	}
	if wait := get("wait_for_switch"); get("required_switches").integer() != 0 {
		add("switches", get("required_switches").text()+format.Either(wait.integer() == 0, "", "@0:"+wait.text()))
	} else if wait.integer() != 0 {
		c.warnf(wait.source, "wait_for_switch has no effect without required_switches")
	}
	if signal := get("kill_warning_signal").text(); signal != "" && signal != "0" {
		whom, err := renamed("BATCH_JOB=B RESERVATION_JOB=R")(get("kill_warning_flags"))
		if err != nil {
			return nil, err
		}
		delay := get("kill_warning_delay")
		add("signal", format.Either(whom == "", "", strings.ReplaceAll(whom, ",", "")+":")+signal+
			format.Either(delay.given(), "@"+delay.text(), ""))
	} else if get("kill_warning_delay").integer() != 0 || get("kill_warning_flags").text() != "" {
		c.warnf("", "kill_warning_delay and kill_warning_flags have no effect without kill_warning_signal")
	}
	if get("kill_on_node_fail").text() == "no" {
		args = append(args, "--no-kill")
	}
	binding, err := renamed("NONE=none RANK=rank LOCAL=local VERBOSE=verbose PREFER=prefer MAP=map_mem:@ MASK=mask_mem:@")(
		get("memory_binding_type"))
	if err != nil {
		return nil, err
	}
	add("mem-bind", cmp.Or(strings.Replace(binding, "@", get("memory_binding").text(), 1), get("memory_binding").text()))
	flagged, err := flagOptions(fields)
	return append(args, flagged...), err
}

// tasksForCPUs returns the tasks that give a job its minimum_cpus, as Sluice counts tasks, or nothing if it has them anyway.
func tasksForCPUs(fields values, nodes string) (string, error) {
	cpus, perTask := fields.get("minimum_cpus"), max(1, fields.get("cpus_per_task").integer())
	tasks, perNode := fields.get("tasks").integer(), fields.get("tasks_per_node").integer()
	first, _, _ := strings.Cut(nodes, "-")
	least, _ := strconv.ParseInt(first, 10, 32) // --nodes refuses a bad one
	needed := (cpus.integer() + perTask - 1) / perTask
	switch {
	case needed <= cmp.Or(tasks, max(1, least)*max(1, perNode)):
		return "", nil
	case tasks != 0:
		return "", cpus.refusef(badQuery, "it is more than tasks times cpus_per_task; raise one of those")
	}
	return format.Int(needed), nil
}

func flagOptions(fields values) (args []string, _ error) {
	const (
		sharing = "none=--exclusive oversubscribe=--oversubscribe user=--exclusive=user mcs=--exclusive=mcs topo=--exclusive=topo"
		// Those with no option repeat what other fields say, or are always so.
		flags = "KILL_INVALID_DEPENDENCY=--kill-on-invalid-dep=yes NO_KILL_INVALID_DEPENDENCY=--kill-on-invalid-dep=no " +
			"SPREAD_JOB=--spread-job PREFER_MINIMUM_NODE_COUNT=--use-min-nodes EXPEDITED_REQUEUE=--requeue=expedite " +
			"GRES_BINDING_ENFORCED=--gres-flags=enforce-binding GRES_BINDING_DISABLED=--gres-flags=disable-binding " +
			"SPREAD_SEGMENTS=--spread-segments CONSOLIDATE_SEGMENTS=--consolidate-segments STEPMGR_ENABLED= " +
			"EXACT_TASK_COUNT_REQUESTED= EXACT_CPU_COUNT_REQUESTED= EXACT_MEMORY_REQUESTED= HETEROGENEOUS_JOB= " +
			"USING_DEFAULT_ACCOUNT= USING_DEFAULT_PARTITION= USING_DEFAULT_QOS= USING_DEFAULT_WCKEY= DEPENDENT="
	)
	shared, err := renamed(sharing)(fields.get("shared"))
	if err != nil {
		return nil, err
	}
	flagged, err := renamed(flags)(fields.get("flags"))
	return format.SplitList(shared + "," + flagged), err
}

// describeProgram adds what sbatch takes from its own process. As in slurmrestd, the job has the request's variables alone.
func describeProgram(part *options.Part, fields values, first bool) error {
	spec, p := part.Spec, part.Spec.Program
	spec.Name, spec.Queueing.AdminComment = cmp.Or(spec.Name, "api"), fields.get("admin_comment").text()
	p.SubmitDir, p.Umask = p.WorkDir, 0o022
	if argv := fields.get("argv").items; len(argv) > 0 {
		p.Command, p.Arguments = argv[0], argv[1:]
	}
	for _, limit := range resourceLimits {
		if v := fields.get(limit.path); v.given() {
			soft := format.Either(v.infinite, math.MaxUint64, uint64(v.integer()))
			p.Limits = append(p.Limits, &api.ResourceLimit{Resource: limit.resource, Soft: soft})
		}
	}
	passedOn, err := part.Environment()
	variables := fields.get("environment").items
	spec.Environment = slices.Concat(variables, passedOn)
	switch {
	case p.WorkDir == "":
		return fault.Hintf(noWorkDir, "give the job a current_working_directory")
	case len(variables) == 0 && first:
		return fault.Hintf(noEnvironment, `give the job an environment, such as ["PATH=/usr/bin:/bin"]`)
	}
	return err
}
