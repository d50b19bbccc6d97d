package users

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"strings"
	"sync"
	"time"
)

const (
	lookupTimeout = 10 * time.Second
	// An answer is kept for foundLife. A failure, or an unknown name, is kept only long enough to serve a burst of calls.
	foundLife   = time.Minute
	missingLife = time.Second
	// getentUnknown is getent's exit status for a key that it does not find.
	getentUnknown = 2
)

// Both the password and the group database have these columns.
const (
	nameColumn = 0
	idColumn   = 2
)

// entry returns the fields of the database's line for a name or an id. The line may have another name than was asked for.
func entry(database, key string, column int) ([]string, error) {
	// getent would read "+0", or a number that overflows, as some id.
	if column == nameColumn && strings.Trim(key, "+- \t0123456789") == "" {
		return nil, ErrUnknown
	}
	return cached(query{database, key}, func() ([]string, error) {
		local, _ := os.ReadFile("/etc/" + database) // getent answers if the file cannot
		for line := range strings.Lines(string(local)) {
			if fields := strings.Split(strings.TrimSpace(line), ":"); len(fields) > idColumn && fields[column] == key {
				return fields, nil
			}
		}
		out, err := run("getent", "--", database, key)
		exit, exited := errors.AsType[*exec.ExitError](err)
		line, _, _ := strings.Cut(out, "\n")
		switch fields := strings.Split(line, ":"); {
		case exited && exit.ExitCode() == getentUnknown, errors.Is(err, exec.ErrNotFound):
			return nil, ErrUnknown
		case err != nil:
			return nil, err
		case len(fields) <= idColumn:
			return nil, ErrUnknown
		default:
			return fields, nil
		}
	})
}

// run returns what a lookup printed.
func run(program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), lookupTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.WaitDelay = time.Second
	out, err := cmd.Output()
	if err != nil && ctx.Err() != nil {
		err = fmt.Errorf("%s did not answer within %v", program, lookupTimeout)
	} else if err != nil {
		err = fmt.Errorf("%s: %w", program, err)
	}
	return string(out), err
}

type query struct{ database, key string }

// answer is one lookup, which all who ask meanwhile share.
type answer struct {
	get func() ([]string, error)
	// The rest is set when the lookup ends, under the cache's lock.
	expires time.Time
	found   bool
}

func (a *answer) expired(now time.Time) bool { return !a.expires.IsZero() && now.After(a.expires) }

var cache = struct {
	sync.Mutex
	answers map[query]*answer
	swept   time.Time
}{answers: map[query]*answer{}}

func cached(q query, lookup func() ([]string, error)) ([]string, error) {
	cache.Lock()
	now := time.Now()
	if now.Sub(cache.swept) > foundLife {
		cache.swept = now
		maps.DeleteFunc(cache.answers, func(_ query, a *answer) bool { return a.expired(now) })
	}
	a := cache.answers[q]
	if a == nil || a.expired(now) {
		a = &answer{}
		a.get = sync.OnceValues(func() ([]string, error) {
			fields, err := lookup()
			cache.Lock()
			defer cache.Unlock()
			a.expires, a.found = time.Now().Add(missingLife), err == nil
			if a.found {
				a.expires = time.Now().Add(foundLife)
			}
			return fields, err
		})
		cache.answers[q] = a
	}
	cache.Unlock()
	return a.get()
}

// Forget has every later question asked afresh.
func Forget() {
	cache.Lock()
	defer cache.Unlock()
	clear(cache.answers)
}

func forgetIfFound(q query) {
	cache.Lock()
	defer cache.Unlock()
	if a := cache.answers[q]; a != nil && a.found {
		delete(cache.answers, q)
	}
}
