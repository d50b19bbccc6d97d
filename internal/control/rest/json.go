package rest

import (
	"encoding/base64"
	"encoding/json"
	"strings"
	"unicode/utf8"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/net/intake"
)

// Options is what the handlers need to serve the JSON API.
func Options() connect.HandlerOption {
	return connect.WithHandlerOptions(
		connect.WithCodec(Codec), connect.WithCodec(jsonCodec("json; charset=utf-8")),
		connect.WithInterceptors(connect.UnaryInterceptorFunc(completeSubmissions)),
	)
}

// Codec reads and writes the API's JSON.
const Codec = jsonCodec("json")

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

// Unmarshal overwrites parts of data.
func (jsonCodec) Unmarshal(data []byte, value any) error {
	if len(data) == 0 {
		return nil
	}
	request, submits := value.(*api.SubmitRequest)
	if !submits {
		return protojson.Unmarshal(data, value.(proto.Message))
	}
	scripts := takePlainScripts(data)
	if err := protojson.Unmarshal(data, request); err != nil {
		return err
	}
	for i, script := range scripts {
		request.Jobs[i].Script = script
	}
	return nil
}

// takePlainScripts returns the scripts of a SubmitRequest that are not in base64, which has no "#", by their jobs' places.
// It blanks them in data, where protojson would refuse them, so a large request is not copied. Mistakes are left for protojson.
func takePlainScripts(data []byte) map[int][]byte {
	const inRequest, inJob = 1, 3 // depths
	scripts := map[int][]byte{}
	var depth, jobs int
	var inJobs, atScript bool
	for token := range intake.Tokens(data) {
		switch token.Kind {
		case intake.Object, intake.List:
			depth++
			if inJobs && depth == inJob {
				jobs++
			}
		case intake.End:
			depth--
		case intake.Key:
			if depth == inRequest {
				inJobs = string(token.Name()) == "jobs"
			}
		case intake.Scalar:
			if atScript {
				if script := takeScript(token.Text); script != nil {
					scripts[jobs-1] = script
				}
			}
		}
		atScript = token.Kind == intake.Key && inJobs && depth == inJob && string(token.Name()) == "script"
	}
	return scripts
}

// takeScript returns the text of a JSON string and leaves an empty string in its place, unless it is base64 or malformed.
func takeScript(literal []byte) []byte {
	var script string
	if !utf8.Valid(literal) || json.Unmarshal(literal, &script) != nil {
		return nil
	}
	if _, err := base64.StdEncoding.DecodeString(script); err == nil {
		return nil
	}
	for i := range literal {
		literal[i] = ' '
	}
	copy(literal, `""`)
	return []byte(script)
}
