// Package web tests `sluice web` in headless Chromium and Firefox, and the JSON API and metrics through their ports.
package web

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/sluice-hpc/sluice/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// as begins a command of a user that every Linux has.
func as(user string) string {
	return fmt.Sprintf("setpriv --reuid=%s --regid=%[1]s --clear-groups ", user)
}

// turns keeps down how many browsers run at a time, as each takes most of a processor.
var turns = make(chan struct{}, 2)

// inEachBrowser runs a test once in each.
func inEachBrowser(t *testing.T, test func(t *testing.T, browse func(link string) *session)) {
	t.Parallel()
	for _, b := range []browser{chromium, firefox} {
		t.Run(b.name, func(t *testing.T) {
			t.Parallel()
			turns <- struct{}{}
			t.Cleanup(func() { <-turns })
			test(t, func(link string) *session { return b.browse(t, link) })
		})
	}
}

// browse opens a link. The test fails if a script throws or the page breaks its own security policy.
func (b browser) browse(t testing.TB, link string) *session {
	t.Helper()
	s := b.open(t)
	s.load(link)
	t.Cleanup(s.checkErrors)
	return s
}

func (s *session) load(link string) {
	s.t.Helper()
	s.post("/url", `{"url": %s}`, quoted(link))
	s.shows("#link", "Live")
	evaluate[bool](s, `['error', 'unhandledrejection', 'securitypolicyviolation'].every(name => addEventListener(name, event => {
		sessionStorage.errors = (sessionStorage.errors ?? '') + (event.message ?? event.reason ?? event.violatedDirective);
	}) ?? true)`)
}

func (s *session) checkErrors() {
	if errors := evaluate[string](s, `sessionStorage.errors ?? ''`); errors != "" {
		s.t.Errorf("the page threw: %s", errors)
	}
}

// until waits for a JavaScript expression to hold.
func (s *session) until(format string, args ...any) {
	s.t.Helper()
	condition := fmt.Sprintf(format, args...)
	deadline := time.Now().Add(harness.Patience)
	for ; !evaluate[bool](s, "Boolean("+condition+")"); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.t.Fatalf("gave up waiting for %s; the page says:\n%.3000s", condition, s.text("body"))
		}
	}
}

// text is that of an element, with each run of white space taken as one space.
func (s *session) text(selector string) string {
	s.t.Helper()
	return evaluate[string](s, fmt.Sprintf(`document.querySelector(%q)?.innerText.replace(/\s+/g, ' ') ?? ''`, selector))
}

// shows waits until a visible element holds some text, spaced in the same way.
func (s *session) shows(selector, text string) {
	s.t.Helper()
	s.until(`[...document.querySelectorAll(%q)].some(e => e.checkVisibility() && e.innerText.replace(/\s+/g, ' ').includes(%s))`,
		selector, quoted(text))
}

// lacks fails if an element holds some text now.
func (s *session) lacks(selector, text string) {
	s.t.Helper()
	if got := s.text(selector); strings.Contains(got, text) {
		s.t.Errorf("%s has %q: %s", selector, text, got)
	}
}

func (s *session) count(selector string, n int) {
	s.t.Helper()
	s.until(`document.querySelectorAll(%q).length === %d`, selector, n)
}

// aim returns where an element is. A page grows as its parts arrive, so the element may have moved by the time of the press.
// A press that begins or ends elsewhere is therefore kept from the page, and sets aim.missed.
const aim = `(async selector => {
	document.querySelector(selector).scrollIntoView({block: 'nearest'});
	await new Promise(requestAnimationFrame);
	window.aim?.abort();
	const aim = window.aim = new AbortController();
	let hit = false;
	for (const type of ['pointerdown', 'mousedown', 'pointerup', 'mouseup', 'click']) {
		addEventListener(type, event => {
			aim.missed ||= !hit && !event.target.closest(selector);
			hit ||= type === 'click';
			if (!aim.missed) return;
			event.preventDefault();
			event.stopImmediatePropagation();
		}, {capture: true, signal: aim.signal});
	}
	const box = document.querySelector(selector).getClientRects()[0];
	return [box.x + box.width / 2, box.y + box.height / 2].map(Math.round);
})(%q)`

// point moves a pointer of some kind onto an element, and presses it so many times.
func (s *session) point(kind, selector string, presses int) {
	s.t.Helper()
	const press = `, {"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0}, {"type": "pause", "duration": 150}`
	for range 5 {
		s.until(`document.querySelector(%q)?.checkVisibility()`, selector)
		at := evaluate[[2]int](s, fmt.Sprintf(aim, selector))
		s.post("/actions", `{"actions": [{"type": "pointer", "id": %q, "parameters": {"pointerType": %[1]q}, `+
			`"actions": [{"type": "pointerMove", "x": %d, "y": %d}%s]}]}`, kind, at[0], at[1], strings.Repeat(press, presses))
		if !evaluate[bool](s, `(window.aim?.abort(), Boolean(window.aim?.missed))`) {
			return
		}
	}
	s.t.Fatalf("%s cannot be pressed: something covers it, or it keeps moving", selector)
}

// click is one that never counts as the second of a double one.
func (s *session) click(selector string) {
	s.t.Helper()
	s.point("mouse", selector, 1)
	command[*struct{}](s, "DELETE", "/actions", "")
}

// WebDriver's codes for some keys.
const (
	enter  = "\ue007"
	escape = "\ue00c"
	tabKey = "\ue004"
)

func (s *session) press(keys string) {
	s.t.Helper()
	var actions []string
	for _, key := range keys {
		actions = append(actions,
			fmt.Sprintf(`{"type": "keyDown", "value": %s}, {"type": "keyUp", "value": %[1]s}`, quoted(string(key))))
	}
	s.post("/actions", `{"actions": [{"type": "key", "id": "keyboard", "actions": [%s]}]}`, strings.Join(actions, ","))
}

// visit goes to a page, and waits until the scripts have seen that.
func (s *session) visit(page string) {
	s.t.Helper()
	evaluate[bool](s, fmt.Sprintf(`location.hash === %q || new Promise(resolve => {
		addEventListener('hashchange', () => resolve(true), {once: true});
		location.hash = %[1]q;
	})`, "#/"+page))
}

func (s *session) back() {
	s.t.Helper()
	s.post("/back", "{}")
}
