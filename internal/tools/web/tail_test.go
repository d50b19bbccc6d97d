package web

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestTailSendsTheEndAndStopsWhenTheFileIsCut(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	end := strings.Repeat("e", tailBytes)
	must(t, os.WriteFile(path, []byte("early"+end), 0o600))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := Tail(w, r, path); err != nil {
			t.Error(err)
		}
	}))
	defer server.Close()
	response, err := http.Get(server.URL)
	must(t, err)
	defer response.Body.Close()
	got := make([]byte, tailBytes)
	_, err = io.ReadFull(response.Body, got)
	if skipped := response.Header.Get("Skipped-Bytes"); err != nil || string(got) != end || skipped != "5" {
		t.Fatalf("skipped %s and sent %.20s, %v", skipped, got, err)
	}
	must(t, os.Truncate(path, 0))
	if rest, err := io.ReadAll(response.Body); err != nil || len(rest) > 0 {
		t.Errorf("then sent %q, %v", rest, err)
	}
}

func TestTailRefusesAPipe(t *testing.T) {
	path := filepath.Join(t.TempDir(), "pipe")
	must(t, syscall.Mkfifo(path, 0o600))
	if err := Tail(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil), path); err == nil {
		t.Error("it was read")
	}
}
