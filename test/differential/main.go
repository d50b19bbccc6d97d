// Command differential runs random commands on real Slurm and on Sluice, and shrinks each difference to a conformance case.
// docs/contributing.md says how to use it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"syscall"

	"golang.org/x/sync/errgroup"
)

var (
	binary  = flag.String("sluice", "./sluice", "the binary to test")
	seed    = flag.Uint64("seed", 1, "the first configuration's seed")
	configs = flag.Int("configs", 20, "how many configurations to try")
	cases   = flag.Int("cases", 250, "how many cases to run on each")
	workers = flag.Int("workers", 5, "how many configurations to run side by side")
	only    = flag.String("kinds", "", "a regular expression for the kinds of case to run")
	shrinks = flag.Int("shrink", 2, "how many cases to shrink for each thing that differs")
	cache   = flag.String("cache", "", "a folder in which to keep Slurm's answers, so that a second run needs only Sluice")
	out     = flag.String("out", "differences", "the folder for the cases that differ")
)

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	clean, err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "differential:", err)
	}
	if err != nil || !clean {
		os.Exit(1)
	}
}

func run(ctx context.Context) (clean bool, err error) {
	wanted, err := regexp.Compile(*only)
	if err != nil {
		return false, err
	}
	if *cache != "" {
		err = os.MkdirAll(*cache, 0o755)
	}
	if err := errors.Join(err, os.Setenv("SLUICE", *binary)); err != nil {
		return false, err
	}
	total := &tally{ran: map[string]int{}, failed: map[string]int{}, groups: map[string]int{}, deliberate: map[string]int{}}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(*workers)
	for i := range uint64(*configs) {
		group.Go(func() error {
			c := newConfig(*seed + i)
			p := pair{cluster{system: slurm, config: c, cache: *cache}, cluster{system: sluice, config: c}, total}
			var err error
			for number := 0; number < *cases && err == nil && ctx.Err() == nil; number++ {
				if kind, script := generate(c, number); wanted.MatchString(kind) {
					err = p.check(kind, number, script)
				}
			}
			return errors.Join(err, p.slurm.stop(), p.sluice.stop())
		})
	}
	err = group.Wait()
	total.print()
	return len(total.failed) == 0, err
}

// A pair is both systems with one configuration.
type pair struct {
	slurm, sluice cluster
	total         *tally
}

// try runs a script on both at once.
func (p *pair) try(script string) (trial, error) {
	var theirs, ours outcome
	var group errgroup.Group
	group.Go(func() (err error) { theirs, err = p.slurm.run(script); return err })
	group.Go(func() (err error) { ours, err = p.sluice.run(script); return err })
	err := group.Wait()
	return trial{p.slurm.config, script, theirs.Text, ours.Text}, err
}

// check runs a case. If it differs it is saved, and shrunk as well if few cases have differed in the same thing.
func (p *pair) check(kind string, number int, whole piece) error {
	t, err := p.try(whole.String())
	if err != nil {
		return err
	}
	left, rows := t.unexplained()
	subject, alike := p.total.count(kind, subjects(left), rows)
	if len(left) == 0 {
		return nil
	}
	name, report := fmt.Sprintf("%s-%d", kind, number), t.script
	for _, d := range left {
		report += d.String() + "\n"
	}
	files := map[string]string{"cluster.conf": t.config.text, name + ".diff": report, name + ".slurm": t.slurm}
	if alike <= *shrinks {
		if t, err = p.shrunk(whole, subject, t); err != nil {
			return err
		}
		files[name+".case"] = t.asCase(subject)
	}
	dir := filepath.Join(*out, fmt.Sprint("differential-", t.config.seed))
	err = os.MkdirAll(dir, 0o755)
	for file, content := range files {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, file), []byte(content), 0o644))
	}
	return err
}

// shrunk returns the trial of the smallest part of a script that still differs in a subject. t is the trial of the whole.
func (p *pair) shrunk(whole piece, subject string, t trial) (_ trial, err error) {
	shrink(whole, func(less piece) bool {
		if err != nil {
			return false
		}
		var smaller trial
		smaller, err = p.try(less.String())
		left, _ := smaller.unexplained()
		still := slices.Contains(subjects(left), subject)
		if still {
			t = smaller
		}
		return still
	})
	return t, err
}

// A tally counts the cases of a run.
type tally struct {
	sync.Mutex
	// ran and failed are by kind, groups by subject, and deliberate by the manual's row.
	ran, failed, groups, deliberate map[string]int
}

// count notes a case under the one of its subjects that has the fewest cases, and returns that subject and their number.
func (t *tally) count(kind string, differing, rows []string) (subject string, cases int) {
	t.Lock()
	defer t.Unlock()
	t.ran[kind]++
	for _, row := range rows {
		t.deliberate[row]++
	}
	if len(differing) == 0 {
		return "", 0
	}
	subject = slices.MinFunc(differing, func(a, b string) int { return t.groups[a] - t.groups[b] })
	t.failed[kind]++
	t.groups[subject]++
	return subject, t.groups[subject]
}

func (t *tally) print() {
	for _, key := range slices.Sorted(maps.Keys(t.groups)) {
		fmt.Printf("%5d %s\n", t.groups[key], key)
	}
	for _, row := range slices.Sorted(maps.Keys(t.deliberate)) {
		fmt.Printf("%5d on purpose: %s\n", t.deliberate[row], row)
	}
	ran, failed := 0, 0
	for _, k := range kinds {
		ran, failed = ran+t.ran[k.name], failed+t.failed[k.name]
		fmt.Printf("%s: %d of %d differ\n", k.name, t.failed[k.name], t.ran[k.name])
	}
	fmt.Printf("%d of %d cases differ\n", failed, ran)
}
