package options

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
)

// foreignOption maps a letter of another scheduler's to an option of sbatch. One with no name needs more than a new name.
type foreignOption struct {
	letter rune
	valued bool
	name   string
}

// pbsOptions are those of qsub.
var pbsOptions = []foreignOption{
	{'A', true, "account"}, {'d', true, "chdir"}, {'e', true, "error"}, {'h', false, "hold"}, {'J', true, "array"},
	{'M', true, "mail-user"}, {'N', true, "job-name"}, {'o', true, "output"}, {'q', true, "partition"}, {'t', true, "array"},
	{'w', true, "chdir"}, {'a', true, ""}, {'c', true, ""}, {'C', true, ""}, {'I', false, ""}, {'j', true, ""}, {'k', true, ""},
	{'l', true, ""}, {'m', true, ""}, {'p', true, ""}, {'P', true, ""}, {'r', true, ""}, {'S', true, ""}, {'u', true, ""},
	{'v', true, ""}, {'V', false, ""}, {'W', true, ""}, {'z', false, ""},
}

// pbsResources maps the names in `-l name=value` to sbatch's options.
var pbsResources = []word[string]{
	{"walltime", "time"}, {"cput", "time"}, {"pcput", "time"}, {"mem", "mem"}, {"pmem", "mem-per-cpu"}, {"mppmem", "mem-per-cpu"},
	{"file", "tmp"}, {"nice", "nice"}, {"select", "nodes"}, {"nodes", "nodes"}, {"ncpus", "mincpus"}, {"procs", "ntasks"},
	{"mppwidth", "ntasks"}, {"ppn", "ntasks-per-node"}, {"mpiprocs", "ntasks-per-node"}, {"mppnppn", "ntasks-per-node"},
	{"mppdepth", "cpus-per-task"}, {"ompthreads", "cpus-per-task"}, {"mppnodes", "nodelist"}, {"proc", "constraint"},
	{"gpus", "gpus-per-node"}, {"ngpus", "gpus-per-node"}, {"naccelerators", "gpus-per-node"},
}

// foreignLine turns one #PBS or #BSUB line into sbatch's settings.
type foreignLine struct {
	request  *Request
	where    string
	settings []setting
}

func (l *foreignLine) scan(options []foreignOption, name string, number int, mark, line string) ([]getopt.Match, error) {
	words, err := splitDirective(name, number, line)
	if err != nil {
		return nil, err
	}
	specs := make([]getopt.Spec, len(options))
	for i, o := range options {
		if specs[i].Short = o.letter; o.valued {
			specs[i].Value = "VALUE"
		}
	}
	l.request.checkPasted(words, nil, l.where)
	matches, rest, err := getopt.Scan(specs, words, getopt.Anywhere)
	if err != nil || len(rest) > 0 {
		return nil, misusef("Invalid directive found in batch script: %s%s", mark, line).
			hintf("correct %s, or use --ignore-pbs", l.where)
	}
	return matches, nil
}

func (r *Request) readPBS(settings []setting, name string, number int, line string) ([]setting, error) {
	l := foreignLine{r, lineName(name, number), settings}
	matches, err := l.scan(pbsOptions, name, number, pbsMark, line)
	for _, match := range matches {
		if o := pbsOptions[match.Index]; o.name != "" {
			l.set(o.name, match.Value)
		} else {
			l.translate(o.letter, match.Value)
		}
	}
	return l.settings, err
}

func (l *foreignLine) set(name, value string) {
	l.settings = append(l.settings, setting{Sbatch.find(name), value, Script, l.where})
}

func (l *foreignLine) skip(letter rune, value string) {
	l.request.Notef("%s: #PBS -%c %s has no effect", l.where, letter, value)
}

func (l *foreignLine) translate(letter rune, value string) {
	switch depend, isDependency := strings.CutPrefix(value, "depend="); {
	case letter == 'l':
		for _, item := range format.SplitList(value) {
			l.resources(item)
		}
	case letter == 'm':
		l.set("mail-type", strings.NewReplacer("a", "FAIL,", "b", "BEGIN,", "e", "END,", "n", "NONE,").Replace(value))
	case letter == 'a':
		l.set("begin", value)
	case letter == 'p':
		l.set("nice", value)
	case letter == 'r' && value == "y":
		l.set("requeue", "")
	case letter == 'r' && value == "n":
		l.set("no-requeue", "")
	case letter == 'v':
		l.set("export", "ALL,"+value)
	case letter == 'W' && isDependency:
		l.set("dependency", depend)
	case letter == 'V', letter == 'j' && value == "oe":
		// Both are what sbatch does unasked.
	default:
		l.skip(letter, value)
	}
}

// resources reads one item of -l, such as walltime=1:00:00 or nodes=2:ppn=4.
func (l *foreignLine) resources(item string) {
	chunks := []string{item}
	if list, found := strings.CutPrefix(item, "nodes="); found {
		chunks = pbsNodes(list)
	} else if strings.HasPrefix(item, "select=") {
		chunks = strings.Split(item, ":")
	}
	for _, chunk := range chunks {
		key, value, _ := strings.Cut(chunk, "=")
		name, err := oneOf(pbsResources...)(key)
		if err != nil {
			l.skip('l', chunk)
			continue
		}
		l.set(name, value)
	}
}

// pbsNodes turns groups of nodes, such as 2:ppn=4+big:ppn=8, into resources that are each for the whole job.
func pbsNodes(list string) (resources []string) {
	var names, sizes []string
	var counted, tasks, group uint64
	for _, word := range strings.FieldsFunc(strings.ReplaceAll(list, "+", ":+"), func(c rune) bool { return c == ':' }) {
		word, starts := strings.CutPrefix(word, "+")
		key, value, valued := strings.Cut(word, "=")
		switch n, err := strconv.ParseUint(cmp.Or(value, key), 10, 31); {
		case key == "ppn" && err == nil:
			tasks, sizes = tasks+group*n, append(sizes, value)
		case valued || !starts && group > 0:
			resources = append(resources, word)
		case err == nil:
			counted, group = counted+n, n
		default:
			names, group = append(names, word), 1
		}
	}
	if counted > 0 || len(names) == 0 {
		resources = append(resources, "nodes="+format.Int(counted))
	}
	if len(names) > 0 {
		resources = append(resources, "mppnodes="+strings.Join(names, ","))
	}
	if sizes = slices.Compact(sizes); len(sizes) == 1 {
		resources = append(resources, "ppn="+sizes[0])
	} else if len(sizes) > 1 {
		resources = append(resources, "procs="+format.Int(tasks))
	}
	return resources
}
