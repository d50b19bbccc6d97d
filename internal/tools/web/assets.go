package web

import (
	"embed"
	"encoding/json"
	"fmt"
	"html"
	"io/fs"
	"net/http"
	"strings"
	"time"
)

//go:embed assets
var assets embed.FS

//go:embed index.html
var index string

// mount adds the page of a user on a cluster, and its files.
func mount(mux *http.ServeMux, cluster, user string) {
	mux.Handle("GET /assets/", http.FileServerFS(assets))
	// Otherwise the browser learns of each script only from the one that imports it.
	var modules strings.Builder
	scripts, _ := fs.Glob(assets, "assets/*.js") // the pattern is sound
	for _, script := range scripts {
		fmt.Fprintf(&modules, `<link rel="modulepreload" href="%s">`, script)
	}
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		zones, _ := json.Marshal(zonesAround(time.Now())) // it has only numbers and strings
		fmt.Fprint(w, strings.NewReplacer(
			"{{modules}}", modules.String(), "{{cluster}}", html.EscapeString(cluster), "{{user}}", html.EscapeString(user),
			"{{zones}}", html.EscapeString(string(zones)),
		).Replace(index))
	})
}

// A zone is how this host's clock stands to UTC from some time on. The pages show times by it and not by the browser's, so
// that they agree with the commands, and with the times in the scheduler's own words.
type zone struct {
	From   int64  `json:"from"`
	Name   string `json:"name"`
	Offset int    `json:"offset"`
}

// zonesAround covers the years whose jobs a page is likely to show.
func zonesAround(now time.Time) (zones []zone) {
	for t := now.AddDate(-10, 0, 0); !t.IsZero() && t.Before(now.AddDate(3, 0, 0)); _, t = t.ZoneBounds() {
		name, offset := t.Zone()
		zones = append(zones, zone{t.Unix(), name, offset})
	}
	return zones
}
