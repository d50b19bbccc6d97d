package web

import (
	"bytes"
	"context"
	"encoding/json"
	"iter"
	"math"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/client/fetch"
	"github.com/sluice-hpc/sluice/internal/client/joblog"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// A page shows a window of a log. It is bounded in lines as they are drawn, since a progress bar may take megabytes for one.
const (
	windowLines = 1000
	// A window is first looked for in firstRead bytes, and in longestRead if those have few lines.
	firstRead   = 256 << 10
	longestRead = 16 << 20
	// windowText bounds the text of a window, in bytes.
	windowText = 1 << 20
)

// A logUpdate is one message to a page that shows a log.
type logUpdate struct {
	// Lines follow those of the last update, unless Fresh says that they replace them.
	Lines []logLine `json:"lines"`
	Fresh bool      `json:"fresh"`
	// Open is the last line, which has not ended.
	Open logLine `json:"open"`
	// More says that the log goes on past the window, from Open's offset.
	More bool `json:"more"`
}

func logs(j *api.Job) (paths []string) {
	for _, stderr := range [...]bool{false, true} {
		if path := job.LogPath(j, stderr); path != "" && !slices.Contains(paths, path) {
			paths = append(paths, path)
		}
	}
	return paths
}

// log sends a window of a job's log: the one that ends at the offset `before`, the one that begins at `after`, or else the last,
// which it then follows. The path comes from the job's record, so a page cannot name any other file. Only its owner and root
// get it, as most output is readable by everyone without its owner having meant that.
func (p *pages) log(w http.ResponseWriter, r *http.Request) error {
	run, _, err := p.find(r, false)
	if err != nil {
		return err
	}
	j := run.Job
	switch {
	case fetch.CheckOwner(j) != nil:
		return fault.Hintf(fault.AccessDenied, "the log is shown to %s, whose job it is", j.Owner.GetUser())
	case len(logs(j)) == 0:
		return fault.Hintf(fault.BadRequest, "the job has no log")
	}
	before, err := number(r, "before", 0, 1, math.MaxInt64)
	if err != nil {
		return err
	}
	after, err := number(r, "after", -1, 0, math.MaxInt64/2)
	if err != nil {
		return err
	}
	v := &logView{run: j, reader: joblog.Reader{Cluster: p.cluster, Stderr: r.URL.Query().Get("file") == "1"}}
	update, err := v.window(r.Context(), before, after)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/x-ndjson")
	send := func(update logUpdate) bool {
		return json.NewEncoder(w).Encode(update) == nil && http.NewResponseController(w).Flush() == nil
	}
	if send(update) && before == 0 && after < 0 {
		v.follow(r.Context(), send)
	}
	return nil
}

// A logView reads one log for one request.
type logView struct {
	run    *api.Job
	reader joblog.Reader
	// mu guards the rest once the view follows its log.
	mu     sync.Mutex
	screen *terminal
	// skipped says that the next update does not continue the last.
	skipped bool
	written chan struct{}
}

func (v *logView) window(ctx context.Context, before, after int64) (update logUpdate, err error) {
	for _, size := range [...]int64{firstRead, longestRead} {
		var text bytes.Buffer
		v.reader.Rewind(v.run)
		switch {
		case after >= 0:
			err = v.reader.CopyRange(ctx, &text, v.run, after, after+size)
		case before > 0:
			err = v.reader.CopyRange(ctx, &text, v.run, before-size, before)
		default:
			err = v.reader.CopyLast(ctx, &text, v.run, size)
		}
		if err != nil {
			return update, err
		}
		filled := int64(text.Len()) >= size
		if end := bytes.IndexByte(text.Bytes(), '\n') + 1; filled && after < 0 && end < text.Len() {
			text.Next(end) // the window begins within that line
		}
		v.screen = newTerminal(v.reader.Offset(v.run) - int64(text.Len()))
		_, _ = text.WriteTo(v.screen) // a terminal takes anything
		update.More = before > 0 || after >= 0 && filled
		if !filled || len(v.screen.done) >= windowLines/20 {
			break
		}
	}
	update.Lines, update.Open, update.Fresh = v.screen.done, v.screen.open(), true
	if n := fitting(slices.All(update.Lines)); after >= 0 && n < len(update.Lines) {
		update.Lines, update.Open, update.More = update.Lines[:n], logLine{update.Lines[n].At, []logSpan{}}, true
	} else if update.More && len(update.Lines) == 0 {
		// All that was read is one line, and the next window must get past it.
		update.Lines, update.Open = []logLine{update.Open}, logLine{v.screen.offset, []logSpan{}}
	}
	update.Lines, v.screen.done = lastFitting(update.Lines), nil
	return update, nil
}

// fitting counts how many of some lines, in the order given, make a window.
func fitting(lines iter.Seq2[int, logLine]) (n int) {
	size := 0
	for _, line := range lines {
		for _, span := range line.Spans {
			size += len(span.Text) + 32
		}
		if n == windowLines || size > windowText && n > 0 {
			break
		}
		n++
	}
	return n
}

func lastFitting(lines []logLine) []logLine {
	return append([]logLine{}, lines[len(lines)-fitting(slices.Backward(lines)):]...)
}

// Write takes what the job adds. If that is more than a page can show, the oldest lines are dropped.
func (v *logView) Write(data []byte) (int, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if at := v.reader.Offset(v.run) - int64(len(data)); at != v.screen.offset+int64(len(v.screen.unfinished)) {
		v.screen, v.skipped = newTerminal(at), true // the file was cut or replaced
	}
	n, err := v.screen.Write(data)
	if kept := lastFitting(v.screen.done); len(kept) < len(v.screen.done) {
		v.screen.done, v.skipped = kept, true
	}
	select {
	case v.written <- struct{}{}:
	default:
	}
	return n, err
}

// follow sends what is added to the log, until the browser leaves or the log cannot be read.
func (v *logView) follow(ctx context.Context, send func(logUpdate) bool) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	v.written = make(chan struct{}, 1)
	go func() {
		defer stop()
		_ = v.reader.Follow(ctx, v, v.run) // the page asks again, and is then told the cause
	}()
	for {
		select {
		case <-ctx.Done():
			return
		case <-v.written:
		}
		v.mu.Lock()
		update := logUpdate{Lines: lastFitting(v.screen.done), Fresh: v.skipped, Open: v.screen.open()}
		v.screen.done, v.skipped = nil, false
		v.mu.Unlock()
		if !send(update) {
			return
		}
		time.Sleep(eventPace)
	}
}
