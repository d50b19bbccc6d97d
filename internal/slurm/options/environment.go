package options

import (
	"errors"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/jobenv"
	"github.com/sluice-hpc/sluice/internal/model/jobspec"
	"github.com/sluice-hpc/sluice/internal/model/step"
)

// arbitraryNodes passes the node of each task from a job to its steps.
const arbitraryNodes = "SLURM_ARBITRARY_NODELIST"

// export is what --export asks for.
type export struct {
	// all passes on the whole environment. Otherwise login says whether to start from a login shell's.
	all, login bool
	// items are NAME or NAME=value.
	items []string
}

func parseExport(value string) (e export, _ error) {
	e.login = true
	var item strings.Builder
	var quote rune
	for _, c := range value + "," {
		switch {
		case c == quote:
			quote = 0
		case quote == 0 && (c == '"' || c == '\''):
			quote = c
		case quote == 0 && c == ',':
			if strings.HasPrefix(item.String(), "=") {
				return e, errors.New("a variable has no name")
			}
			e.add(item.String())
			item.Reset()
		default:
			item.WriteRune(c)
		}
	}
	if quote != 0 {
		return e, errors.New("a quote is not closed")
	}
	return e, nil
}

func (e *export) add(item string) {
	switch strings.ToUpper(item) {
	case "", "NONE":
	case "ALL":
		e.all, e.login = true, false
	case "NIL":
		e.login = false
	default:
		e.items = append(e.items, item)
	}
}

// Environment returns the variables that the part's program starts with: those
// that --export selects, and those that pass options on to its steps.
func (p *Part) Environment() ([]string, error) {
	inherited := p.request.input.Environment
	// The kernel lets a process have entries that are not NAME=value.
	environment := slices.DeleteFunc(slices.Clone(inherited), func(entry string) bool { return !jobspec.IsVariable(entry) })
	if _, inside := p.request.variables["SLURM_JOB_ID"]; inside && p.JobID == 0 {
		environment = slices.DeleteFunc(environment, OfAllocation)
	}
	if !p.export.all || p.exportFile != "" && p.From("export") == Unset {
		environment = slices.DeleteFunc(environment, func(entry string) bool {
			return !strings.HasPrefix(entry, "SLURM_") && !strings.HasPrefix(entry, "SLUICE_")
		})
	}
	added, err := p.exportedFile()
	if err != nil {
		return nil, err
	}
	for _, item := range p.export.items {
		if jobspec.IsVariable(item) {
			added = append(added, item)
		} else if value, set := inherited.Get(item); set {
			added = append(added, item+"="+value)
		}
	}
	return environment.With(append(added, p.passedOn()...)), nil
}

// LoginEnvironment reports whether a batch job starts from a login shell's variables.
func (p *Part) LoginEnvironment() bool { return p.export.login || p.loginEnvironment }

// outputs are the variables that repeat the part's options as typed.
func (p *Part) outputs() (entries []string) {
	for _, s := range p.given {
		if s.option.output != "" && s.option.keptBy != p.request.tool {
			entries = append(entries, s.option.output+"="+s.value)
		}
	}
	return entries
}

func (p *Part) passedOn() []string {
	entries := append(p.handOnContainer(), p.outputs()...)
	if parts := p.request.Parts; len(parts) > 1 && p.request.tool != Srun {
		// Or else the steps of every part would take the first part's options.
		for i, part := range parts {
			entries = append(entries, jobenv.OfPart(part.outputs(), i)...)
		}
	}
	if p.request.tool != Srun && isArbitrary(p.Resolved) {
		entries = append(entries, arbitraryNodes+"="+p.Resolved.Nodes)
	}
	if binding, err := step.ParseMemBind(p.Step.MemBind); err == nil && p.Step.MemBind != "" && p.request.tool != Srun {
		entries = append(entries, jobenv.MemoryBinding(binding, false)...)
	}
	if p.request.tool != Sbatch {
		return entries
	}
	if source, value := p.Given("export"); source != Unset {
		entries = append(entries, "SLURM_EXPORT_ENV="+value)
	}
	if p.LoginEnvironment() {
		entries = append(entries, "SLURM_GET_USER_ENV=1")
	}
	switch p.Spec.Program.Append {
	case api.Choice_YES:
		entries = append(entries, "SLURM_OPEN_MODE=a")
	case api.Choice_NO:
		entries = append(entries, "SLURM_OPEN_MODE=t")
	}
	return entries
}

func (p *Part) exportedFile() ([]string, error) {
	if p.exportFile == "" {
		return nil, nil
	}
	data, err := p.request.input.Submitter.ReadExportFile(p.exportFile)
	if err != nil {
		return nil, failf("Could not open user environment file %s", p.exportFile).hintf("%v", err)
	}
	entries := strings.FieldsFunc(string(data), func(c rune) bool { return c == 0 })
	if i := slices.IndexFunc(entries, func(entry string) bool { return !jobspec.IsVariable(entry) }); i >= 0 {
		return nil, failf("Invalid user environment file %s", p.exportFile).hintf("entry %d is not NAME=value", i+1)
	}
	return entries, nil
}

// allocationPrefixes begin the names of the variables that describe a job or step to its own processes.
var allocationPrefixes = []string{
	"SLURM_ARRAY_", "SLURM_CPU_BIND", "SLURM_CPUS_", "SLURM_CPU_FREQ_REQ", "SLURM_DIST", "SLURM_EXPORT_ENV", "SLURM_GET_USER_ENV",
	"SLURM_GPU", "SLURM_GTIDS", "SLURM_HET_", "SLURM_JOB", "SLURM_LAUNCH_", "SLURM_LOCALID", "SLURM_MEM_", "SLURM_NNODES",
	"SLURM_NODE", "SLURM_NPROCS", "SLURM_NTASKS", "SLURM_OPEN_MODE", "SLURM_OVERCOMMIT",
	"SLURM_PACK_", "SLURM_PROCID", "SLURM_PTY_",
	"SLURM_RESTART_COUNT", "SLURM_SRUN_COMM_", "SLURM_STEP", "SLURM_SUBMIT_", "SLURM_TASK_PID", "SLURM_TASKS_PER_NODE",
	"SLURM_THREADS_PER_CORE", "SLURM_TOPOLOGY_", "SLURM_TRES_", "SLURMD_", "SRUN_CPUS_PER_TASK", "SLUICE_SCRIPT_PATH",
	"CUDA_VISIBLE_DEVICES=", "ROCR_VISIBLE_DEVICES=", "HIP_VISIBLE_DEVICES=", "GPU_DEVICE_ORDINAL=", "ZE_AFFINITY_MASK=",
	"SLURM_CONTAINER", "SLURM_OOM_KILL_STEP", "PMI_", "PMIX_RANK=", "PMIX_NAMESPACE=", "PMIX_SERVER_", "PMIX_HOSTNAME=",
}

// OfAllocation reports whether a NAME=value entry belongs to the job that the command runs in.
func OfAllocation(entry string) bool {
	return slices.ContainsFunc(allocationPrefixes, func(prefix string) bool { return strings.HasPrefix(entry, prefix) })
}
