// Package web tests `sluice web` in headless Chromium, and the JSON API and metrics through their ports.
package web

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/sluice-hpc/sluice/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// as begins a command of a user that every Linux has.
func as(user string) string {
	return fmt.Sprintf("setpriv --reuid=%s --regid=%[1]s --clear-groups ", user)
}

// tab is a browser of its own, on one page.
type tab struct {
	t   testing.TB
	ctx context.Context
}

// browse opens a link. The test fails if a script throws or the page breaks its own security policy.
func browse(t testing.TB, link string) *tab {
	t.Helper()
	harness.NeedPrograms(t, "chromium")
	program, _ := exec.LookPath("chromium")
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(program),
		chromedp.DisableGPU, chromedp.WindowSize(1360, 900),
		chromedp.StartTimeout(harness.Patience), chromedp.Flag("no-sandbox", os.Geteuid() == 0),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-background-networking", true),
		chromedp.Flag("disable-component-update", true),
		chromedp.Flag("disable-sync", true), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	ctx, stopBrowser := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, closeTab := chromedp.NewContext(ctx)
	messages, heard := chromedp.Console(ctx), make(chan struct{})
	go func() {
		defer close(heard)
		for message, err := range messages {
			// Refusals and outages are tested on purpose.
			if text := fmt.Sprint(message); err == nil && !strings.Contains(text, "Failed to load resource") {
				t.Errorf("the console says: %s", text)
			}
		}
	}()
	t.Cleanup(func() {
		closeTab()
		stopBrowser()
		<-heard
	})
	b := &tab{t, ctx}
	b.do(chromedp.Navigate(link))
	b.shows("#link", "Live")
	return b
}

func (b *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, harness.Patience)
	defer cancel()
	if err := chromedp.Do(ctx, steps...); err != nil {
		b.t.Fatal(err)
	}
}

// until waits for a JavaScript expression to hold.
func (b *tab) until(format string, args ...any) {
	b.t.Helper()
	condition := fmt.Sprintf(format, args...)
	deadline := time.Now().Add(harness.Patience)
	for ; !evaluate[bool](b, "Boolean("+condition+")"); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.t.Fatalf("gave up waiting for %s; the page says:\n%s",
				condition, evaluate[string](b, `document.body.innerText.replace(/\s+/g, ' ')`))
		}
	}
}

func evaluate[T any](b *tab, expression string) T {
	b.t.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](expression, chromedp.EvalAwaitPromise))
	if err != nil {
		b.t.Fatalf("%s: %v", expression, err)
	}
	return value
}

// shows waits until a visible element holds some text, with each run of white space taken as one space.
func (b *tab) shows(selector, text string) {
	b.t.Helper()
	b.until(`[...document.querySelectorAll(%q)].some(e => e.checkVisibility() && e.innerText.replace(/\s+/g, ' ').includes(%q))`,
		selector, text)
}

func (b *tab) click(selector string) {
	b.t.Helper()
	b.until(`document.querySelector(%q)?.checkVisibility()`, selector)
	b.do(chromedp.Click(chromedp.CSS(selector)))
}

func (b *tab) press(keys string) {
	b.t.Helper()
	b.do(chromedp.KeyEvent(keys))
}

// search presses the slash. Unlike a keyboard, press would also type a key that the page has taken.
func (b *tab) search() {
	b.t.Helper()
	evaluate[bool](b, `document.activeElement.dispatchEvent(new KeyboardEvent('keydown', {key: '/', bubbles: true}))`)
	b.until(`document.activeElement.id === 'search'`)
}

func (b *tab) visit(page string) {
	b.t.Helper()
	evaluate[string](b, fmt.Sprintf("location.hash = %q", "#/"+page))
}
