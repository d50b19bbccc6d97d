package web

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"strconv"
	"time"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/users"
)

// eventPace joins a burst of changes into one event.
const eventPace = 100 * time.Millisecond

// pages answers the browser. Its methods are spread over files by page.
type pages struct{ *mirror }

func (p *pages) handler(cluster string) http.Handler {
	mux := http.NewServeMux()
	me, _ := users.ByID(viewer())
	Mount(mux, cluster, me.Name)
	mux.HandleFunc("GET /data/events", p.events)
	mux.Handle("GET /data/cluster", answer(p, p.overview))
	mux.Handle("GET /data/load", answer(p, p.utilisation))
	mux.Handle("GET /data/jobs", answer(p, p.jobs))
	mux.Handle("GET /data/usage", answer(p, p.usage))
	mux.Handle("GET /data/job", answer(p, p.job))
	mux.Handle("GET /data/why", answer(p, p.why))
	mux.Handle("GET /data/traffic", answer(p, p.traffic))
	mux.Handle("POST /data/act", answer(p, p.act))
	mux.HandleFunc("GET /data/log", func(w http.ResponseWriter, r *http.Request) {
		if err := p.log(w, r); err != nil {
			refuse(w, err)
		}
	})
	return mux
}

// answer serves a page's data as JSON. While the controller is away it fails at once, since a call would retry for long.
func answer[T any](p *pages, page func(*http.Request) (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var data T
		_, err := p.status()
		if err == nil {
			data, err = page(r)
		}
		if err != nil {
			refuse(w, err)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(data) // the browser has gone
	}
}

func refuse(w http.ResponseWriter, err error) {
	status := http.StatusBadRequest
	switch {
	case fault.Is(err, fault.Unreachable):
		status = http.StatusServiceUnavailable
	case fault.Is(err, fault.AccessDenied), errors.Is(err, fs.ErrPermission):
		status = http.StatusForbidden
	case fault.Is(err, fault.InvalidJob), errors.Is(err, fs.ErrNotExist):
		status = http.StatusNotFound
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(fault.From(err).Proto()) // the browser has gone
}

// events tells a page when to fetch its data again, and whether the controller answers.
func (p *pages) events(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "text/event-stream")
	for {
		changed, outage := p.status()
		fmt.Fprintf(w, "retry: 1000\ndata: {\"up\":%t}\n\n", outage == nil)
		if http.NewResponseController(w).Flush() != nil {
			return
		}
		time.Sleep(eventPace)
		select {
		case <-changed:
		case <-r.Context().Done():
			return
		}
	}
}

// number reads a parameter that lies within bounds, or returns usual if there is none.
func number(r *http.Request, name string, usual, least, most int64) (int64, error) {
	text := r.URL.Query().Get(name)
	if text == "" {
		return usual, nil
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < least || n > most {
		return 0, fault.Hintf(fault.BadRequest, "%s is a number from %d to %d", name, least, most)
	}
	return n, nil
}
