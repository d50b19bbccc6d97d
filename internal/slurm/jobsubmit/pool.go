package jobsubmit

import (
	"context"
	"os"
	"sync"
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

// edited returns the script's file if that has changed since it was last looked at, and else nil. One that is older than the
// configuration's copy does not count: that copy may have been read on another host.
func (p *pool) edited(configured *api.SubmitScript) *api.SubmitScript {
	info, err := os.Stat(configured.GetPath())
	if err != nil || info.ModTime().UnixNano() < configured.GetModified() {
		return nil
	}
	now := stamp{info.ModTime().UnixNano(), info.Size()}
	p.mu.Lock()
	seen := p.seen
	p.seen = now
	p.mu.Unlock()
	if now == seen {
		return nil
	}
	script, _ := ReadScript(configured.Path) // if it cannot be read, there is nothing new
	return script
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
	if edited := p.pool.edited(cfg.Hooks.SubmitScript); edited != nil {
		// The file is tried once, so the trial must not end with the request.
		fresh, err := p.start(context.WithoutCancel(ctx), cfg, edited)
		if err == nil {
			p.log.Info("loaded job_submit.lua, as it has changed", "path", edited.Path)
			p.pool.replace(script, edited)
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
