package importer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/jobenv"
	"github.com/sluice-hpc/sluice/internal/model/jobspec"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/options"
	"github.com/sluice-hpc/sluice/internal/slurm/view"
)

// No listing of Slurm's has all of a request: none shows --signal, say. And what the user gave sbatch is not all either, as
// job_submit.lua and `scontrol update` have changed it since. So sbatch's input is read again, from the job's command line,
// script
// and environment, and then whatever Slurm does list is laid over that.

// requestFor returns the request that queues a family's waiting records here.
func (m *move) requestFor(ctx context.Context, f family) (*api.ImportJobRequest, error) {
	waiting := f.waiting()
	first, parts := waiting[0], waiting
	switch differs := func(q *queued) bool { return q.request != first.request }; {
	case !first.Batch:
		return nil, errors.New("it is an srun or salloc, which waits for Slurm")
	case first.Cron != "":
		return nil, errors.New("it is an entry of a crontab; its owner can run Slurm's `scrontab -l | sluice scrontab -`")
	case first.ID != f.id:
		return nil, errors.New("the task that has the array's own id has started")
	case first.Array.Number != 0 && slices.ContainsFunc(waiting, differs):
		return nil, errors.New("some of its tasks have been changed or requeued, and ask for something else than the rest")
	case first.Array.Number != 0:
		parts = waiting[:1]
	}
	was, _ := first.mark()
	specs, err := m.readAsSubmitted(ctx, f.id, first)
	if err != nil {
		return nil, err
	} else if len(specs) != len(parts) {
		return nil, fmt.Errorf("it has %d parts, and its command line and script have %d", len(parts), len(specs))
	}
	for i, q := range parts {
		if err := q.layOver(specs[i], was); err != nil {
			return nil, err
		}
	}
	request := &api.ImportJobRequest{
		Id: f.id, Jobs: specs, Uid: first.UID, Gid: first.GID, Hold: was.hold,
		SubmitTime: first.Submitted.Number, EligibleTime: was.accruing, Restarts: first.Restarts,
	}
	if first.Array.Number != 0 {
		err = m.narrowArray(request, waiting)
	}
	return request, err
}

// narrowArray leaves out the tasks that no longer wait.
func (m *move) narrowArray(request *api.ImportJobRequest, waiting []*queued) error {
	spec, list := request.Jobs[0], format.Join(waiting, (*queued).tasks)
	all, _, _ := job.ParseArray(spec.Array) // empty if job_submit.lua made it an array
	left, _, err := job.ParseArray(list)
	if left.Count() < all.Count() && m.awaited[request.Id] {
		return errors.New("some of its tasks have started, and a job depends on it, so all must end in one cluster")
	}
	if most := waiting[0].MaxRunning.Number; most > 0 {
		list += "%" + format.Int(most)
	}
	spec.Array, request.Tasks = list, all
	return err
}

