package containment

import (
	"strconv"
	"strings"
	"testing"
)

// expectMiB runs a script that prints a number of KiB, as sstat and sacct do.
func (c cluster) expectMiB(least, most int, script string, args ...string) {
	c.t.Helper()
	got := c.Run(script, args...)
	if kib, err := strconv.Atoi(strings.TrimSuffix(got, "K")); err != nil || kib < least<<10 || kib > most<<10 {
		c.t.Errorf("%s %q: got %q, want %d to %d MiB", script, args, got, least, most)
	}
}

// run runs a batch job to its end, and returns its id.
func (c cluster) run(script string, options ...string) string {
	c.t.Helper()
	id := c.Run(`sbatch --parsable -W --wrap "$@"`, append([]string{script}, options...)...)
	c.Await("COMPLETED", `sacct -nP -j $1.batch -o State`, id)
	return id
}

const maxRSS = `sacct -nP --units=K -j $1.batch -o MaxRSS`

func TestFileCacheIsNoUse(t *testing.T) {
	eachMethod(t, func(t *testing.T, c cluster) {
		c.up("")
		const write = "dd if=/dev/zero of=data bs=1M count=150 status=none"
		c.write("map", `#!/usr/bin/python3 -S
import mmap, time
with open("data", "rb") as file:
    pages = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
for _ in range(20):
    sum(pages[::4096])
    time.sleep(0.05)
`)
		c.expectMiB(0, 30, maxRSS, c.run(write+"; rm data"))
		written := c.run(write)
		c.expectMiB(0, 30, maxRSS, written)
		c.expect(`Memory Utilized: ([12]?\d\.\d+ MB|[\d.]+ KB|0)`, "seff $1", written)
		c.expectMiB(0, 30, maxRSS, c.run("./map", "--mem=80M"))
		c.expectMiB(200, 230, maxRSS, c.run("./hold 200; "+write))
	})
}

func TestThePeakShowsWhileTheJobRuns(t *testing.T) {
	eachMethod(t, func(t *testing.T, c cluster) {
		c.up("")
		// Without cgroups, only a process that lives to be measured leaves its peak.
		spike := "./hold 200"
		if !c.cgroups {
			spike += " holds measured"
		}
		id := c.Run(`sbatch --parsable --wrap "$1; ./hold 1 after release"`, spike)
		const live = `sstat -nP -j $1.batch -o MaxRSS`
		if !c.cgroups {
			c.Await("", "test -e holds")
			c.Run(live+"; touch measured", id)
		}
		c.Await("", "test -e after")
		c.expectMiB(200, 230, live, id)
		c.Run("touch release")
		c.Await("COMPLETED", `sacct -nP -j $1.batch -o State`, id)
		c.expectMiB(200, 230, maxRSS, id)
	})
}

func TestSharedPagesCountOnce(t *testing.T) {
	eachMethod(t, func(t *testing.T, c cluster) {
		c.up("")
		c.write("forks", `#!/usr/bin/python3 -S
import os, time
held = b"x" * (100 << 20)
children = [os.fork() or time.sleep(0.7) or os._exit(0) for _ in range(3)]
for _ in children:
    os.wait()
`)
		c.expectMiB(100, 140, maxRSS, c.run("./forks", "--mem=200M"))
	})
}
