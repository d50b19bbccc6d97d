package gateway

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/net/apitoken"
)

const (
	// A frame of a connect stream is a byte of flags, a length, and a message.
	frameHead = 5
	lastFrame = 2
	// maxQueryBytes bounds the request of a stream.
	maxQueryBytes = 1 << 20
)

// servePlain serves a caller, such as curl, that knows JSON but not connect. A stream's
// messages come one to a line, without frames, and a refusal has its hints as plain text.
func servePlain(w http.ResponseWriter, r *http.Request, next http.HandlerFunc) {
	out := &plainWriter{ResponseWriter: w, streams: streams(r.URL.Path), status: http.StatusOK}
	r.Header.Del("Accept-Encoding")
	if out.streams {
		r.Body = &framedBody{ReadCloser: http.MaxBytesReader(w, r.Body, maxQueryBytes)}
		r.ContentLength = -1
		r.Header.Del("Content-Length")
		r.Header.Set("Content-Type", "application/connect+json")
	}
	next(out, r)
	if out.status != http.StatusOK {
		out.refuse(out.pending)
	}
}

func streams(path string) bool {
	name := protoreflect.FullName(strings.ReplaceAll(strings.TrimPrefix(path, "/"), "/", "."))
	found, _ := protoregistry.GlobalFiles.FindDescriptorByName(name)
	method, ok := found.(protoreflect.MethodDescriptor)
	return ok && method.IsStreamingServer()
}

// framedBody makes a request's body one frame, when it is first read.
type framedBody struct {
	io.ReadCloser
	frame *bytes.Reader
}

func (b *framedBody) Read(p []byte) (int, error) {
	if b.frame == nil {
		message, err := io.ReadAll(b.ReadCloser)
		if err != nil {
			return 0, err
		}
		head := binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message)))
		b.frame = bytes.NewReader(append(head, message...))
	}
	return b.frame.Read(p)
}

// plainWriter holds the status back until it knows that the answer is no refusal.
type plainWriter struct {
	http.ResponseWriter
	streams, begun bool
	status         int
	// pending is part of a frame, or of a refusal.
	pending []byte
}

func (w *plainWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *plainWriter) WriteHeader(status int) { w.status = max(status, http.StatusOK) }

// Flush does nothing, as Write flushes each line.
func (*plainWriter) Flush() {}

func (w *plainWriter) Write(p []byte) (int, error) {
	if w.status == http.StatusOK && !w.streams {
		return w.ResponseWriter.Write(p)
	}
	w.pending = append(w.pending, p...)
	for w.status == http.StatusOK && len(w.pending) >= frameHead {
		end := frameHead + int(binary.BigEndian.Uint32(w.pending[1:]))
		if len(w.pending) < end {
			break
		}
		flags, message := w.pending[0], w.pending[frameHead:end]
		w.pending = w.pending[end:]
		var last struct{ Error json.RawMessage }
		if flags&lastFrame == 0 {
			if err := w.line(message); err != nil {
				return 0, err
			}
		} else if json.Unmarshal(message, &last) == nil && last.Error != nil {
			w.refuse(last.Error)
		}
	}
	return len(p), nil
}

func (w *plainWriter) line(message []byte) error {
	if !w.begun {
		w.begun = true
		w.Header().Del("Content-Length")
		w.Header().Set("Content-Type", "application/x-ndjson")
	}
	if _, err := fmt.Fprintf(w.ResponseWriter, "%s\n", message); err != nil {
		return err
	}
	return http.NewResponseController(w.ResponseWriter).Flush()
}

// refusal is connect's error, with the hints of its Fault in place of its details.
type refusal struct {
	Code    string   `json:"code"`
	Message string   `json:"message"`
	Hints   []string `json:"hints"`
	Details []detail `json:"details,omitempty"`
}

type detail struct {
	Type  string `json:"type"`
	Value string `json:"value"`
}

func (w *plainWriter) refuse(body []byte) {
	var r refusal
	if json.Unmarshal(body, &r) != nil {
		r = refusal{Code: "unknown", Message: cmp.Or(strings.TrimSpace(string(body)), http.StatusText(w.status))}
	}
	r.Hints = []string{}
	for _, d := range r.Details {
		data, _ := base64.RawStdEncoding.DecodeString(d.Value) // if it is damaged, it has no hints
		if f := (&api.Fault{}); proto.Unmarshal(data, f) == nil {
			r.Hints = append(r.Hints, f.Hints...)
		}
	}
	r.Details = nil
	if r.Message == string(apitoken.Refused) {
		r.Code = connect.CodeUnauthenticated.String() // a stream outlived its token
	}
	body, _ = json.Marshal(r) // it is all text
	if w.begun {
		_ = w.line(fmt.Appendf(nil, `{"error":%s}`, body)) // the caller has gone
		return
	}
	status := w.status
	if status == http.StatusOK {
		status = statusOf(r.Code)
	}
	w.Header().Del("Content-Length")
	w.Header().Set("Content-Type", "application/json")
	w.ResponseWriter.WriteHeader(status)
	fmt.Fprintf(w.ResponseWriter, "%s\n", body)
}

// statusOf is the status that connect gives a code in a call that does not stream.
func statusOf(code string) int {
	return cmp.Or(map[string]int{
		"invalid_argument": http.StatusBadRequest, "failed_precondition": http.StatusBadRequest,
		"unauthenticated": http.StatusUnauthorized, "permission_denied": http.StatusForbidden, "not_found": http.StatusNotFound,
		"resource_exhausted": http.StatusTooManyRequests, "unavailable": http.StatusServiceUnavailable,
	}[code], http.StatusInternalServerError)
}
