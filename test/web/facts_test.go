package web

import (
	"regexp"
	"testing"

	"github.com/sluice-hpc/sluice/test/harness"
)

// lab has two kinds of GPU on nodes whose names differ only in the middle, and job ids of six digits.
const lab = `ClusterName=lab
FirstJobId=100001
GresTypes=gpu
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=1000
NodeName=gpu-a100-0[1-2] CPUs=8 RealMemory=64000 Gres=gpu:a100:4
NodeName=gpu-v100-01 CPUs=8 RealMemory=64000 Gres=gpu:v100:2
NodeName=cpu[1-4] CPUs=4 RealMemory=8000
PartitionName=cpu Nodes=cpu[1-4] Default=YES MaxTime=1-0
PartitionName=gpu Nodes=gpu-a100-0[1-2],gpu-v100-01 MaxTime=1-0
PartitionName=closed Nodes=gpu-v100-01 AllowAccounts=others
PartitionName=secret Nodes=gpu-v100-01 Hidden=YES
`

func newLab(t *testing.T) *harness.Cluster {
	t.Helper()
	harness.NeedRoot(t)
	c := harness.New(t)
	c.Run(`echo "$1" >slurm.conf; sluice up --emulate --multi-user --config slurm.conf`, lab)
	return c
}

func TestFreeIsWhatTheViewerCanHave(t *testing.T) { inEachBrowser(t, freeIsWhatTheViewerCanHave) }

func freeIsWhatTheViewerCanHave(t *testing.T, browse func(string) *session) {
	c := newLab(t)
	b := browse(c.Run(as("daemon") + "sluice web --print"))
	b.shows(".stat", "Free a100 GPUs 8 of 8 in gpu, for up to 1d")
	b.shows(".stat", "Free v100 GPUs 2 of 2")
	b.shows(".cause", "partition closed admits only the accounts others")
	b.lacks(".stacked", "secret")

	c.Run(`sbatch -p gpu -w gpu-a100-01 --gres=gpu:1 --mem=0 -t 60 --wrap 'sleep 600'`)
	b.shows(".stat", "Free a100 GPUs 4 of 8")
	b.shows(".stacked", "62.5 GiB of 62.5 GiB")
	b.shows(".tile", "gpu-a100-01 #100001")
	b.shows(".tile", "gpu-v100-01")
	b.until(`[...document.querySelectorAll('.tile > *')].every(e => e.offsetWidth <= e.parentNode.clientWidth - 13)`)
	c.Run(`scontrol create reservation ReservationName=class Users=bin Nodes=gpu-v100-01 StartTime=now Duration=60`)
	b.shows(".stat", "Free v100 GPUs 0 of 2")
	b.shows(".tile.reserved", "gpu-v100-01")

	// The tip follows a change under a pointer that stands still, and the node's page says as much.
	const tile = `.tile[href$=cpu2]`
	b.point("mouse", tile, 0)
	b.shows("#tip", "cpu2: idle")
	c.Run(`scontrol update NodeName=cpu2 State=DRAIN Reason="bad fan"`)
	b.shows("#tip", "cpu2: drained bad fan")
	b.shows(".reasons", "cpu2 drained: bad fan")
	b.point("touch", tile, 1)
	b.shows("#cause", "bad fan (root,")
	b.visit("node?node=gpu-a100-01")
	b.shows("tbody tr", "100001 wrap root")
	b.shows(".stat", "GPUs in use 1 of 4 a100")
	b.visit("node?node=cpu9")
	b.shows(".empty", "Invalid node name")
	b.press("6/fan")
	b.count("tbody tr", 1)
}

func TestForecastsAndTheirCauses(t *testing.T) { inEachBrowser(t, forecastsAndTheirCauses) }

