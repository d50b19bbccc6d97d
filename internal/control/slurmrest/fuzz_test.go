package slurmrest

import (
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// emptyCluster says that it has no node, and refuses all else.
func emptyCluster(w http.ResponseWriter, r *http.Request) {
	if _, _ = io.Copy(io.Discard, r.Body); strings.Contains(r.URL.Path, "/GetCluster") {
		w.Header().Set("Content-Type", r.Header.Get("Content-Type"))
		answer, _ := (&api.Cluster{Config: &api.Config{}}).MarshalVT()
		_, _ = w.Write(answer)
		return
	}
	w.WriteHeader(http.StatusForbidden)
}

// seedFor returns a body that sets one field.
func seedFor(f field) (bodies []string) {
	values := []string{`"1"`, `["a"]`, `{"set": true, "number": 2}`}
	if len(f.fields) > 0 {
		values = nil
		for _, inner := range f.fields {
			values = append(values, seedFor(inner)...)
		}
	}
	names := strings.Split(f.path, ".")
	for _, value := range values {
		bodies = append(bodies, `{"`+strings.Join(names, `": {"`)+`": `+value+strings.Repeat("}", len(names)))
	}
	return bodies
}

func FuzzRequests(f *testing.F) {
	for i, r := range routes() {
		f.Add(uint8(i), "7", "update_time=1&job_id=7,8", "{}")
		for _, member := range r.body {
			for _, body := range seedFor(member) {
				const needed = `{"script": "#!/bin/sh", "job": {"environment": ["A=b"], "current_working_directory": "/", `
				f.Add(uint8(i), "7", "", strings.Replace(body, `{"job": {`, needed, 1))
			}
		}
	}
	s := New(Options{
		Cluster: http.HandlerFunc(emptyCluster), ClusterName: func() string { return "lab" }, Log: slog.New(slog.DiscardHandler),
	})
	f.Fuzz(func(t *testing.T, which uint8, operand, query, body string) {
		method, root, rest := routes()[int(which)%len(routes())].parts()
		if before, _, hasOperand := strings.Cut(rest, "{"); hasOperand {
			rest = before + operand
		}
		r := httptest.NewRequest(method, "/", strings.NewReader(body))
		r.URL.Path, r.URL.RawQuery = "/"+root+"/v0.0.45/"+rest, query
		w := httptest.NewRecorder()
		if s.Serve(w, r, &hostpb.UserToken{}); w.Code != http.StatusNotModified && !json.Valid(w.Body.Bytes()) {
			t.Errorf("%s %s: the answer is %d, %s", method, r.URL, w.Code, w.Body)
		}
	})
}
