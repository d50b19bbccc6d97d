package jobopt

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
)

// rivalry is a pair of options that exclude each other. The one from the higher source wins.
type rivalry struct {
	first, second string
	// tie answers when both come from one source. If it is nil, the second wins.
	tie func() *mistake
}

func memoryTie() *mistake {
	return fatalf("--mem, --mem-per-cpu, and --mem-per-gpu are mutually exclusive.")
}

// replaces reports whether o is the other option, or excludes it.
func (o *option) replaces(other *option) bool {
	return o == other || slices.ContainsFunc(rivalries, func(r rivalry) bool {
		return r.first == o.Long && r.second == other.Long || r.first == other.Long && r.second == o.Long
	})
}

var rivalries = []rivalry{
	{"mem", "mem-per-cpu", memoryTie},
	{"mem", "mem-per-gpu", memoryTie},
	{"mem-per-cpu", "mem-per-gpu", memoryTie},
	{"cpus-per-task", "cpus-per-gpu", func() *mistake {
		return fatalf("--cpus-per-task, --tres-per-task=cpu:#, and --cpus-per-gpu are mutually exclusive")
	}},
	{"gpus-per-task", "ntasks-per-gpu", func() *mistake { return fatalf("--gpus-per-task is mutually exclusive with --ntasks-per-gpu") }},
	{"gpus-per-socket", "ntasks-per-gpu", func() *mistake { return fatalf("--gpus-per-socket is mutually exclusive with --ntasks-per-gpu") }},
	{"ntasks-per-node", "ntasks-per-gpu", func() *mistake {
		return fatalf("--ntasks-per-node is mutually exclusive with --ntasks-per-gpu and SLURM_NTASKS_PER_GPU")
	}},
	{"exclusive", "oversubscribe", func() *mistake { return fatalf("--exclusive and --oversubscribe options are mutually exclusive") }},
	{"exclusive", "overlap", func() *mistake { return failf("--exclusive and --overlap are mutually exclusive") }},
	{"hint", "threads-per-core", nil},
	{"hint", "ntasks-per-core", nil},
	{"hint", "extra-node-info", nil},
}

func (p *Part) drop(name string) {
	p.given = slices.DeleteFunc(p.given, func(s setting) bool { return s.option.Long == name })
}

func (p *Part) settleRivals() error {
	for _, pair := range rivalries {
		switch first, second := p.From(pair.first), p.From(pair.second); {
		case first == Unset || second == Unset:
		case first > second:
			p.drop(pair.second)
		case first < second:
			p.drop(pair.first)
		case pair.tie != nil:
			m := pair.tie()
			if first == Environment {
				m = m.hintf("both --%s and --%s are set by variables in the environment", pair.first, pair.second)
			}
			return m
		default:
			if first != Environment {
				p.request.Notef("--%s has no effect beside --%s", pair.first, pair.second)
			}
			p.drop(pair.first)
		}
	}
	return nil
}

