package rest

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"slices"
	"strings"
	"unicode/utf8"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
)

// Options is what the handlers need to serve the JSON API.
func Options() connect.HandlerOption {
	return connect.WithHandlerOptions(
		connect.WithCodec(jsonCodec("json")), connect.WithCodec(jsonCodec("json; charset=utf-8")),
		connect.WithInterceptors(connect.UnaryInterceptorFunc(completeSubmissions)),
	)
}

// jsonCodec is protobuf's JSON, except that it writes zero values (PENDING is one), mends
// text that is not UTF-8, refuses unknown fields, and takes a script as plain text.
type jsonCodec string

func (c jsonCodec) Name() string { return string(c) }

func (jsonCodec) Marshal(value any) ([]byte, error) {
	options, message := protojson.MarshalOptions{EmitDefaultValues: true}, value.(proto.Message)
	if data, err := options.Marshal(message); err == nil {
		return data, nil
	}
	message = proto.Clone(message)
	if err := protorange.Range(message.ProtoReflect(), mendText); err != nil {
		return nil, err
	}
	return options.Marshal(message)
}

func mendText(at protopath.Values) error {
	last := at.Index(-1)
	text, ok := last.Value.Interface().(string)
	if !ok {
		return nil
	}
	mended, parent := protoreflect.ValueOfString(strings.ToValidUTF8(text, "\ufffd")), at.Index(-2).Value
	switch last.Step.Kind() {
	case protopath.FieldAccessStep:
		parent.Message().Set(last.Step.FieldDescriptor(), mended)
	case protopath.ListIndexStep:
		parent.List().Set(last.Step.ListIndex(), mended)
	}
	return nil
}

func (jsonCodec) Unmarshal(data []byte, value any) error {
	if _, submits := value.(*api.SubmitRequest); submits {
		data = encodeScripts(data)
	}
	if len(data) == 0 {
		return nil
	}
	return protojson.Unmarshal(data, value.(proto.Message))
}

// encodeScripts puts each plain script of a SubmitRequest into base64, which has no "#". It leaves mistakes for protojson to name.
func encodeScripts(data []byte) []byte {
	var request map[string]json.RawMessage
	var jobs []map[string]json.RawMessage
	if !utf8.Valid(data) || json.Unmarshal(data, &request) != nil || json.Unmarshal(request["jobs"], &jobs) != nil {
		return data
	}
	for _, spec := range jobs {
		var script string
		if json.Unmarshal(spec["script"], &script) != nil {
			continue
		}
		if _, err := base64.StdEncoding.DecodeString(script); err != nil {
			spec["script"], _ = json.Marshal([]byte(script)) // bytes cannot fail
		}
	}
	request["jobs"], _ = json.Marshal(jobs) // all of it was just read
	data, _ = json.Marshal(request)
	return data
}

// completeSubmissions does for a program what sbatch does for a person.
func completeSubmissions(next connect.UnaryFunc) connect.UnaryFunc {
	return func(ctx context.Context, request connect.AnyRequest) (connect.AnyResponse, error) {
		submission, ok := request.Any().(*api.SubmitRequest)
		if !ok || !byToken(ctx) {
			return next(ctx, request)
		}
		for i, spec := range submission.Jobs {
			if err := completeSpec(spec); err != nil {
				return nil, err.Hintf("that is jobs[%d] of the request", i)
			}
		}
		return next(ctx, request)
	}
}

// firstDirective returns the number of the first line from which sbatch would take options, or 0.
func firstDirective(script []byte) (number int) {
	for line := range bytes.Lines(script) {
		number++
		if bytes.HasPrefix(line, []byte("#SBATCH")) || bytes.HasPrefix(line, []byte("#PBS")) {
			return number
		}
		if line = bytes.TrimSpace(line); len(line) > 0 && line[0] != '#' {
			break
		}
	}
	return 0
}

func completeSpec(spec *api.JobSpec) *fault.Error {
	spec.Script = bytes.TrimPrefix(spec.Script, []byte("\ufeff"))
	if first, _, _ := bytes.Cut(spec.Script, []byte("\n")); bytes.HasSuffix(first, []byte("\r")) {
		spec.Script = bytes.ReplaceAll(spec.Script, []byte("\r\n"), []byte("\n"))
	}
	if len(spec.Script) > 0 && !bytes.HasPrefix(spec.Script, []byte("#!")) {
		return fault.Hintf(fault.BadRequest, "a script begins with #! and its interpreter, such as #!/bin/sh")
	}
	// Options can name files and variables of the host where sbatch runs, so the controller cannot read them in its place.
	if line := firstDirective(spec.Script); line > 0 {
		return fault.Hintf(fault.BadRequest, "line %d of the script holds options for sbatch, which the API does not read", line).
			Hintf("put them in the fields of the request, and remove each such line or begin it with ##")
	}
	if slices.ContainsFunc(spec.Environment, func(entry string) bool { return strings.Index(entry, "=") < 1 || strings.Contains(entry, "\x00") }) {
		return fault.Hintf(fault.BadRequest, "each entry of the environment is NAME=value")
	}
	spec.Name, spec.Program = cmp.Or(spec.Name, "api"), cmp.Or(spec.Program, &api.Program{})
	p := spec.Program
	p.Umask, p.SubmitDir, p.LoginEnvironment = cmp.Or(p.Umask, 0o022), cmp.Or(p.SubmitDir, p.WorkDir), true
	return nil
}