func forecastsAndTheirCauses(t *testing.T, browse func(string) *session) {
	c := newLab(t)
	c.Run(`sbatch -p gpu -N3 --exclusive -t 30 --wrap 'sleep 600'
		scontrol create reservation ReservationName=firmware Users=root Flags=MAINT Nodes=gpu-a100-0[1-2] \
			StartTime=now+45minutes Duration=120
		sbatch -p gpu -N3 -t 60 --wrap true
		sbatch -N4 --exclusive -t 60 --wrap 'sleep 600'
		for i in $(seq 300); do sbatch -N4 --exclusive -t 60 --wrap true; done
		sbatch -H --wrap true; sbatch -d afterok:100304 --wrap true; scancel 100304; sbatch -H --wrap true
		sbatch -p gpu --begin=now+6days -t 5 --wrap true`)
	b := browse(c.Run("sluice web --print"))
	b.shows("tbody tr", "firmware")
	b.count(".tile.later", 2)
	b.visit("job?job=100002")
	b.shows("#cause", "reservation firmware holds gpu-a100-[01-02] from")
	b.shows("#why", "Reserved firmware holds its nodes from")
	b.lacks("#why", "Running")

	// Sixty jobs of an hour are ahead of the first of these, and more than a forecast can place of the second.
	for id, want := range map[string]string{"100063": `^[^(]*\(in 2-1[12]:`, "100303": `^no earlier than .*\(in 12-1[12]:`} {
		b.visit("job?job=" + id)
		b.shows("#why", "if jobs run to their time limits")
		said := regexp.MustCompile(`Start: +(.*?) \(in.*`).FindStringSubmatch(c.Run("sluice why " + id))
		if !regexp.MustCompile(want).MatchString(said[0][len("Start:    "):]) {
			t.Errorf("sluice why %s says %q", id, said[0])
		}
		b.shows("#why", said[1])
		b.lacks(".pair > :last-child", "Start")
	}

	b.visit("job?job=100305")
	b.shows("#cause", "DependencyNeverSatisfied")
	b.click(`#why a[href$="job=100304"]`)
	b.shows("#state", "Cancelled")
	b.shows(".card", "This job never ran")
	b.lacks(".facts", "Started")

	b.press("3")
	b.shows(".lane.band", "firmware gpu-a100-[01-02] maintenance")
	b.shows(".note", "waiting jobs with no forecast")
	b.shows(".note", "due to start after this range")
	b.until(`document.querySelector('.track .planned').offsetWidth > 10`)
	b.click(`a[href$="window=3600"]`)
	b.until(`document.querySelector('.track .left').offsetWidth > 200`)
}

func TestAnArrayAndItsRuns(t *testing.T) { inEachBrowser(t, anArrayAndItsRuns) }

func anArrayAndItsRuns(t *testing.T, browse func(string) *session) {
	c := newLab(t)
	c.Run(`scontrol create reservation ReservationName=all Users=bin Nodes=ALL StartTime=now Duration=60
		sbatch -J sweep -a 1-30%2 --wrap 'until [ -e go ]; do sleep 0.1; done
			[ -e mended ] || [ $((SLURM_ARRAY_TASK_ID % 10)) != 3 ]'`)
	b := browse(c.Run("sluice web --print"))
	b.press("/100001_7")
	b.shows(".card", "Job 100001_7 Job Name")
	b.shows("tbody tr", "100001_7 sweep")
	b.press(escape + "2")
	b.shows("tbody tr", "100001_[1-30%2]")
	b.press("j" + enter)
	b.shows("h1", "Array 100001")
	b.point("mouse", "#hold", 2) // the second click lands on Release
	b.shows("#cause", "JobHeld")
	c.Run("scontrol delete ReservationName=all")
	b.shows(".stat", "Waiting 30 of 30")
	if reason := c.Run("squeue -h -o %r"); reason != "JobHeldAdmin" && reason != "JobHeldUser" {
		t.Errorf("after a double click on Hold, the reason is %q", reason)
	}
	b.click("#release")
	b.shows(".stat", "Running 2 of 2 allowed")
	b.shows("h1", "Array 100001")
	c.Run("touch go")
	b.shows(".stat", "Completed 27 of 30")
	b.shows("#retry", "Retry 3 tasks")
	c.Run("touch mended")
	b.click("#retry")
	b.shows(".stat", "Completed 30 of 30")

	b.press("4")
	b.shows(".toolbar", "All 30 Completed 30 Earlier runs 3")
	b.click(`.toolbar a[href*=RERUN]`)
	b.count("tbody tr", 3)
	b.click(".row-link")
	b.shows("#state", "Failed run 1, rerun since")
	b.count(".heading button", 0)
	b.click("#runs li:last-child a")
	b.shows("#state", "Completed run 2")
	b.shows("#log", "The job wrote nothing here")
	// A task's own id finds it from the queue, though it has left that.
	b.press("2/" + c.Run("sacct -nX -j 100001_5 -o JobIDRaw | xargs"))
	b.shows("tbody tr", "100001_5 sweep")

	// The question is gone after Back, and so cannot be answered for a page that is no longer in view.
	id := c.Run("sbatch --parsable -H -a 1-9 --wrap true")
	b.visit("array?job=" + id)
	b.click("#cancel")
	b.shows("#confirm", "all of array")
	b.back()
	b.until(`!document.querySelector('dialog[open]')`)
	b.visit("array?job=" + id)
	b.click("#cancel")
	b.click("#yes")
	b.shows(".stat", "Not completed 9 of 9")

	id = c.Run(`sbatch --parsable -J first : -J second --wrap 'sleep 600'`)
	b.press("2")
	b.click(`.row-link[href$="%2B1"]`)
	b.shows("h1", id+"+1 second")
}

