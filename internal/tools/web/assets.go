package web

import (
	"embed"
	"fmt"
	"html"
	"io/fs"
	"net/http"
	"strings"
)

//go:embed assets
var assets embed.FS

//go:embed index.html
var index string

// Mount adds the page of a user on a cluster, and its files.
func Mount(mux *http.ServeMux, cluster, user string) {
	mux.Handle("GET /assets/", http.FileServerFS(assets))
	// Otherwise the browser learns of each script only from the one that imports it.
	var modules strings.Builder
	scripts, _ := fs.Glob(assets, "assets/*.js") // the pattern is sound
	for _, script := range scripts {
		fmt.Fprintf(&modules, `<link rel="modulepreload" href="%s">`, script)
	}
	page := strings.NewReplacer(
		"{{modules}}", modules.String(), "{{cluster}}", html.EscapeString(cluster), "{{user}}", html.EscapeString(user),
	).Replace(index)
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		fmt.Fprint(w, page)
	})
}
