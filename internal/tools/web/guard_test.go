package web

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func knock(guard *Guard, method, url string, headers ...string) *httptest.ResponseRecorder {
	request := httptest.NewRequest(method, url, nil)
	answer := httptest.NewRecorder()
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		request.Header.Add(name, value)
	}
	guard.ServeHTTP(answer, request)
	return answer
}

// enter spends the secret, and returns the pages' path and the cookie's header.
func enter(t *testing.T, guard *Guard) (path, cookie string) {
	t.Helper()
	answer := knock(guard, "GET", "http://127.0.0.1:1/?secret=word", "Sec-Fetch-Site: cross-site", "Sec-Fetch-Dest: document")
	set, err := http.ParseSetCookie(answer.Header().Get("Set-Cookie"))
	path = answer.Header().Get("Location")
	if err != nil || set.Path != path || len(path) < 20 || !set.HttpOnly {
		t.Fatalf("the link leads to %q with %v, %v", path, set, err)
	}
	return path, "Cookie: " + set.Name + "=" + set.Value
}

func TestDoor(t *testing.T) {
	guard := NewGuard("word", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.URL.Path) }))
	for url, want := range map[string]int{
		"http://localhost/": 401, "http://localhost/?secret=wore": 401, "http://other.example/?secret=word": 403,
	} {
		if got := knock(guard, "GET", url).Code; got != want {
			t.Errorf("%s gives %d", url, got)
		}
	}
	path, cookie := enter(t, guard)
	for _, test := range []struct {
		method, url string
		headers     []string
		want        int
	}{
		{"GET", "http://127.0.0.1:1" + path, []string{cookie}, 200},
		{"GET", "http://[::1]:1" + path, []string{"Cookie: sluice=planted", cookie}, 200},
		{
			"POST", "http://localhost:8080" + path,
			[]string{cookie, "Origin: http://localhost:8080", "Sec-Fetch-Site: same-origin"}, 200,
		},
		{"GET", "http://127.0.0.1:1/?secret=word", nil, 401},
		{"GET", "http://127.0.0.1:1/?secret=", nil, 401},
		{"GET", "http://127.0.0.1:1" + path, nil, 401},
		{"GET", "http://127.0.0.1:1" + path, []string{"Cookie: sluice="}, 401},
		{"GET", "http://localhost.other.example:1" + path, []string{cookie}, 403},
		{"POST", "http://localhost:1" + path, []string{cookie, "Origin: http://localhost:2"}, 403},
		{"POST", "http://localhost:1" + path, []string{cookie, "Origin: null"}, 403},
		{"GET", "http://localhost:1" + path, []string{cookie, "Sec-Fetch-Site: same-site", "Sec-Fetch-Dest: script"}, 403},
	} {
		got := knock(guard, test.method, test.url, test.headers...)
		if got.Code != test.want || got.Code == http.StatusOK && got.Body.String() != "/" {
			t.Errorf("%+v gives %d: %s", test, got.Code, got.Body)
		}
	}
}

func TestOnlyItsUserKeepsTheDoorFromIdling(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began, idle := time.Now(), make(chan struct{})
		guard := NewGuard("word",
			untilIdle(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(3 * time.Hour) }),
				time.Hour, func() { close(idle) }))
		path, cookie := enter(t, guard)
		knock(guard, "GET", "http://localhost"+path, cookie)
		time.Sleep(time.Minute)
		knock(guard, "GET", "http://localhost"+path)
		<-idle
		if time.Since(began) != 4*time.Hour {
			t.Errorf("idle after %v", time.Since(began))
		}
	})
}
