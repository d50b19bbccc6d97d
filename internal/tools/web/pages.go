package web

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"strconv"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/users"
	"github.com/sluice-hpc/sluice/internal/client/joblog"
)

// pages answers the browser. Its methods are spread over files by page.
type pages struct {
	*mirror
	shared sharedAnswers
	pulse  pulse
}

func viewer() uint32 { return uint32(os.Getuid()) }

func (p *pages) handler(cluster string) http.Handler {
	mux := http.NewServeMux()
	me, _ := users.ByID(viewer())
	mount(mux, cluster, me.Name)
	mux.HandleFunc("GET /data/events", p.events)
	mux.Handle("GET /data/cluster", shared(p, p.overview))
	mux.Handle("GET /data/free", shared(p, p.free))
	mux.Handle("GET /data/load", shared(p, p.utilisation))
	mux.Handle("GET /data/reservations", shared(p, p.reservations))
	mux.Handle("GET /data/node", shared(p, p.node))
	mux.Handle("GET /data/usage", shared(p, p.usage))
	mux.Handle("GET /data/job", shared(p, p.job))
	mux.Handle("GET /data/named", shared(p, p.named))
	mux.Handle("GET /data/array", shared(p, p.array))
	mux.Handle("GET /data/why", shared(p, p.why))
	mux.Handle("GET /data/traffic", shared(p, p.traffic))
	mux.Handle("GET /data/jobs", direct(p, p.jobs))
	mux.Handle("POST /data/act", direct(p, p.act))
	mux.Handle("GET /data/log", p.unlessAway(p.log))
	return mux
}

// unlessAway fails at once while the controller is away, since a call would retry for long.
func (p *pages) unlessAway(serve func(http.ResponseWriter, *http.Request) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, err := p.status()
		if err == nil {
			err = serve(w, r)
		}
		if err != nil {
			refuse(w, err)
		}
	}
}

// direct serves data that is worked out for each request.
func direct[T any](p *pages, page func(*http.Request) (T, error)) http.HandlerFunc {
	return p.unlessAway(func(w http.ResponseWriter, r *http.Request) error {
		data, err := page(r)
		if err == nil {
			_ = json.NewEncoder(w).Encode(data) // the browser has gone
		}
		return err
	})
}

// shared serves data that comes from the controller. The header Ask-Again marks an old answer, and is in milliseconds.
func shared[T any](p *pages, page func(*http.Request) (T, error)) http.HandlerFunc {
	return p.unlessAway(func(w http.ResponseWriter, r *http.Request) error {
		changed, _ := p.status()
		body, again, err := p.shared.get(r, changed, func(r *http.Request) ([]byte, error) {
			data, err := page(r)
			if err != nil {
				return nil, err
			}
			return json.Marshal(data)
		})
		if again > 0 {
			w.Header().Set("Ask-Again", fmt.Sprint(again.Milliseconds()+1))
		}
		if err == nil {
			_, _ = w.Write(body) // the browser has gone
		}
		return err
	})
}

func refuse(w http.ResponseWriter, err error) {
	status, refusal := http.StatusBadRequest, fault.From(err)
	switch {
	case fault.Is(err, fault.Unreachable):
		status = http.StatusServiceUnavailable
	case fault.Is(err, fault.AccessDenied), errors.Is(err, fs.ErrPermission):
		status = http.StatusForbidden
	case fault.Is(err, fault.InvalidJob), fault.Is(err, fault.InvalidNode), fault.Is(err, joblog.Missing):
		status = http.StatusNotFound
	}
	if unread, ok := errors.AsType[*joblog.Error](err); ok {
		refusal = fault.New(fault.Kind(unread.Error()))
	}
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(refusal.Proto()) // the browser has gone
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