// readAsSubmitted does what sbatch did with a job.
func (m *move) readAsSubmitted(ctx context.Context, id uint32, q *queued) (specs []*api.JobSpec, _ error) {
	environment, err := m.store.environment(id)
	if err != nil {
		return nil, err
	}
	script, err := m.Slurm.output(ctx, "scontrol", "write", "batch_script", format.Int(id), "-")
	if err != nil {
		return nil, err
	}
	line := q.SubmitLine
	if line == "" { // older releases have it in history alone
		err := m.Slurm.rows(ctx, []string{"SubmitLine"}, func(values []string) error { line = values[0]; return nil },
			"--allocations", "--jobs="+format.Int(id))
		if err != nil {
			return nil, err
		}
	}
	words := splitSubmitLine(line, q.textsWithBlanks(script, environment))
	if len(words) == 0 || filepath.Base(words[0]) != "sbatch" {
		return nil, errors.New("Slurm has no sbatch command line for it, and lists only a part of what it asks for")
	}
	read := options.NewRequest(options.Input{
		Tool: options.Sbatch, Args: words[1:], Environment: environment, Now: time.Unix(q.Submitted.Number, 0),
		Submitter: pastSubmitter{environment},
	})
	if err := read.ReadCommand(); err != nil {
		return nil, fmt.Errorf("its command line cannot be read, as Slurm keeps it without quotes: %s", cause(err))
	}
	arguments, err := m.scriptArguments(ctx, q, read.Operands())
	if err == nil && read.Wrap == "" {
		err = read.ReadScript("its script", script)
	}
	if err == nil {
		err = read.Finish()
	}
	if err != nil {
		return nil, err
	}
	for _, part := range read.Parts {
		spec, p := part.Spec, part.Spec.Program
		spec.Script, spec.Hold = []byte(script), false
		p.SubmitLine, p.SubmitHost, p.Arguments, p.LoginEnvironment = line, q.SubmitHost, arguments, part.LoginEnvironment()
		p.Command = strings.TrimSuffix(q.Command, " "+strings.Join(arguments, " "))
		p.SubmitDir, _ = environment.Get("SLURM_SUBMIT_DIR")
		mask, _ := environment.Get("SLURM_UMASK")
		umask, _ := strconv.ParseUint(cmp.Or(mask, "022"), 8, 9) // Slurm wrote it
		p.Umask, p.Limits = uint32(umask), options.LimitsIn(environment)
		specs = append(specs, spec)
	}
	specs[0].Environment = slices.DeleteFunc(environment, func(entry string) bool {
		return !jobspec.IsVariable(entry) || strings.HasPrefix(entry, "SLURM_RLIMIT_") || strings.HasPrefix(entry, "SLURM_CONF")
	})
	return specs, nil
}

// pastSubmitter stands in for an sbatch that has long exited. It opens no file, as it would do so with root's rights.
type pastSubmitter struct{ environment jobenv.Env }

func (pastSubmitter) ReadText(string) ([]byte, error) {
	return nil, errors.New("the file may have changed since, and is not read")
}

func (s pastSubmitter) ReadExportFile(string) ([]byte, error) {
	return []byte(strings.Join(s.environment, "\x00")), nil
}

func (pastSubmitter) IsUser(string) bool  { return true }
func (pastSubmitter) IsGroup(string) bool { return true }

// textsWithBlanks lists what may have been one quoted word of the job's command line.
func (q *queued) textsWithBlanks(script string, environment jobenv.Env) []string {
	exported, _ := environment.Get("SLURM_EXPORT_ENV")
	texts := []string{q.Name, q.Comment, q.Extra, q.Features, exported}
	if _, wrapped, found := strings.Cut(script, "sbatch --wrap.\n\n"); found {
		texts = append(texts, strings.TrimSuffix(wrapped, "\n"))
	}
	for _, path := range []string{q.Command, q.WorkDir, q.Stdin, q.Stdout, q.Stderr} {
		for more := true; more; _, path, more = strings.Cut(path, "/") { // it may have been typed from any folder above it
			texts = append(texts, path)
		}
	}
	return slices.DeleteFunc(texts, func(text string) bool { return !strings.Contains(text, " ") })
}

// splitSubmitLine divides a command line that Slurm has joined with blanks, keeping some texts whole.
func splitSubmitLine(line string, whole []string) []string {
	slices.SortFunc(whole, func(a, b string) int { return len(b) - len(a) })
	for _, text := range whole {
		line = strings.ReplaceAll(line, text, strings.ReplaceAll(text, " ", "\x00"))
	}
	words := strings.Split(line, " ")
	for i, word := range words {
		words[i] = strings.ReplaceAll(word, "\x00", " ")
	}
	return words
}

// scriptArguments checks that the operands of a job's command line begin with its script, and returns the rest as they were
// quoted.
func (m *move) scriptArguments(ctx context.Context, q *queued, operands []string) ([]string, error) {
	if len(operands) == 0 && q.Command == "" {
		return nil, nil
	}
	// Older releases list the arguments after the script.
	if len(operands) == 0 || !strings.HasSuffix(q.Command, operands[0]) &&
		!strings.HasSuffix(q.Command, strings.Join(operands, " ")) {
		return nil, errors.New("its command line cannot be read, as Slurm keeps it without quotes")
	}
	if len(operands) <= 2 && !strings.Contains(strings.Join(operands[1:], ""), " ") {
		return operands[1:], nil
	}
	return m.store.arguments(ctx, operands[0], strings.Join(operands[1:], " "))
}

