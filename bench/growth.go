package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	signals "os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
	"time"
)

// What every request is held to.
const (
	memoryCap  = 1e9
	maxGrowth  = 15
	probeLimit = 50 * time.Millisecond
	// noise is the least that a request at N counts as having taken, since a shorter time is mostly chance.
	noise = 5 * time.Millisecond
)

// A series is some requests that depend on one size. They are made in order on one cluster at N, and on another at 10N.
type series struct {
	size string
	n    int
	// start starts the cluster.
	start func(*trial)
	rows  []row
}

// A row is one request. It fails its trial unless the request has done what it should.
type row struct {
	// name is empty for set-up, which is not timed.
	name string
	// changes says that later rows may rely on this one, so that it runs even if only they were chosen.
	changes bool
	run     func(*trial)
}

func reads(name string, run func(*trial)) row   { return row{name: name, run: run} }
func changes(name string, run func(*trial)) row { return row{name: name, changes: true, run: run} }
func setUp(run func(*trial)) row                { return row{changes: true, run: run} }

// measureGrowth prints the table of the rows whose "size: request" matches. Its error lists those that passed a bound.
func measureGrowth(dir, bin string, only *regexp.Regexp) error {
	all := slices.Concat(jobSeries, clusterSeries, accountSeries)
	if !slices.ContainsFunc(all, func(s series) bool { return len(s.choose(only)) > 0 }) {
		return fmt.Errorf("no row matches %q", only)
	}
	fmt.Println("| Request | Size | N | At N | At 10N | Ratio | CPU at 10N | `squeue -j` | `sbatch` | Peak memory |")
	fmt.Println("|---|---|---:|---:|---:|---:|---:|---:|---:|---:|")
	ctx, stop := signals.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM) // so that no cluster is left behind
	defer stop()
	var failures []error
	for _, s := range all {
		chosen := s.choose(only)
		if len(chosen) == 0 || ctx.Err() != nil {
			continue
		}
		small, smallErr := s.measure(ctx, dir, bin, s.n, chosen)
		large, largeErr := s.measure(ctx, dir, bin, 10*s.n, chosen)
		for i := range min(len(small), len(large)) {
			name := s.rows[chosen[i]].name
			s.print(name, small[i], large[i])
			if err := judge(small[i], large[i]); err != nil {
				failures = append(failures, fmt.Errorf("%s: %s: %w", s.size, name, err))
			}
		}
		failures = append(failures, smallErr, largeErr)
	}
	return errors.Join(append(failures, ctx.Err())...)
}

// choose returns the indexes of the rows to time.
func (s series) choose(only *regexp.Regexp) (chosen []int) {
	for i, r := range s.rows {
		if r.name != "" && only.MatchString(s.size+": "+r.name) {
			chosen = append(chosen, i)
		}
	}
	return chosen
}

// measure returns a sample for each chosen row, up to the first that fails.
func (s series) measure(ctx context.Context, dir, bin string, n int, chosen []int) (samples []sample, err error) {
	limit, err := newMemoryCgroup(memoryCap)
	if err != nil {
		return nil, err
	}
	t := &trial{n: n, stage: &stage{dir: filepath.Join(dir, "stage"), bin: bin}, cgroup: limit}
	t.ctx, t.end = context.WithCancel(ctx)
	s.start(t)
	t.watchDaemon()
	t.admitProber()
	doing := "set-up"
	for i, r := range s.rows[:slices.Max(chosen)+1] {
		if t.err != nil {
			break
		}
		doing = fmt.Sprintf("row %d %s", i+1, r.name)
		if slices.Contains(chosen, i) {
			if taken := t.sample(r); t.err == nil {
				samples = append(samples, taken)
			}
		} else if r.changes {
			r.run(t)
		}
	}
	t.end()
	err = errors.Join(t.stage.clear(), limit.checkKills(), limit.remove(), os.RemoveAll(t.stage.dir))
	if err != nil {
		return samples, fmt.Errorf("%s at %d: %s: %w", s.size, n, doing, err)
	}
	return samples, nil
}

func (s series) print(name string, small, large sample) {
	fmt.Printf("| %s | %s | %d | %s | %s | %.1f | %s | %s | %s | %s |\n", name, s.size, s.n,
		formatTime(small.wall), formatTime(large.wall), large.wall.Seconds()/small.wall.Seconds(), formatTime(large.cpu),
		large.squeue, large.sbatch, size.format(large.peak))
}

func formatTime(d time.Duration) string { return seconds.format(d.Seconds()) }

func judge(small, large sample) error {
	if large.wall > maxGrowth*max(small.wall, noise) {
		return fmt.Errorf("it grew from %s to %s", formatTime(small.wall), formatTime(large.wall))
	}
	if worst := max(slices.Max(large.squeue), slices.Max(large.sbatch)); worst > probeLimit {
		return fmt.Errorf("another user waited %s", formatTime(worst))
	}
	return nil
}
