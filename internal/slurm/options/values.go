package options

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/jobspec"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
)

// store makes a setter from a parser and the field that takes its result.
func store[T any](parse func(string) (T, error), field func(*Part) *T) setter {
	return func(p *Part, value string) (err error) {
		*field(p), err = parse(value)
		return err
	}
}

// always makes the setter of an option that has no value.
func always[T any](value T, field func(*Part) *T) setter {
	return func(p *Part, _ string) error {
		*field(p) = value
		return nil
	}
}

func flag(field func(*Part) *bool) setter    { return always(true, field) }
func count(field func(*Part) *uint32) setter { return store(positive, field) }
func text(field func(*Part) *string) setter {
	return store(func(value string) (string, error) { return value, nil }, field)
}

// alreadySo is the setter of an option that asks for what Sluice does anyway.
func alreadySo(*Part, string) error { return nil }

func natural(value string) (uint32, error) {
	n, err := strconv.ParseInt(strings.TrimSpace(value), 10, 32)
	if err != nil || n < 0 {
		return 0, errNumber
	}
	return uint32(n), nil
}

func positive(value string) (uint32, error) {
	n, err := natural(value)
	if n == 0 {
		return 0, errNumber
	}
	return n, err
}

// toggle reads the value of an option such as --kill-on-bad-exit[=0|1].
func toggle(value string) (api.Choice, error) {
	if value == "" {
		return api.Choice_YES, nil
	}
	n, err := natural(value)
	if n == 0 {
		return api.Choice_NO, err
	}
	return api.Choice_YES, nil
}

// word is one of the values that an option takes.
type word[T any] struct {
	text  string
	value T
}

// oneOf returns a parser of the given words, in either case.
func oneOf[T any](words ...word[T]) func(string) (T, error) {
	return func(value string) (none T, _ error) {
		var names []string
		for _, w := range words {
			if strings.EqualFold(w.text, value) {
				return w.value, nil
			}
			if w.text != "" {
				names = append(names, w.text)
			}
		}
		return none, fmt.Errorf("%q is not one of %s", value, strings.Join(names, ", "))
	}
}

func yesOrNo(value string) (api.Choice, error) {
	type w = word[api.Choice]
	return oneOf(w{"yes", api.Choice_YES}, w{"no", api.Choice_NO}, w{"1", api.Choice_YES}, w{"0", api.Choice_NO})(value)
}

func onUnlessOff(value string) (bool, error) {
	type w = word[bool]
	return oneOf(w{"", true}, w{"set", true}, w{"yes", true}, w{"1", true}, w{"off", false}, w{"no", false}, w{"0", false})(value)
}

// moment makes the setter of a time such as "noon" or "now+1hour".
func moment(field func(*Part) *int64) setter {
	return func(p *Part, value string) error {
		t, err := units.ParseTime(value, p.request.input.Now)
		*field(p) = t.Unix()
		return err
	}
}

// scaled reads a count that may end in k, m, g, t or p, each 1024 times the last.
func scaled(value string) (uint64, bool) {
	digits := strings.TrimRight(value, "kKmMgGtTpPbB")
	power := slices.Index([]string{"", "k", "m", "g", "t", "p"}, strings.TrimSuffix(strings.ToLower(value[len(digits):]), "b"))
	n, err := strconv.ParseUint(digits, 10, 63)
	if err != nil || power < 0 || n > math.MaxInt64>>(10*power) {
		return 0, false
	}
	return n << (10 * power), true
}

func nodeCount(value string) (uint32, error) {
	n, ok := scaled(strings.TrimSpace(value))
	if !ok || n > math.MaxInt32 {
		return 0, misusef("\"%s\" is not a valid node count", value)
	}
	return uint32(n), nil
}

func setNodes(p *Part, value string) (err error) {
	r := p.Spec.Resources
	r.NodeCounts = nil
	if strings.ContainsAny(value, ",:") {
		return setNodeCounts(r, value)
	}
	low, high, ranged := strings.Cut(value, "-")
	if !ranged || low+high == "" {
		low, high = value, value
	} else if low == "" {
		low = "1"
	}
	if r.MinNodes, err = nodeCount(low); err != nil {
		return err
	}
	r.MaxNodes = 0
	if high == "" {
		return nil
	}
	if r.MaxNodes, err = nodeCount(high); err != nil {
		return err
	}
	if r.MaxNodes < r.MinNodes {
		return misusef("Maximum node count %d is less than minimum node count %d", r.MaxNodes, r.MinNodes)
	}
	if r.MaxNodes == 0 {
		return failf("invalid number of nodes (-N %s)", value).hintf("a job needs at least one node")
	}
	return nil
}

