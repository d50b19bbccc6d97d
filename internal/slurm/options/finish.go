package options

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/model/jobspec"
)

// finish completes a part once all its options are known.
func (p *Part) finish() error {
	for _, stage := range []func() error{
		p.checkDeadline, p.finishGres, p.finishNodes, p.finishTasks, p.finishContainer, p.resolve, p.finishStep,
	} {
		if err := stage(); err != nil {
			return err
		}
	}
	return nil
}

// checkDeadline refuses a deadline that comes before --begin, which Slurm's commands do without asking the controller.
func (p *Part) checkDeadline() error {
	if q := p.Spec.Queueing; q.Deadline != 0 && q.Begin > q.Deadline {
		return failf("Incompatible begin and deadline time specification")
	}
	return nil
}

// readHosts returns the host list in a file, where a name may be followed by *COUNT.
func (p *Part) readHosts(path string) (string, error) {
	data, err := p.request.input.Submitter.ReadText(path)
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
	r, variables := p.Spec.Resources, p.request.variables
	file := p.nodeFile
	switch {
	case file != "":
	case strings.Contains(r.Nodes, "/"):
		file = r.Nodes
	case r.Nodes == "" && p.JobID != 0 && p.From("distribution") == Environment && variables[arbitraryNodes] != "":
		r.Nodes = variables[arbitraryNodes]
	case r.Nodes == "" && variables["SLURM_HOSTFILE"] != "":
		file = variables["SLURM_HOSTFILE"]
		if r.Distribution == nil {
			r.Distribution = &api.Distribution{Nodes: api.DistributionMethod_DISTRIBUTE_ARBITRARY}
		}
	}
	if file != "" {
		if r.Nodes, err = p.readHosts(file); err != nil {
			return misusef("Invalid --nodefile node file").hintf("%v", err)
		}
	}
	if strings.Contains(r.ExcludedNodes, "/") {
		if r.ExcludedNodes, err = p.readHosts(r.ExcludedNodes); err != nil {
			return misusef("Invalid --exclude node file").hintf("%v", err)
		}
	}
	return nil
}

// resolve has jobspec work out the counts that the options imply. The controller does that again for a job, but
// Slurm's commands report these mistakes and warnings themselves.
func (p *Part) resolve() (err error) {
	if isArbitrary(p.Spec.Resources) && p.From("ntasks") == Environment {
		p.Spec.Resources.Tasks = 0 // the list of nodes counts them
	}
	var changes []string
	if p.JobID == 0 {
		if err := jobspec.CheckSegment(p.Spec.Resources); err != nil {
			return fatalf("%v", err)
		}
		if r := p.Spec.Resources; p.From("extra-node-info") != Unset && r.MinNodes == 0 && r.Nodes == "" {
			jobspec.ImplyTasks(r, 1) // -B, unlike the options that it stands for, does so with no count of nodes
		}
		p.Resolved, changes, err = p.resolveJob()
	} else {
		changes, err = p.resolveStep()
	}
	for _, change := range changes {
		p.request.warnings = append(p.request.warnings, WarningPrefix+change)
	}
	return err
}

// resolveJob is resolve for a new job. For srun only -B implies tasks, so its job says outright that it has one on each node,
// and its step is left to count its own.
func (p *Part) resolveJob() (*api.Resources, []string, error) {
	r := p.Spec.Resources
	oneEach := p.request.tool == Srun && p.From("extra-node-info") == Unset &&
		r.MinNodes > 0 && r.MinNodes == r.MaxNodes && jobspec.ImpliesTasks(r)
	if oneEach {
		r.Tasks = r.MinNodes
	}
	resolved, changes, err := jobspec.Resolve(r)
	if oneEach && err == nil {
		resolved.Tasks = 0
	}
	return resolved, changes, err
}

// WarningPrefix begins each of a request's warnings that the controller repeats, without it, among its notes.
const WarningPrefix = "warning: "

// resolveStep is resolve for a step in a job. Its GPUs are not checked here, since they depend on what the job holds.
func (p *Part) resolveStep() (changes []string, err error) {
	p.Resolved = proto.CloneOf(p.Spec.Resources)
	if err := jobspec.FitArbitrary(p.Resolved); err != nil {
		return nil, err
	}
	p.dropInheritedCounts(p.Resolved)
	return jobspec.FitNodesToTasks(p.Resolved), nil
}

func isArbitrary(r *api.Resources) bool {
	return r.GetDistribution().GetNodes() == api.DistributionMethod_DISTRIBUTE_ARBITRARY
}
