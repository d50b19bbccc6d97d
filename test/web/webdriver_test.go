package web

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"

	"github.com/sluice-hpc/sluice/test/harness"
)

// A browser is one that the tests drive through the W3C's WebDriver protocol.
type browser struct {
	name string
	// driver is the command of its driver, which picks a port and prints a line that matches listening.
	driver       func() []string
	listening    *regexp.Regexp
	capabilities string
}

// Neither may look up a name, so that nothing leaves loopback.
var (
	chromium = browser{
		"chromium", func() []string { return []string{"chromedriver", "--port=0"} },
		regexp.MustCompile(`started successfully on port (\d+)`),
		`{"goog:chromeOptions": {"args": ["--headless", "--no-sandbox", "--disable-gpu", "--disable-quic", "--hide-scrollbars",
			"--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]}}`,
	}
	firefox = browser{
		"firefox", func() []string {
			program, _ := exec.LookPath("firefox-esr")
			driver := filepath.Join(cmp.Or(os.Getenv("SLUICE_TEST_WEB"), "/opt/sluice-web"), "bin", "geckodriver")
			return []string{driver, "--port=0", "--websocket-port=0", "--binary=" + program}
		},
		regexp.MustCompile(`Listening on 127.0.0.1:(\d+)`),
		`{"moz:firefoxOptions": {"args": ["-headless"], "prefs": {"network.dns.disabled": true,
			"network.captive-portal-service.enabled": false, "network.connectivity-service.enabled": false}}}`,
	}
)

// A session is one browser with one window.
type session struct {
	t       testing.TB
	browser string
	url     string
}

// startDriver returns the driver's address, or "" if it has exited.
func (b browser) startDriver(t testing.TB) (url string) {
	t.Helper()
	words := b.driver()
	harness.NeedPrograms(t, words[0])
	driver := exec.Command(words[0], words[1:]...)
	// Chromium's sockets need a short path.
	home, err := os.MkdirTemp("", "browser")
	driver.Env, driver.SysProcAttr = append(os.Environ(), "HOME="+home, "TMPDIR="+home), &syscall.SysProcAttr{Setpgid: true}
	out, err2 := driver.StdoutPipe()
	if err := errors.Join(err, err2, driver.Start()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_, _, _ = syscall.Kill(-driver.Process.Pid, syscall.SIGKILL), driver.Wait(), os.RemoveAll(home)
	})
	lines := bufio.NewScanner(out)
	for url == "" && lines.Scan() {
		t.Log(lines.Text())
		if port := b.listening.FindStringSubmatch(lines.Text()); port != nil {
			url = "http://127.0.0.1:" + port[1] + "/session"
		}
	}
	go func() {
		for lines.Scan() { // or the driver would wait for its output to be read
		}
	}()
	return url
}

func (b browser) open(t testing.TB) *session {
	t.Helper()
	s := &session{t: t, browser: b.name}
	// chromedriver picks a port that is free for IPv6, and exits if that is taken for IPv4.
	for tries := 0; s.url == ""; tries++ {
		if tries == 5 {
			t.Fatalf("the driver of %s does not start", b.name)
		}
		s.url = b.startDriver(t)
	}
	s.url += "/" +
		command[struct{ SessionID string }](s, "POST", "", `{"capabilities": {"alwaysMatch": %s}}`, b.capabilities).SessionID
	t.Cleanup(func() { command[json.RawMessage](s, "DELETE", "", "") })
	s.resize(1360, 900)
	return s
}

// command sends one of the protocol's commands, whose body is a format of JSON, and returns its value.
func command[T any](s *session, method, path, body string, args ...any) T {
	s.t.Helper()
	request, err := http.NewRequest(method, s.url+path, bytes.NewReader(fmt.Appendf(nil, body, args...)))
	if err != nil {
		s.t.Fatal(err)
	}
	response, err := (&http.Client{Timeout: harness.Patience}).Do(request)
	if err != nil {
		s.t.Fatal(err)
	}
	defer response.Body.Close()
	var answer struct{ Value json.RawMessage }
	var value T
	err = cmp.Or(json.NewDecoder(response.Body).Decode(&answer), json.Unmarshal(answer.Value, &value))
	if err != nil || response.StatusCode != http.StatusOK {
		s.t.Fatalf("%s %s: %v: %.600s", path, fmt.Sprintf(body, args...), err, answer.Value)
	}
	return value
}

func (s *session) post(path, body string, args ...any) {
	s.t.Helper()
	command[json.RawMessage](s, "POST", path, body, args...)
}

func quoted(text string) string {
	encoded, _ := json.Marshal(text)
	return string(encoded)
}

// evaluate returns the value of a JavaScript expression, or of its promise.
func evaluate[T any](s *session, expression string) T {
	s.t.Helper()
	return command[T](s, "POST", "/execute/sync", `{"script": %s, "args": []}`, quoted("return "+expression))
}

// resize sets the page's size. No window can be narrower than 500 pixels, but Chromium can pretend.
func (s *session) resize(width, height int) {
	s.t.Helper()
	if s.browser == chromium.name {
		s.post("/goog/cdp/execute", `{"cmd": "Emulation.setDeviceMetricsOverride", `+
			`"params": {"width": %d, "height": %d, "deviceScaleFactor": 1, "mobile": false}}`, width, height)
	} else {
		s.post("/window/rect", `{"width": %d, "height": %d}`, width, height)
	}
}
