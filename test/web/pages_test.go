package web

import (
	"net"
	"net/url"
	"syscall"
	"testing"
	"time"

	"github.com/sluice-hpc/sluice/test/harness"
)

const (
	angara = "test/site-configs/angara/slurm.conf"
	markup = `<script>document.title="run"</script><img src=x>`
)

func TestAJobFromSubmissionToHistory(t *testing.T) {
	t.Parallel()
	c := harness.Emulated(t, angara)
	b := browse(t, c.Run("sluice web --print"))
	b.shows(".stat", "Idle nodes 36 of 36")
	c.Run("scontrol update NodeName=b12 State=DRAIN Reason=fan")
	b.shows(".stat", "Idle nodes 35 of 36")
	c.Run("scontrol update NodeName=b12 State=RESUME")
	b.press("2")
	b.shows(".empty", "The queue is empty")

	c.Run(`mkfifo go; sbatch -H -N5 -t 30 -J "$1" --comment "$1" --wrap "$2" `, markup,
		`srun -n2 true; printf '\033[31m<b>red</b>\033[0m \377\n10%%\r99%%\n'; cat go; sleep 600`)
	b.shows("tbody tr", "1 "+markup)
	b.press("j\r")
	b.shows("#name", markup)
	b.shows("#cause", "JobHeldUser")
	b.click("#release")
	b.shows("#state", "Running")
	b.shows("#log", "<b>red</b> \ufffd 99%")
	c.Run("echo a later line >go")
	b.shows("#log", "a later line")
	b.shows("tbody tr", "0 true Completed")
	b.shows(".stat", "Peak memory")
	b.until(`!document.querySelector('main :is(script, img)') && document.title === 'Job 1 · angara'`)

	b.press("1")
	b.until(`document.querySelectorAll('.tile.allocated').length === 5 && ` +
		`document.querySelectorAll('.tile.transit').length === 1`)
	b.until(`document.querySelector('.chart path')`)
	c.Run("sbatch -J next -N36 -t 10 --wrap true")
	b.press("3")
	b.until(`document.querySelectorAll('.track .ran').length === 1 && document.querySelectorAll('.track .planned').length === 1`)
	b.visit("job?job=2")
	b.shows(".facts", "Needs 36 CPUs on 36 nodes")
	b.click("#hold")
	c.Await("JobHeldAdmin", "squeue -h -j 2 -o %r")

	c.Run(`printf 'sluice-traffic 1 2\npair 0 1 3 4096\nend\n' > traffic-1.0.txt`)
	b.visit("job?job=1")
	b.shows(".heat", "The strongest colour is 4 KiB")
	b.click("#cancel")
	b.click("#confirm [value=yes]")
	b.shows("#state", "Cancelled")
	b.press("4")
	b.shows("tbody tr", "Cancelled")

	b.click(".row-link")
	b.click("#requeue")
	b.click("#confirm [value=yes]")
	b.shows(".facts", "Requeued 1 time")
	b.press("4")
	b.shows("tbody tr", "Cancelled")
	b.press("2")
	b.shows("tbody tr", "JobHeldAdmin")
	c.Await("RUNNING", "squeue -h -j 1 -o %T")
	b.press("4")
	c.Run("scontrol requeuehold 1")
	b.shows("tbody tr", "Requeued")
	b.visit("job?job=99")
	b.shows(".empty", "neither the queue nor the history has job 99")
}

func TestListsAndOutages(t *testing.T) {
	t.Parallel()
	c := harness.Emulated(t, angara)
	c.Run(`for i in $(seq 60); do sbatch -H -J "run-$i" -N $((i % 7 + 1)) --wrap true; done; ` +
		`sbatch -J busy -p B --wrap 'sleep 600'`)
	link := c.Run("sluice web --print")
	b := browse(t, link)
	b.search()
	b.press("\x1b")
	b.shows("footer", "1–50 of 61")
	b.shows("tbody tr:first-child", "61 busy")
	b.press("]")
	b.shows("footer", "51–61 of 61")
	b.click(`th a[href*="sort=nodes"]`)
	b.click(`th a[href*="sort=-nodes"]`)
	b.shows("tbody tr:first-child", "55 run-55")
	b.search()
	b.press("RUN-4")
	b.shows("footer", "1–11 of 11")
	b.press("x")
	b.shows(".empty", "No job matches")
	b.press("\x1b5")
	b.shows("h1", "Usage")
	b.shows(".stat", "Users 1")
	b.press("t")
	b.until(`getComputedStyle(document.documentElement).colorScheme === 'dark'`)

	b.press("2")
	b.shows("footer", "of 61")
	controller := c.Pid("controller")
	signal := func(s syscall.Signal) {
		if err := syscall.Kill(controller, s); err != nil {
			t.Fatal(err)
		}
	}
	// A page that hangs says so, and does not hold up the next.
	signal(syscall.SIGSTOP)
	t.Cleanup(func() { _ = syscall.Kill(controller, syscall.SIGCONT) })
	b.press("5")
	b.shows("#banner", "The controller is slow to answer")
	b.press("2")
	b.shows("footer", "of 61")
	signal(syscall.SIGKILL)
	b.shows("#banner", "The controller does not answer")
	b.shows("footer", "of 61")
	c.Run("scancel -t PD")
	b.shows("footer", "1–1 of 1")
	b.shows("#link", "Live")

	c.Run("sluice down --cancel")
	b.shows("#link", "Disconnected")
	address, _ := url.Parse(link)
	for deadline := time.Now().Add(harness.Patience); ; time.Sleep(20 * time.Millisecond) {
		conn, err := net.Dial("tcp", address.Host)
		if err != nil {
			break
		}
		if conn.Close(); time.Now().After(deadline) {
			t.Fatal("the server outlives `sluice down`")
		}
	}
}

func TestAnotherUsersJob(t *testing.T) {
	t.Parallel()
	harness.NeedRoot(t)
	c := harness.Emulated(t, angara, "--multi-user")
	c.Run(as("bin") + `sbatch --wrap 'echo private words; sleep 600'`)
	c.Await("private words", "cat slurm-1.out")
	// A user's own job names a file that they cannot read.
	c.Run(`echo private words >closed; chmod 600 closed; ` + as("daemon") + `sbatch -W -o closed --wrap true || true`)
	b := browse(t, c.Run(as("daemon")+"sluice web --print"))
	b.visit("job?job=1")
	b.shows("#log", "the log is shown to bin")
	b.click("#cancel")
	b.click("#confirm [value=yes]")
	b.shows("#toast", "denied")
	b.until(`!document.body.innerText.includes('private words')`)
	for _, id := range []string{"1", "2"} {
		if status := evaluate[int](b, `fetch('data/log?job=`+id+`').then(r => r.status)`); status != 403 {
			t.Errorf("the log of job %s gives status %d", id, status)
		}
	}
	if state := c.Run("squeue -h -j 1 -o %T"); state != "RUNNING" {
		t.Errorf("the other user's job is %s", state)
	}
}