func TestLogsChartsAndTraffic(t *testing.T) { inEachBrowser(t, logsChartsAndTraffic) }

func logsChartsAndTraffic(t *testing.T, browse func(string) *session) {
	c := newLab(t)
	c.Run(`sbatch -c2 --wrap "$1"`, `echo first line; seq 5000; srun true; srun true
		awk 'BEGIN { for (i = 0; i < 99999; i++) printf "progress %d\r", i; print "" }'
		printf '\033]0;title\007\033[32mgreen\033[0m 1/3\b\b\b3/3\033(B\n'
		until [ -e stop ]; do :; done`)
	b := browse(c.Run("sluice web --print"))
	b.visit("job?job=100001")
	b.shows("#log", "4999 5000 progress 99998 green 3/3")
	b.shows("#log .colour3", "green")
	b.click("#log-earlier")
	b.shows("#log", "3500 3501")
	b.click("#log-start")
	b.shows("#log", "first line 1 2")
	b.click("#log-later")
	b.shows("#log", "1000 1001")
	b.count("#curves .chart", 2)

	// As those of real steps are, the statistics are there before the job ends.
	c.Run(`printf 'sluice-traffic 1 2\npair 0 1 3 4096\nend\n' >traffic-100001.0.txt
		printf 'sluice-traffic 1 2\ncollective 0 Allreduce 4\ncollective 1 Allreduce 4\nend\n' >traffic-100001.1.txt
		touch stop; sluice wait 100001`)
	b.press("1")
	b.visit("job?job=100001")
	b.shows("#state", "Completed")
	// The script kept up to one CPU busy, and history has kept that.
	b.until(`/At most (0\.[1-9]|1|1\.\d)\.$/.test(document.querySelector('#curves svg')?.ariaLabel)`)
	b.shows("#log", "4999 5000")
	b.shows(".card", "only collective calls")
	b.shows(".facts", "Allreduce 8 calls")
	b.click(`a[href$="step=0"]`)
	b.shows(".heat", "4 KiB, from rank 0 to rank 1")
	c.Run("rm slurm-100001.out")
	b.press("1")
	b.visit("job?job=100001")
	b.shows("#log", "No such file or directory")
}

func TestListsKeepThePlace(t *testing.T) { inEachBrowser(t, listsKeepThePlace) }

func listsKeepThePlace(t *testing.T, browse func(string) *session) {
	c := newLab(t)
	c.Run(`for i in $(seq 120); do sbatch -H -J "$([ $i = 10 ] && echo Run || echo run)-$i" --wrap true; done
		sbatch -J zz -w cpu1 --wrap 'sleep 600'`)
	b := browse(c.Run("sluice web --print"))
	b.visit("queue?sort=name")
	b.shows("tbody tr:nth-child(10)", "Run-10")
	chips := b.text(".choices")
	b.click(".choices a[href*=PENDING]")
	b.shows("footer", "of 120")
	if after := b.text(".choices"); after != chips {
		t.Errorf("the chips were %q, and are %q", chips, after)
	}

	b.click("tbody tr:nth-child(45) .row-link")
	b.shows("h1", "run-45")
	b.back()
	b.until(`scrollY > 500`)
	b.click("#next")
	b.shows("footer", "51–100")
	b.until(`scrollY === 0`)

	b.press("[")
	b.shows("footer", "1–50")
	b.until(`document.querySelector('main').focus() ?? true`)
	b.press("jjj")
	c.Run("scancel 100001")
	b.shows("footer", "of 119")
	b.until(`document.activeElement.text === '100003'`)
	c.Run("scancel 100003")
	b.until(`document.activeElement.text === '100004'`)

	b.press("/run-7")
	b.shows("footer", "of 11")
	b.press(escape + "1")
	b.shows("h1", "lab")
	b.until(`document.querySelector('#search').value === ''`)
	b.back()
	b.until(`document.querySelector('#search').value === 'run-7'`)
}
