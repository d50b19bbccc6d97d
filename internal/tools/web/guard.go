package web

import (
	"crypto/rand"
	"crypto/subtle"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
)

const (
	secretParameter = "secret"
	cookieName      = "sluice"
)

// Guard admits the browser that first shows a secret, and nobody else.
//
// A browser sends a host's cookies to every port, and other users can listen on other ports of
// loopback. So the pages live under a random path, and the cookie goes to that path alone.
type Guard struct {
	next            http.Handler
	prefix, session string

	mu sync.Mutex
	// secret is empty once it is spent.
	secret string
}

// NewSecret makes the secret of a link.
func NewSecret() string { return rand.Text() }

// Link is the address that admits a browser at a listener.
func Link(address net.Addr, secret string) string {
	return "http://" + address.String() + "/?" + secretParameter + "=" + secret
}

// NewGuard wraps a handler.
func NewGuard(secret string, next http.Handler) *Guard {
	prefix := "/" + strings.ToLower(rand.Text())
	return &Guard{next: http.StripPrefix(prefix, next), prefix: prefix + "/", session: rand.Text(), secret: secret}
}

// confine tells the browser to run and load nothing but the server's own files.
func confine(header http.Header) {
	header.Set("Content-Security-Policy", "default-src 'self'; base-uri 'none'; form-action 'none'; "+
		"frame-ancestors 'none'; require-trusted-types-for 'script'")
	header.Set("Referrer-Policy", "same-origin")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cache-Control", "no-store")
}

// A link that has been used must not lead to the pages' path, as whoever has seen the link could then steal the cookie on
// another port. But the browser that used it has kept the path, in storage that only this port's pages can read.
const (
	resumePath = "/resume.js"
	resume     = `if (localStorage.home) fetch(localStorage.home, {method: "HEAD"})` +
		`.then(answer => answer.ok && location.replace(localStorage.home + location.hash));`
	spentPage = `<!doctype html><html lang="en"><title>Sluice</title><script src="` + resumePath + `"></script>` +
		`<p>A link to Sluice works in one browser. Run <code>sluice web</code> for a new one.`
)

func (g *Guard) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	confine(w.Header())
	switch {
	case !isLoopback(r.Host):
		http.Error(w, "Sluice answers only at localhost, 127.0.0.1 and [::1].", http.StatusForbidden)
	case isForeign(r), r.Header.Get("Origin") != "" && r.Header.Get("Origin") != "http://"+r.Host:
		http.Error(w, foreignRefusal, http.StatusForbidden)
	case r.Method == http.MethodGet && r.URL.Path == "/" && g.spend(r.URL.Query().Get(secretParameter)):
		http.SetCookie(w,
			&http.Cookie{Name: cookieName, Value: g.session, Path: g.prefix, HttpOnly: true, SameSite: http.SameSiteLaxMode})
		http.Redirect(w, r, g.prefix, http.StatusSeeOther)
	case slices.ContainsFunc(r.CookiesNamed(cookieName), func(c *http.Cookie) bool { return same(c.Value, g.session) }):
		g.next.ServeHTTP(w, r)
	case r.URL.Path == resumePath:
		w.Header().Set("Content-Type", "text/javascript")
		fmt.Fprint(w, resume)
	default:
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		w.WriteHeader(http.StatusUnauthorized)
		fmt.Fprint(w, spentPage)
	}
}

// isLoopback takes any port, as `ssh -L` may change it.
func isLoopback(host string) bool {
	return slices.Contains([]string{"localhost", "127.0.0.1", "::1"}, (&url.URL{Host: host}).Hostname())
}

const foreignRefusal = "Sluice does not answer the pages of other sites."

// isForeign reports whether another origin made the request. It may only send the browser here.
func isForeign(r *http.Request) bool {
	if new(http.CrossOriginProtection).Check(r) != nil {
		return true
	}
	visit := r.Method == http.MethodGet && r.Header.Get("Sec-Fetch-Dest") == "document"
	return !visit && !slices.Contains([]string{"", "none", "same-origin"}, r.Header.Get("Sec-Fetch-Site"))
}

func same(a, b string) bool { return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1 }

func (g *Guard) spend(secret string) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if secret == "" || !same(secret, g.secret) {
		return false
	}
	g.secret = ""
	return true
}