// setNodeCounts reads a choice of sizes, which is written as an array's indexes are.
func setNodeCounts(r *api.Resources, value string) error {
	counts, limit, err := job.ParseArray(value)
	if err != nil || limit != 0 || counts[0].First == 0 || counts.Count() > job.MaxNodeCounts {
		return misusef("\"%s\" is not a valid node count", value).
			hintf("a choice such as 2,4,8 or 1-9:2 has up to %d sizes", job.MaxNodeCounts)
	}
	r.NodeCounts = slices.Collect(counts.All())
	r.MinNodes, r.MaxNodes = r.NodeCounts[0], r.NodeCounts[len(r.NodeCounts)-1]
	return nil
}

func setExclusive(p *Part, value string) (err error) {
	type w = word[api.Sharing]
	p.Spec.Resources.Sharing, err = oneOf(w{"", api.Sharing_SHARING_EXCLUSIVE}, w{"exclusive", api.Sharing_SHARING_EXCLUSIVE},
		w{"user", api.Sharing_SHARING_EXCLUSIVE_USER}, w{"oversubscribe", api.Sharing_SHARING_OVERSUBSCRIBE},
		w{"topo", api.Sharing_SHARING_EXCLUSIVE_TOPO})(value)
	if strings.EqualFold(value, "mcs") {
		return misusef("--exclusive=mcs is not supported").hintf("there are no MCS labels; see --exclusive=user")
	}
	return err
}

func memory(basis api.MemoryBasis) setter {
	return func(p *Part, value string) (err error) {
		p.Spec.Resources.MemoryBasis = basis
		p.Spec.Resources.MemoryMib, err = units.ParseMemory(value)
		return err
	}
}

// setNodeInfo reads -B sockets[:cores[:threads]], where * is any.
func setNodeInfo(p *Part, value string) error {
	r := p.Spec.Resources
	fields := []*uint32{&r.SocketsPerNode, &r.CoresPerSocket, &r.ThreadsPerCore}
	for i, item := range strings.SplitN(value, ":", len(fields)) {
		if item == "*" || item == "" {
			continue
		}
		least, _, _ := strings.Cut(item, "-")
		n, err := positive(least)
		if err != nil {
			return failf("Invalid numeric value \"%s\" for %s arg of -B.", item, [...]string{"first", "second", "third"}[i])
		}
		*fields[i] = n
	}
	return nil
}

func setHint(p *Part, value string) error {
	r := p.Spec.Resources
	for _, hint := range format.SplitList(value) {
		switch strings.ToLower(hint) {
		case "nomultithread", "compute_bound":
			r.ThreadsPerCore = 1
		case "memory_bound":
			r.ThreadsPerCore, r.CoresPerSocket = 1, 1
		case "multithread":
			r.ThreadsPerCore = 0
		case "help":
			return Answer("Application hint options: compute_bound, memory_bound, multithread, nomultithread")
		default:
			return failf("unrecognized --hint argument \"%s\", see --hint=help", hint)
		}
	}
	return nil
}

func setSwitches(p *Part, value string) (err error) {
	r := p.Spec.Resources
	switches, wait, timed := strings.Cut(value, "@")
	if switches != "" || !timed {
		if r.Switches, err = positive(switches); err != nil {
			return failf("Invalid numeric value \"%s\" for --switches.", switches)
		}
	}
	if timed {
		r.SwitchWait, err = units.ParseSeconds(wait)
	}
	return err
}

func setLicenses(p *Part, value string) error {
	r := p.Spec.Resources
	r.Licenses = nil
	if strings.Contains(value, "|") {
		return errors.New("a choice between licenses is not supported; name the ones that the job needs")
	}
	for _, item := range strings.FieldsFunc(value, func(c rune) bool { return c == ',' || c == ';' }) {
		license := &api.Count{Name: item, Count: 1}
		if i := strings.IndexAny(item, ":*="); i >= 0 {
			n, err := natural(item[i+1:])
			if err != nil {
				return failf("Invalid license specification").hintf("%q is not NAME or NAME:COUNT", item)
			}
			license.Name, license.Count, license.TypedOne = item[:i], uint64(n), n == 1
		}
		r.Licenses = append(r.Licenses, license)
	}
	return nil
}