// layOver sets what Slurm lists of a job, through the keys of `scontrol update`.
func (q *queued) layOver(spec *api.JobSpec, was mark) error {
	mail := string(q.MailType)
	for _, flag := range view.MailFlags {
		mail = strings.ReplaceAll(mail, flag.JSON, flag.Option)
	}
	perTask := slices.DeleteFunc(format.SplitList(q.TresPerTask), func(item string) bool {
		return strings.HasPrefix(item, "cpu")
	})
	words := []string{
		"JobName=" + q.Name, "Account=" + q.Account, "Partition=" + q.Partition, "QOS=" + q.QOS, "ReservationName=" +
			q.Reservation,
		"Comment=" + q.Comment, "Extra=" + q.Extra, "AdminComment=" + q.unmarkedComment(), "Dependency=" + q.dependency(),
		"Features=" + q.Features, "Prefer=" + q.Prefer, "Licenses=" + q.Licenses, "WorkDir=" + q.WorkDir,
		"ReqNodeList=" + q.RequiredNodes, "ExcNodeList=" + q.ExcludedNodes,
		"StdIn=" + q.Stdin, "StdOut=" + q.Stdout, "StdErr=" + q.Stderr,
		"MailType=" + cmp.Or(mail, "NONE"), "Nice=" + format.Int(q.Nice), "Requeue=" + format.Bit(q.Requeue),
		"TresPerJob=" + q.TresPerJob, "TresPerNode=" + q.TresPerNode, "TresPerSocket=" + q.TresPerSocket,
		"TresPerTask=" + strings.Join(perTask, ","),
	}
	setIf := func(wanted bool, key, value string) {
		if wanted {
			words = append(words, key+"="+value)
		}
	}
	setCount := func(key string, n number) { setIf(n.Number > 0, key, format.Int(n.Number)) }
	setIf(mail != "", "MailUser", q.MailUser)
	setIf(!strings.HasPrefix(q.WCKey, job.DefaultWCKeyMark), "WCKey", q.WCKey)
	setIf(q.TimeLimit.Infinite, "TimeLimit", "UNLIMITED")
	setIf(q.Deadline.Number > 0, "Deadline", uts(q.Deadline.Number))
	// A job that is held, or waits for another, is listed with no such time.
	setIf(was.eligible > 0 && (spec.Queueing.Begin > 0 || was.eligible > time.Now().Unix()), "StartTime", uts(was.eligible))
	setCount("TimeLimit", q.TimeLimit)
	setCount("TimeMin", q.TimeMin)
	setCount("MinMemoryCPU", q.MemoryPerCPU)
	setCount("MinMemoryNode", q.MemoryPerNode)
	setCount("TasksPerNode", q.TasksPerNode)
	// Slurm lists a count where none was asked for, too.
	setIf(slices.Contains(q.Flags, "EXACT_TASK_COUNT_REQUESTED"), "NumTasks", format.Int(q.TaskCount.Number))
	setIf(q.CPUsPerTask.Number > 1 || spec.Resources.CpusPerTask > 0, "CPUsPerTask", format.Int(max(1, q.CPUsPerTask.Number)))
	nodes, stated := amountsIn(q.Tres).Get(job.TresNode), int64(spec.Resources.MinNodes)
	setIf(nodes > int64(job.MinNodes(spec.Resources)) || nodes > 0 && nodes < stated,
		"NumNodes", fmt.Sprint(nodes, "-", max(nodes, q.MaxNodes.Number)))
	update, err := options.Update(words, time.Now())
	if err != nil {
		return err
	}
	return jobspec.SetFields(spec, update.Spec, update.Fields)
}
