package web

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/internal/base/filewatch"
)

// tailBytes is the most of a file that is sent at a time. What comes before it is passed over.
const tailBytes = 256 << 10

// Tail sends the end of a file and what is added to it, until the file is cut or replaced or the browser
// leaves. The file is opened with this process's rights. It returns an error only if it has sent nothing.
func Tail(w http.ResponseWriter, r *http.Request, path string) error {
	// Opening a pipe would otherwise wait for a writer.
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	opened, err := file.Stat()
	if err != nil {
		return err
	} else if !opened.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file", path)
	}
	wait, stop := filewatch.Writes(r.Context(), path)
	defer stop()
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	offset := max(0, opened.Size()-tailBytes)
	w.Header().Set("Skipped-Bytes", strconv.FormatInt(offset, 10))
	for ; r.Context().Err() == nil; wait() {
		now, _ := os.Stat(path)
		if now == nil || !os.SameFile(opened, now) || now.Size() < offset {
			break
		}
		if behind := now.Size() - offset - tailBytes; behind > 0 {
			offset += behind
			fmt.Fprintf(w, "\n[%d bytes not shown]\n", behind)
		}
		sent, err := io.Copy(w, io.NewSectionReader(file, offset, now.Size()-offset))
		offset += sent
		if err == nil {
			err = http.NewResponseController(w).Flush()
		}
		if err != nil {
			break
		}
	}
	return nil
}