func setNice(p *Part, value string) error {
	if value == "" {
		value = "100"
	}
	n, err := strconv.ParseInt(value, 10, 32)
	if errors.Is(err, strconv.ErrSyntax) {
		return errors.New("it takes a whole number")
	} else if max(n, -n) > jobspec.MaxNice {
		return misusef("Invalid --nice value, out of range (+/- %d)", jobspec.MaxNice)
	}
	p.Spec.Queueing.Nice = int32(n)
	return nil
}

func priority(value string) (uint32, error) {
	if strings.EqualFold(value, "TOP") {
		return math.MaxUint32 - 2, nil
	}
	if strings.HasPrefix(value, "-") {
		return 0, misusef("Priority must be >= 0")
	}
	n, err := strconv.ParseUint(value, 10, 32)
	if err != nil {
		return 0, errNumber
	}
	return uint32(n), nil
}

func mailEvents(value string) (events []api.MailEvent, _ error) {
	for _, name := range format.SplitList(strings.ToUpper(value)) {
		event, known := api.MailEvent_value["MAIL_"+name]
		switch {
		case name == "ALL":
			events = append(events, api.MailEvent_MAIL_INVALID_DEPEND, api.MailEvent_MAIL_BEGIN, api.MailEvent_MAIL_END,
				api.MailEvent_MAIL_FAIL, api.MailEvent_MAIL_REQUEUE, api.MailEvent_MAIL_STAGE_OUT)
		case name == "NONE":
			return nil, nil
		case !known:
			return nil, fmt.Errorf("%q is not an event such as BEGIN, END, FAIL, REQUEUE, TIME_LIMIT_80 or ALL", name)
		default:
			events = append(events, api.MailEvent(event))
		}
	}
	slices.Sort(events)
	return slices.Compact(events), nil
}

// addMailEvents adds to the events so far: scripts name one on each line.
func addMailEvents(p *Part, value string) error {
	events, err := mailEvents(value)
	if len(events) > 0 {
		events = append(events, p.Spec.Queueing.MailEvents...)
		slices.Sort(events)
	}
	p.Spec.Queueing.MailEvents = slices.Compact(events)
	return err
}

// setWarning reads [{R|B}:]signal[@seconds].
func setWarning(p *Part, value string) error {
	warning := &api.WarningSignal{SecondsBefore: 60}
	if flags, rest, found := strings.Cut(value, ":"); found {
		flags, value = strings.ToUpper(flags), rest
		warning.BatchOnly = strings.Contains(flags, "B")
		if strings.Trim(flags, "BR") != "" || warning.BatchOnly && p.request.tool != Sbatch {
			return errors.New("only R:, and for sbatch B:, may come before the signal")
		}
		if strings.Contains(flags, "R") {
			p.request.Notef("R: in --signal has no effect: a job never overlaps a reservation that it does not use")
		}
	}
	name, seconds, timed := strings.Cut(value, "@")
	signal, err := units.ParseSignal(name)
	if err != nil || signal == 0 {
		return fmt.Errorf("%q is not a signal", name)
	}
	if timed {
		n, err := strconv.ParseUint(seconds, 10, 16)
		if err != nil {
			return errors.New("the time after @ is in seconds, up to 65535")
		}
		warning.SecondsBefore = int64(n)
	}
	warning.Signal = int32(signal)
	p.Spec.Queueing.Warning = warning
	return nil
}

func setImmediate(p *Part, value string) error {
	if value == "" {
		value = "1"
	}
	n, err := natural(value)
	if err != nil {
		return failf("Invalid numeric value \"%s\" for immediate.", value)
	}
	p.Immediate = time.Duration(n) * time.Second
	return nil
}

func setMemoryUpdate(p *Part, value string) error {
	margin, delay, found := strings.Cut(value, "@")
	if !found {
		return misusef("--mem-update requires MARGIN@DELAY format")
	}
	percent, err := positive(margin)
	seconds, err2 := units.ParseLimit(delay)
	if err != nil || err2 != nil || seconds <= 0 {
		return errors.New("write a percentage and a time, both above 0, as in 20@10")
	}
	p.Spec.Queueing.MemoryUpdate = &api.MemoryUpdate{MarginPercent: percent, Delay: seconds}
	return nil
}
