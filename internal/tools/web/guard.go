// Package web is the browser's side of `sluice web`: the pages' files, the guard
// that admits one user's browser, and the stream of a growing log.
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
	patience        time.Duration
	idle            *time.Timer

	mu sync.Mutex
	// secret is empty once it is spent.
	secret string
	open   int
}

// NewSecret makes the secret of a link.
func NewSecret() string { return rand.Text() }

// Link is the address that opens the guard at a listener.
func Link(address net.Addr, secret string) string {
	return "http://" + address.String() + "/?" + secretParameter + "=" + secret
}

// NewGuard guards a handler. It calls onIdle when no admitted request has been open for so long.
func NewGuard(secret string, next http.Handler, patience time.Duration, onIdle func()) *Guard {
	prefix := "/" + strings.ToLower(rand.Text())
	return &Guard{
		next: http.StripPrefix(prefix, next), prefix: prefix + "/", session: rand.Text(),
		secret: secret, patience: patience, idle: time.AfterFunc(patience, onIdle),
	}
}

func (d *Guard) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'")
	header.Set("Referrer-Policy", "same-origin")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cache-Control", "no-store")
	switch {
	case !isLoopback(r.Host):
		http.Error(w, "Sluice answers only at localhost, 127.0.0.1 and [::1].", http.StatusForbidden)
	case isForeign(r):
		http.Error(w, "Sluice does not answer the pages of other sites.", http.StatusForbidden)
	case r.Method == http.MethodGet && r.URL.Path == "/" && d.spend(r.URL.Query().Get(secretParameter)):
		http.SetCookie(w, &http.Cookie{Name: cookieName, Value: d.session, Path: d.prefix, HttpOnly: true, SameSite: http.SameSiteLaxMode})
		http.Redirect(w, r, d.prefix, http.StatusSeeOther)
	case slices.ContainsFunc(r.CookiesNamed(cookieName), func(c *http.Cookie) bool { return same(c.Value, d.session) }):
		d.count(1)
		defer d.count(-1)
		d.next.ServeHTTP(w, r)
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

func (d *Guard) spend(secret string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if secret == "" || !same(secret, d.secret) {
		return false
	}
	d.secret = ""
	return true
}

func (d *Guard) count(change int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.open += change; d.open == 0 {
		d.idle.Reset(d.patience)
	} else {
		d.idle.Stop()
	}
}
