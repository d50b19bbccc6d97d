package web

import (
	"crypto/rand"
	"crypto/subtle"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"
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
	idleTimeout     time.Duration
	idle            *time.Timer

	mu sync.Mutex
	// secret is empty once it is spent.
	secret string
	open   int
}

// NewSecret makes the secret of a link.
func NewSecret() string { return rand.Text() }

// Link is the address that admits a browser at a listener.
func Link(address net.Addr, secret string) string {
	return "http://" + address.String() + "/?" + secretParameter + "=" + secret
}

// NewGuard wraps a handler. It calls onIdle when no admitted request has been open for so long.
func NewGuard(secret string, next http.Handler, idleTimeout time.Duration, onIdle func()) *Guard {
	prefix := "/" + strings.ToLower(rand.Text())
	return &Guard{
		next: http.StripPrefix(prefix, next), prefix: prefix + "/", session: rand.Text(),
		secret: secret, idleTimeout: idleTimeout, idle: time.AfterFunc(idleTimeout, onIdle),
	}
}

func (g *Guard) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", "default-src 'self'; base-uri 'none'; form-action 'none'; "+
		"frame-ancestors 'none'; require-trusted-types-for 'script'")
	header.Set("Referrer-Policy", "same-origin")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cache-Control", "no-store")
	switch {
	case !isLoopback(r.Host):
		http.Error(w, "Sluice answers only at localhost, 127.0.0.1 and [::1].", http.StatusForbidden)
	case isForeign(r):
		http.Error(w, "Sluice does not answer the pages of other sites.", http.StatusForbidden)
	case r.Method == http.MethodGet && r.URL.Path == "/" && g.spend(r.URL.Query().Get(secretParameter)):
		http.SetCookie(w,
			&http.Cookie{Name: cookieName, Value: g.session, Path: g.prefix, HttpOnly: true, SameSite: http.SameSiteLaxMode})
		http.Redirect(w, r, g.prefix, http.StatusSeeOther)
	case slices.ContainsFunc(r.CookiesNamed(cookieName), func(c *http.Cookie) bool { return same(c.Value, g.session) }):
		g.count(1)
		defer g.count(-1)
		g.next.ServeHTTP(w, r)
	default:
		http.Error(w, "A link to Sluice works once. Run `sluice web` for a new one.", http.StatusUnauthorized)
	}
}

// isLoopback takes any port, as `ssh -L` may change it.
func isLoopback(host string) bool {
	return slices.Contains([]string{"localhost", "127.0.0.1", "::1"}, (&url.URL{Host: host}).Hostname())
}

// isForeign reports whether another origin made the request. It may only send the browser here.
func isForeign(r *http.Request) bool {
	if origin := r.Header.Get("Origin"); origin != "" && origin != "http://"+r.Host {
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

func (g *Guard) count(change int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.open += change
	if g.open == 0 {
		g.idle.Reset(g.idleTimeout)
	} else {
		g.idle.Stop()
	}
}
