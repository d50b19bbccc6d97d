// Package metrics serves Prometheus's text format and a health check.
package metrics

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
)

// Page is the answer to one scrape. Its zero value is empty.
type Page struct {
	text   strings.Builder
	family string
	escape *strings.Replacer
}

// Kind is the type of a metric.
type Kind string

// The kinds.
const (
	Counter   Kind = "counter"
	Gauge     Kind = "gauge"
	Histogram Kind = "histogram"
)

// Family begins the metric sluice_NAME, whose samples follow.
func (p *Page) Family(name string, kind Kind, help string) *Page {
	p.family = "sluice_" + name
	fmt.Fprintf(&p.text, "# HELP %s %s\n# TYPE %[1]s %[3]s\n", p.family, help, kind)
	return p
}

// Sample adds a value to the current family. The labels are names and values in turn.
func (p *Page) Sample(value float64, labels ...string) { p.sample("", value, labels) }

// Flag adds a sample that is 1 or 0.
func (p *Page) Flag(on bool) {
	if on {
		p.Sample(1)
	} else {
		p.Sample(0)
	}
}

func (p *Page) sample(suffix string, value float64, labels []string) {
	var pairs []string
	if p.escape == nil {
		p.escape = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)
	}
	for ; len(labels) >= 2; labels = labels[2:] {
		escaped := p.escape.Replace(strings.ToValidUTF8(labels[1], "\ufffd"))
		pairs = append(pairs, labels[0]+`="`+escaped+`"`)
	}
	if len(pairs) > 0 {
		suffix += "{" + strings.Join(pairs, ",") + "}"
	}
	fmt.Fprintf(&p.text, "%s%s %s\n", p.family, suffix, strconv.FormatFloat(value, 'f', -1, 64))
}

func (p *Page) String() string { return p.text.String() }

// Handler serves /metrics from collect, and /healthz from trouble, which returns nil while all is well.
func Handler(collect func(*Page), trouble func() error) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /metrics", func(w http.ResponseWriter, _ *http.Request) {
		page := &Page{}
		page.Family("healthy", Gauge, "Whether the health check passes.").Flag(trouble() == nil)
		collect(page)
		w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
		fmt.Fprint(w, page)
	})
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		if err := trouble(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	return mux
}