func (p *Part) finish() error {
	for _, step := range []func() error{p.finishGres, p.finishNodes, p.finishTasks, p.finishCounts, p.finishGPUs, p.finishProgram, p.finishStep} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// readHosts returns the host list in a file, where a name may be followed by *COUNT.
func readHosts(path string) (string, error) {
	data, err := ReadText(path)
	if err != nil {
		return "", err
	}
	var names []string
	for line := range strings.Lines(string(data)) {
		line, _, _ = strings.Cut(line, "#")
		for item := range strings.FieldsSeq(line) {
			item, times, repeated := strings.Cut(item, "*")
			n := uint32(1)
			if repeated {
				if n, err = positive(times); err != nil {
					return "", failf("%s: %q is not a count", path, times)
				}
			}
			listed, err := hostlist.Expand(item)
			if err != nil {
				return "", err
			}
			if len(names)+len(listed)*int(n) > hostlist.MaxHosts {
				return "", hostlist.ErrTooMany
			}
			names = append(names, slices.Repeat(listed, int(n))...)
		}
	}
	if len(names) == 0 {
		return "", failf("%s names no node", path)
	}
	return hostlist.Fold(names), nil
}

// finishNodes reads the files that name nodes.
func (p *Part) finishNodes() (err error) {
	r := p.Spec.Resources
	file := p.nodeFile
	switch {
	case file != "":
	case strings.Contains(r.Nodes, "/"):
		file = r.Nodes
	case r.Nodes == "" && p.JobID != 0 && p.From("distribution") == Environment && os.Getenv(arbitraryNodes) != "":
		r.Nodes = os.Getenv(arbitraryNodes)
	case r.Nodes == "" && os.Getenv("SLURM_HOSTFILE") != "":
		file = os.Getenv("SLURM_HOSTFILE")
		if r.Distribution == nil {
			r.Distribution = &api.Distribution{Nodes: api.DistributionMethod_DISTRIBUTE_ARBITRARY}
		}
	}
	if file != "" {
		if r.Nodes, err = readHosts(file); err != nil {
			return misusef("Invalid --nodefile node file").hintf("%v", err)
		}
	}
	if strings.Contains(r.ExcludedNodes, "/") {
		if r.ExcludedNodes, err = readHosts(r.ExcludedNodes); err != nil {
			return misusef("Invalid --exclude node file").hintf("%v", err)
		}
	}
	return nil
}

// finishCounts reconciles the numbers of nodes and tasks with each other and with --nodelist.
func (p *Part) finishCounts() error {
	r := p.Spec.Resources
	names, err := hostlist.Expand(r.Nodes)
	if err != nil {
		return failf("%s", fault.InvalidNode).hintf("--nodelist: %v", err)
	}
	arbitrary := r.Distribution.GetNodes() == api.DistributionMethod_DISTRIBUTE_ARBITRARY
	if arbitrary {
		if names, err = p.oneForEachTask(names); err != nil {
			return err
		}
	}
	hostlist.Sort(names)
	listed := uint32(len(slices.Compact(names)))
	if arbitrary {
		r.MinNodes, r.MaxNodes = listed, listed
	}
	p.settleInherited()
	nodes := r.MinNodes
	if p.From("nodes") == Unset {
		nodes = listed
	}
	if r.Tasks > 0 && r.Tasks < nodes {
		p.request.call.Sayf("warning: can't run %d processes on %d nodes, setting nnodes to %d", r.Tasks, nodes, r.Tasks)
		r.MinNodes, r.MaxNodes, r.NodeCounts = r.Tasks, r.Tasks, nil
	}
	if plane := uint64(r.Distribution.GetPlaneSize()); p.JobID == 0 && r.Tasks > 0 && r.MinNodes > 1 && uint64(r.MinNodes-1)*plane >= uint64(r.Tasks) {
		return failf("Too few processes for the requested {plane,node} distribution").hintf("%d tasks in blocks of %d do not reach %d nodes", r.Tasks, plane, r.MinNodes)
	}
	return nil
}

// oneForEachTask fits the list of an arbitrary distribution to the number of tasks.
func (p *Part) oneForEachTask(names []string) ([]string, error) {
	r := p.Spec.Resources
	if len(names) == 0 {
		return nil, failf("With Arbitrary distribution you need to specify a nodelist or hostfile with the -w option")
	}
	if r.Tasks == 0 || p.From("ntasks") == Environment {
		r.Tasks = uint32(len(names))
	}
	if int(r.Tasks) > len(names) {
		return nil, failf("Too few NodeNames in Slurm Hostfile").hintf("%d tasks need a node each, and the list has %d", r.Tasks, len(names))
	}
	r.Nodes = hostlist.Fold(names[:r.Tasks])
	return names[:r.Tasks], nil
}

func (p *Part) finishProgram() (err error) {
	program := p.Spec.Program
	if program.SubmitDir, err = workingDirectory(); err != nil {
		return fatalf("getcwd failed: %v", err)
	}
	if !filepath.IsAbs(program.WorkDir) {
		program.WorkDir = filepath.Join(program.SubmitDir, program.WorkDir)
	}
	program.SubmitLine = strings.Join(append([]string{p.request.call.Name()}, p.request.call.Args...), " ")
	program.SubmitHost, _ = os.Hostname() // a job is no worse for an empty one
	program.SessionId = sessionID()
	program.Umask = umask()
	if value, set := os.LookupEnv("SLURM_UMASK"); set {
		mask, err := strconv.ParseUint(value, 8, 9)
		if err != nil {
			return failf("SLURM_UMASK=%s is not an octal mask", value)
		}
		program.Umask = uint32(mask)
	}
	program.Limits = currentLimits(p.limits)
	return nil
}
