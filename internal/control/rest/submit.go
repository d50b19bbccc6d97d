package rest

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/net/rpc"
	"github.com/sluice-hpc/sluice/internal/slurm/options"
)

// maxNotes bounds the notes about scripts in one answer.
const maxNotes = 100

// completeSubmissions does for a program what sbatch does for a person.
func completeSubmissions(next connect.UnaryFunc) connect.UnaryFunc {
	return func(ctx context.Context, request connect.AnyRequest) (connect.AnyResponse, error) {
		submission, ok := request.Any().(*api.SubmitRequest)
		if !ok || !ByToken(ctx) || request.Header().Get(rpc.CompleteHeader) != "" {
			return next(ctx, request)
		}
		notes, err := complete(ctx, submission)
		if err != nil {
			return nil, err
		}
		response, err := next(ctx, request)
		if err == nil && len(notes) > 0 {
			answer := response.Any().(*api.SubmitResponse)
			answer.Notes = append(notes, answer.Notes...)
		}
		return response, err
	}
}

// complete gives each job the options in its script, and what sbatch would take from the shell. Package jobspec then judges it.
func complete(ctx context.Context, submission *api.SubmitRequest) (notes []string, _ error) {
	var last []byte // the jobs of a sweep share a script, which is read once
	var scripted *options.Request
	var added []*api.JobSpec
	for i, spec := range submission.Jobs {
		spec.Script = asText(spec.Script)
		var err error
		if !bytes.Equal(spec.Script, last) {
			last = spec.Script
			if scripted, err = readScript(spec.Script); scripted != nil && len(notes) < maxNotes {
				told := func(note string) bool { return slices.Contains(notes, note) }
				notes = append(notes, slices.DeleteFunc(scripted.Notes(), told)...)
			}
		}
		if scripted != nil {
			added, err = applyScript(submission, spec, scripted)
		}
		if err != nil {
			return nil, fault.From(err).Hintf("that is jobs[%d] of the request", i)
		}
		if err := ctx.Err(); err != nil {
			return nil, err
		}
	}
	submission.Jobs = append(submission.Jobs, added...)
	for _, spec := range submission.Jobs {
		spec.Name, spec.Program = cmp.Or(spec.Name, "api"), cmp.Or(spec.Program, &api.Program{})
		p := spec.Program
		p.Umask, p.SubmitDir, p.LoginEnvironment = cmp.Or(p.Umask, 0o022), cmp.Or(p.SubmitDir, p.WorkDir), true
	}
	return notes, nil
}

// asText drops a byte-order mark, and the carriage returns of Windows.
func asText(script []byte) []byte {
	script = bytes.TrimPrefix(script, []byte("\ufeff"))
	if first, _, _ := bytes.Cut(script, []byte("\n")); bytes.HasSuffix(first, []byte("\r")) {
		return bytes.ReplaceAll(script, []byte("\r\n"), []byte("\n"))
	}
	return script
}

// readScript returns the options in a script, or nil if it has none. Those that name a file are refused, as the
// controller cannot read it in the user's place.
func readScript(script []byte) (*options.Request, error) {
	if !options.HasDirectives(script) {
		return nil, nil
	}
	r := options.NewRequest(options.Input{Tool: options.Sbatch, Now: time.Now()})
	if err := r.ReadAll(string(script)); err != nil {
		return nil, err
	}
	for _, name := range []string{"export", "parsable", "propagate", "wait", "wrap"} {
		if r.Parts[0].From(name) != options.Unset {
			r.Notef("--%s concerns the process of sbatch, which the API does not have", name)
		}
	}
	return r, nil
}

// applyScript fills in what a job's own fields leave open. For a heterogeneous job it returns the parts after the first.
func applyScript(submission *api.SubmitRequest, spec *api.JobSpec, r *options.Request) (more []*api.JobSpec, _ error) {
	if len(submission.Jobs) > 1 && (len(r.Parts) > 1 || r.TestOnly) {
		return nil, fault.Hintf(fault.BadRequest, "a script with `hetjob` or --test-only needs a request of its own")
	}
	submission.TestOnly = submission.TestOnly || r.TestOnly
	submission.Heterogeneous = submission.Heterogeneous || len(r.Parts) > 1
	for range r.Parts[1:] {
		more = append(more, &api.JobSpec{Name: spec.Name, Script: spec.Script, Program: proto.CloneOf(spec.Program)})
	}
	for i, part := range slices.Concat([]*api.JobSpec{spec}, more) {
		variables, err := r.Parts[i].Environment()
		if err != nil {
			return nil, fmt.Errorf("--export-file: %w", err)
		}
		part.Environment = append(variables, part.Environment...)
		defaults := proto.CloneOf(r.Parts[i].Spec)
		dropOverruled(defaults.Resources, part.Resources)
		fillIn(part.ProtoReflect(), defaults.ProtoReflect())
	}
	return more, nil
}

// dropOverruled clears the script's side of fields that go together, where the request states any of them.
func dropOverruled(script, request *api.Resources) {
	if request.GetMemoryMib() != 0 || request.GetMemoryBasis() != api.MemoryBasis_MEMORY_UNSTATED {
		script.MemoryMib, script.MemoryBasis = 0, api.MemoryBasis_MEMORY_UNSTATED
	}
	if request.GetMinNodes() != 0 || request.GetMaxNodes() != 0 || len(request.GetNodeCounts()) > 0 {
		script.MinNodes, script.MaxNodes, script.NodeCounts = 0, 0, nil
	}
	if request.GetCpusPerTask() != 0 || request.GetCpusPerGpu() != 0 {
		script.CpusPerTask, script.CpusPerGpu = 0, 0
	}
}

// fillIn gives a message the fields of defaults that it lacks. Unlike proto.Merge it never joins two lists.
func fillIn(message, defaults protoreflect.Message) {
	for field, value := range defaults.Range {
		if !message.Has(field) {
			message.Set(field, value)
		} else if field.Message() != nil && !field.IsList() && !field.IsMap() {
			fillIn(message.Mutable(field).Message(), value.Message())
		}
	}
}
