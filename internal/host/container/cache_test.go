package container

import (
	"errors"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

func testCache(t *testing.T) *cache {
	c, err := openCache(t.TempDir(), "10M", func(string) {})
	check(t, err)
	return c
}

func (c *cache) add(t *testing.T, k kind, key string, mib int64) (*entry, error) {
	return c.get(t.Context(), k, key, func(d *draft) error { return d.grow(mib << 20) })
}

func (c *cache) holds(t *testing.T, want string) {
	t.Helper()
	paths, err := filepath.Glob(c.path("*-*"))
	check(t, err)
	if got := strings.ReplaceAll(strings.Join(paths, " "), c.dir+"/", ""); got != want {
		t.Errorf("the cache holds %q, want %q", got, want)
	}
}

func TestTheCacheEvictsWhatIsCheapestAndNotInUse(t *testing.T) {
	c := testCache(t)
	use := func(k kind, key string, mib int64) {
		e, err := c.add(t, k, key, mib)
		check(t, err)
		e.release()
	}
	running, err := c.add(t, imageKind, "running", 3)
	check(t, err)
	use(imageKind, "a", 2)
	use(imageKind, "b", 2)
	use(layerKind, "c", 2)
	use(imageKind, "a", 2)
	use(imageKind, "d", 2)
	c.holds(t, "image-a image-b image-d image-running")
	use(imageKind, "e", 2)
	c.holds(t, "image-a image-d image-e image-running")

	if _, err := c.add(t, imageKind, "large", 8); err == nil || !strings.Contains(err.Error(), "is full") {
		t.Errorf("got %v", err)
	}
	c.holds(t, "image-a image-d image-e image-running")
	running.release()
	use(imageKind, "large", 10)
	c.holds(t, "image-large")
}

func TestAnEntryIsBuiltOnceAndAFailedBuildLeavesNothing(t *testing.T) {
	c, failure := testCache(t), errors.New("failed")
	if _, err := c.get(t.Context(), imageKind, "a", func(*draft) error { return failure }); !errors.Is(err, failure) {
		t.Errorf("got %v", err)
	}
	c.holds(t, "")
	var builds atomic.Int32
	var steps sync.WaitGroup
	for range 8 {
		steps.Go(func() {
			e, err := c.get(t.Context(), imageKind, "a", func(*draft) error { builds.Add(1); return nil })
			if err != nil {
				t.Error(err)
				return
			}
			t.Cleanup(e.release)
		})
	}
	steps.Wait()
	if builds.Load() != 1 {
		t.Errorf("it was built %d times", builds.Load())
	}
}

// answering is a transport that sends nothing.
type answering struct{}

func (answering) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{Body: http.NoBody}, nil
}

func TestPlainHTTPIsForLoopbackAlone(t *testing.T) {
	for url, allowed := range map[string]bool{
		"http://127.0.0.1:5000": true, "http://localhost": true, "http://[::1]:5000": true, "https://registry.invalid": true,
		"http://192.0.2.1:5000": false, "http://localhost.invalid": false,
	} {
		request, err := http.NewRequest(http.MethodGet, url, nil)
		check(t, err)
		response, err := guardedTransport{answering{}}.RoundTrip(request)
		if err == nil {
			response.Body.Close()
		}
		if (err == nil) != allowed {
			t.Errorf("%s: got %v", url, err)
		}
	}
}
