package jobsubmit

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/sluice-hpc/sluice/api"
)

// patience is how long one job may keep the others waiting.
//
// Slurm runs one copy of the script at a time, and scripts count on that: they keep counts in globals, and write files with no
// lock. So jobs take turns in one interpreter. But then a script that hangs for one job would stop all. So after this time the
// job loses its turn, though not its interpreter, and the next job starts another.
const patience = time.Second

// turns lets one job at a time through. Each user has one place in the line, so a thousand slow jobs delay others as one does.
type turns struct {
	next chan struct{}

	mu    sync.Mutex
	users map[uint32]*queue
}

// queue is one user's jobs.
type queue struct {
	next    chan struct{}
	waiting int
}

// take waits for a turn, which lasts until end is called or patience has run out.
func (t *turns) take(ctx context.Context, uid uint32) (end func(), err error) {
	own := t.join(uid)
	if err := enter(ctx, own.next); err != nil {
		t.leave(uid)
		return nil, err
	}
	if err := enter(ctx, t.next); err != nil {
		<-own.next
		t.leave(uid)
		return nil, err
	}
	pass := sync.OnceFunc(func() {
		<-t.next
		<-own.next
		t.leave(uid)
	})
	timer := time.AfterFunc(patience, pass)
	return func() {
		timer.Stop()
		pass()
	}, nil
}

func enter(ctx context.Context, gate chan struct{}) error {
	select {
	case gate <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (t *turns) join(uid uint32) *queue {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.users[uid] == nil {
		t.users[uid] = &queue{next: make(chan struct{}, 1)}
	}
	t.users[uid].waiting++
	return t.users[uid]
}

func (t *turns) leave(uid uint32) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.users[uid].waiting--; t.users[uid].waiting == 0 {
		delete(t.users, uid)
	}
}

// pool keeps an interpreter between jobs, and knows which text of the script is in force.
type pool struct {
	mu sync.Mutex
	// hooks is the configuration that the rest follows from.
	hooks  *api.ControllerHooks
	script *api.SubmitScript
	// seen is the file as it was when it was last loaded, or found to be broken.
	seen   stamp
	idle   *interpreter
	closed bool
}

type stamp struct{ modified, size int64 }

// take returns the script in force, and an interpreter that has loaded it, if one is idle.
func (p *pool) take(hooks *api.ControllerHooks) (script *api.SubmitScript, it *interpreter) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if hooks != p.hooks {
		p.hooks, p.script = hooks, hooks.SubmitScript
		p.seen = stamp{p.script.GetModified(), int64(len(p.script.GetText()))}
	}
	it, p.idle = p.idle, nil
	if it != nil && (it.script != p.script || it.ended()) {
		it.close()
		it = nil
	}
	return p.script, it
}

func (p *pool) put(it *interpreter) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed || p.idle != nil || it.script != p.script {
		it.close()
		return
	}
	p.idle = it
}

// edited reports whether the script's file has changed since it was last looked at. One that is older than the configuration's
// copy does not count: that copy may have been read on another host.
func (p *pool) edited(configured *api.SubmitScript) bool {
	info, err := os.Stat(configured.GetPath())
	if err != nil || info.ModTime().UnixNano() < configured.GetModified() {
		return false
	}
	now := stamp{info.ModTime().UnixNano(), info.Size()}
	p.mu.Lock()
	defer p.mu.Unlock()
	seen := p.seen
	p.seen = now
	return now != seen
}

// checkFolder refuses to take code from the script's folder unless only the administrator can have put it there. At a site, the
// path was given on whichever host read the configuration, and on this one it could be anybody's to make.
func checkFolder(cfg *api.Config, script string) error {
	if cfg.Mode != api.Mode_SITE {
		return nil
	}
	for path := script; ; path = filepath.Dir(path) {
		link, err := os.Lstat(path)
		if err != nil && path == script {
			continue // its modules can be here without it
		}
		info, statErr := os.Stat(path)
		if err := cmp.Or(err, statErr); err != nil {
			return err
		}
		// In a folder such as /tmp, others cannot replace what is ours.
		open := info.Mode()&0o002 != 0 && (info.Mode()&os.ModeSticky == 0 || path == filepath.Dir(script))
		if !ours(link) || !ours(info) || open {
			return fmt.Errorf("%s is not root's alone", path)
		}
		if path == filepath.Dir(path) {
			return nil
		}
	}
}

func ours(info os.FileInfo) bool {
	owner := info.Sys().(*syscall.Stat_t).Uid
	return owner == 0 || int(owner) == os.Geteuid()
}

func (p *pool) replace(old, script *api.SubmitScript) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.script == old {
		p.script = script
	}
}

func (p *pool) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.idle != nil {
		p.idle.close()
	}
	p.idle, p.closed = nil, true
}

// interpreterFor returns an interpreter with the latest script that loads. As in Slurm, an edit needs no reconfiguration.
func (p *Plugins) interpreterFor(ctx context.Context, cfg *api.Config) (*interpreter, error) {
	script, it := p.pool.take(cfg.Hooks)
	if p.pool.edited(cfg.Hooks.SubmitScript) {
		// The file is tried once, so the trial must not end with the request.
		fresh, err := p.startFromFile(context.WithoutCancel(ctx), cfg)
		if err == nil {
			p.log.Info("loaded job_submit.lua, as it has changed", "path", fresh.script.Path)
			p.pool.replace(script, fresh.script)
			if it != nil {
				it.close()
			}
			return fresh, nil
		}
		p.log.Error("job_submit.lua has changed and does not load, so the one before stays in force", "error", err)
	}
	if it != nil {
		return it, nil
	}
	return p.start(ctx, cfg, script)
}

func (p *Plugins) startFromFile(ctx context.Context, cfg *api.Config) (*interpreter, error) {
	path := cfg.Hooks.SubmitScript.Path
	if err := checkFolder(cfg, path); err != nil {
		return nil, fmt.Errorf("%w, so it takes `scontrol reconfigure`", err)
	}
	script, err := ReadScript(path)
	if err != nil {
		return nil, err
	}
	return p.start(ctx, cfg, script)
}
