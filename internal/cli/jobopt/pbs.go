package jobopt

import (
	"strconv"
	"strings"

	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/cli/getopt"
)

// pbsOptions maps the letters of qsub to sbatch's options. Those with no name need more than a new name.
var pbsOptions = []struct {
	letter rune
	valued bool
	name   string
}{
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

// pbsLine turns one #PBS line into sbatch's settings.
type pbsLine struct {
	request  *Request
	where    string
	settings []setting
}

func (r *Request) readPBS(settings []setting, name string, number int, line string) ([]setting, error) {
	words, err := splitDirective(name, number, line)
	if err != nil {
		return nil, err
	}
	specs := make([]getopt.Spec, len(pbsOptions))
	for i, o := range pbsOptions {
		if specs[i].Short = o.letter; o.valued {
			specs[i].Value = "VALUE"
		}
	}
	l := pbsLine{r, lineName(name, number), settings}
	r.checkPasted(words, nil, l.where)
	matches, rest, err := getopt.Scan(specs, words, getopt.Anywhere)
	if err != nil || len(rest) > 0 {
		return nil, misusef("Invalid directive found in batch script: %s%s", pbsMark, line).hintf("correct %s, or use --ignore-pbs", l.where)
	}
	for _, match := range matches {
		if o := pbsOptions[match.Index]; o.name != "" {
			l.set(o.name, match.Value)
		} else {
			l.translate(o.letter, match.Value)
		}
	}
	return l.settings, nil
}

func (l *pbsLine) set(name, value string) {
	l.settings = append(l.settings, setting{Sbatch.find(name), value, Script, l.where})
}

func (l *pbsLine) skip(letter rune, value string) {
	l.request.Notef("%s: #PBS -%c %s has no effect", l.where, letter, value)
}

func (l *pbsLine) translate(letter rune, value string) {
	switch depend, isDependency := strings.CutPrefix(value, "depend="); {
	case letter == 'l':
		for _, item := range cli.Words(value) {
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
func (l *pbsLine) resources(item string) {
	chunks := []string{item}
	if strings.HasPrefix(item, "nodes=") || strings.HasPrefix(item, "select=") {
		chunks = strings.Split(item, ":")
	}
	for _, chunk := range chunks {
		key, value, _ := strings.Cut(chunk, "=")
		name, err := oneOf(pbsResources...)(key)
		if err != nil {
			l.skip('l', chunk)
			continue
		}
		if _, err := strconv.Atoi(value); err != nil && name == "nodes" {
			name, value = "nodelist", strings.ReplaceAll(value, "+", ",")
		}
		l.set(name, value)
	}
}
