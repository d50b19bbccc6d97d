package web

import (
	"net"
	"net/url"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sluice-hpc/sluice/test/harness"
)

const (
	angara = "test/site-configs/angara/slurm.conf"
	markup = `<script>document.title="run"</script><img src=x>`
)

func TestAJobFromSubmissionToHistory(t *testing.T) { inEachBrowser(t, aJobFromSubmissionToHistory) }

func aJobFromSubmissionToHistory(t *testing.T, browse func(string) *session) {
	c := harness.Emulated(t, angara)
	b := browse(c.Run("sluice web --print"))
	b.shows(".stat", "Free CPUs")
	c.Run("scontrol update NodeName=b12 State=DRAIN Reason=fan")
	b.shows(".reasons", "b12 drained: fan")
	c.Run("scontrol update NodeName=b12 State=RESUME")
	b.press("2")
	b.shows(".empty", "The queue is empty")

	c.Run(`mkfifo go; sbatch -H -N5 -t 30 -J "$1" --comment "$1" --wrap "$2" `, markup,
		`srun -n2 true; printf '\033[31m<b>red</b>\033[0m \377\n10%%\r99%%\n'; cat go; sleep 600`)
	b.shows("tbody tr", "1 "+markup)
	b.press("j" + enter)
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
	b.shows("#why", "Needs 36 CPUs on 36 nodes")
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
	b.click("#retry")
	b.shows("#state", "run 2")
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

func TestListsAndOutages(t *testing.T) { inEachBrowser(t, listsAndOutages) }

func listsAndOutages(t *testing.T, browse func(string) *session) {
	c := harness.Emulated(t, angara)
	c.Run(`for i in $(seq 60); do sbatch -H -J "run-$i" -N $((i % 7 + 1)) --wrap true; done; ` +
		`sbatch -J busy -p B --wrap 'sleep 600'`)
	link := c.Run("sluice web --print")
	b := browse(link)
	b.load(link) // a link that this browser has used still leads it to the pages
	b.press("2")
	b.shows("footer", "1–50 of 61")
	b.shows("tbody tr:first-child", "61 busy")
	b.press("]")
	b.shows("footer", "51–61 of 61")
	b.click(`th a[href*="sort=nodes"]`)
	b.click(`th a[href*="sort=-nodes"]`)
	b.shows("tbody tr:first-child", "55 run-55")
	b.press("/RUN-4")
	b.shows("footer", "1–11 of 11")
	b.press("x")
	b.shows(".empty", "No job matches")
	b.press(escape + "5")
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
	// A page that nothing changes finds that out by itself, and one that hangs does not hold up the next.
	signal(syscall.SIGSTOP)
	t.Cleanup(func() { _ = syscall.Kill(controller, syscall.SIGCONT) })
	b.shows("#banner", "The controller is slow to answer")
	b.press("5")
	b.press("2")
	b.shows("footer", "of 61")
	signal(syscall.SIGKILL)
	b.shows("#banner", "The controller does not answer")
	b.press("5")
	b.shows(".stat", "Users 1") // the last picture of that page
	b.press("2")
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

func TestAnotherUsersJob(t *testing.T) { inEachBrowser(t, anotherUsersJob) }

func anotherUsersJob(t *testing.T, browse func(string) *session) {
	harness.NeedRoot(t)
	c := harness.Emulated(t, angara, "--multi-user")
	c.Run(as("bin") + `sbatch --wrap 'echo private words; sleep 600'`)
	c.Await("private words", "cat slurm-1.out")
	// A user's own job names a file that they cannot read.
	c.Run(`echo private words >closed; chmod 600 closed; ` + as("daemon") + `sbatch -W -o closed --wrap true || true`)
	b := browse(c.Run(as("daemon") + "sluice web --print"))
	b.visit("job?job=1")
	b.shows("#log", "the log is shown to bin")
	b.count(".heading button", 0)
	if status := evaluate[int](b, `fetch('data/act?job=1&action=cancel', {method: 'POST'}).then(r => r.status)`); status != 403 {
		t.Errorf("to cancel it gives status %d", status)
	}
	b.until(`!document.body.innerText.includes('private words')`)
	for _, id := range []string{"1", "2"} {
		if status := evaluate[string](b,
			`fetch('data/log?job=`+id+`').then(r => r.ok ? '' : r.text())`); !strings.Contains(status, "denied") {
			t.Errorf("the log of job %s gives %q", id, status)
		}
	}
	if state := c.Run("squeue -h -j 1 -o %T"); state != "RUNNING" {
		t.Errorf("the other user's job is %s", state)
	}
}
