package container

import (
	"fmt"
	"strings"
	"sync"
	"time"
)

const (
	barWidth = 20
	// A bar is drawn over the one before on a terminal. Elsewhere each is a line of a log, and so they come seldom.
	terminalPace, logPace = 100 * time.Millisecond, 5 * time.Second
)

// progress shows how much of an image has been fetched and unpacked.
type progress struct {
	print    func(text string)
	terminal bool

	mu          sync.Mutex
	label       string
	done, total int64
	drawn       time.Time
}

// begin starts a bar. Each of the bytes is counted twice: as it is fetched, and as it is unpacked.
func (p *progress) begin(label string, bytes int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.label, p.total = fmt.Sprintf("%s (%s)", label, byteSize(bytes)), max(2*bytes, 1)
	p.draw()
}

// Write counts bytes.
func (p *progress) Write(data []byte) (int, error) {
	p.add(int64(len(data)))
	return len(data), nil
}

func (p *progress) add(bytes int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.done += bytes
	if since := time.Since(p.drawn); since > logPace || p.terminal && since > terminalPace {
		p.draw()
	}
}

// end draws the bar for the last time.
func (p *progress) end(complete bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if complete {
		p.done = p.total
		p.draw()
	}
	if p.terminal && p.total > 0 {
		p.print("\r\n")
	}
	p.total = 0
}

func (p *progress) draw() {
	if p.total == 0 {
		return
	}
	share := min(max(float64(p.done)/float64(p.total), 0), 1)
	line := fmt.Sprintf("%simporting %s [%-*s] %3.0f%%",
		noticePrefix, p.label, barWidth, strings.Repeat("#", int(share*barWidth)), share*100)
	if p.drawn = time.Now(); p.terminal {
		p.print("\r" + line)
	} else {
		p.print(line + "\n")
	}
}
