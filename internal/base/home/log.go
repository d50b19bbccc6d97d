package home

import (
	"bytes"
	"errors"
	"log/slog"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/internal/base/systemd"
)

// The logs of processes that run in the background, where there is no journal for them.
const (
	DaemonLog = "daemon.log"
	KeeperLog = "keeper.log"
)

// maxLog is the size past which a log is set aside as NAME.old, in place of the one before.
const maxLog = 16 << 20

func (h Home) openLog(name string) (*os.File, error) {
	if info, err := os.Stat(h.Path(name)); err == nil && info.Size() > maxLog {
		_ = os.Rename(h.Path(name), h.Path(name+".old")) // if this fails, the log only goes on growing
	}
	return os.OpenFile(h.Path(name), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
}

func redirectOutput(fd int) error { return errors.Join(unix.Dup3(fd, 1, 0), unix.Dup3(fd, 2, 0)) }

// Logger returns a daemon's log, which is its standard error. If that is the named file, it is kept within bounds.
func (h Home) Logger(name string) *slog.Logger {
	if systemd.LogsToJournal() {
		return slog.New(slog.NewTextHandler(journal{}, &slog.HandlerOptions{ReplaceAttr: withoutTime}))
	}
	stderr, _ := os.Stderr.Stat()
	if named, err := os.Stat(h.Path(name)); err == nil && os.SameFile(stderr, named) {
		return slog.New(slog.NewTextHandler(logFile{h, name}, nil))
	}
	return slog.New(slog.NewTextHandler(os.Stderr, nil))
}

// logFile moves standard error itself to each new file, since a panic is written there. A second writer, such as a keeper that
// is draining, finds its own file too large as well, and follows.
type logFile struct {
	home Home
	name string
}

func (l logFile) Write(line []byte) (int, error) {
	if info, err := os.Stderr.Stat(); err == nil && info.Size() > maxLog {
		if next, err := l.home.openLog(l.name); err == nil {
			_ = redirectOutput(int(next.Fd())) // if this fails, the log only goes on growing
			next.Close()
		}
	}
	return os.Stderr.Write(line)
}

// journal turns the level that begins each line into a priority, for `journalctl -p`. See sd-daemon(3).
type journal struct{}

func (journal) Write(line []byte) (int, error) {
	level, rest, _ := bytes.Cut(line, []byte(" "))
	priority := "<6>"
	switch string(level) {
	case "level=ERROR":
		priority = "<3>"
	case "level=WARN":
		priority = "<4>"
	}
	_, err := os.Stderr.Write(append([]byte(priority), rest...))
	return len(line), err
}

func withoutTime(groups []string, a slog.Attr) slog.Attr {
	if a.Key == slog.TimeKey && len(groups) == 0 {
		return slog.Attr{}
	}
	return a
}
