package web

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/api/apiconnect"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/base/home"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/test/harness"
)

// withOldHistory starts the lab in a time zone whose clocks went from 2:00 to 3:00 two nights ago. It has a job from 23:00 on
// the evening before to 4:00, which is four hours, and others under two accounts that share a parent.
func withOldHistory(t *testing.T) (c *harness.Cluster, zoned string, change time.Time) {
	t.Helper()
	harness.NeedRoot(t)
	c = harness.New(t)
	change = time.Now().UTC().Truncate(24*time.Hour).AddDate(0, 0, -2).Add(time.Hour)
	c.Run(`printf 'Zone Lab 1:00 - WINTER %s 1:00u\n 2:00 - SUMMER\n' "$1" >zone; PATH=$PATH:/usr/sbin zic -d . zone`,
		change.Format("2006 Jan 2"))
	zoned = "export TZ=$PWD/Lab; "
	c.Run(zoned+`echo "$1" >slurm.conf; echo MinJobAge=1 >>slurm.conf; sluice up --emulate --multi-user --config slurm.conf
		sacctmgr -i add account science; sacctmgr -i add account physics,biology parent=science
		sacctmgr -i add user daemon account=physics,biology; sacctmgr -i add user bin account=science`, lab)
	var runs []*api.JobRun
	for i, who := range []struct {
		owner   *api.Owner
		account string
	}{{&api.Owner{User: "daemon", Uid: 1}, "physics"}, {&api.Owner{User: "daemon", Uid: 1}, "biology"},
		{&api.Owner{User: "bin", Uid: 2}, "science"}} {
		start := change.Add(-3 * time.Hour).Unix()
		runs = append(runs, &api.JobRun{Job: &api.Job{
			Id: uint32(1 + i), Name: "night", Owner: who.owner, State: api.JobState_COMPLETED, Exit: &api.Exit{},
			SubmitTime: start, EligibleTime: start, StartTime: start, EndTime: start + 4*3600,
			Resources: &api.Resources{}, Program: &api.Program{},
			Queueing: &api.Queueing{Account: who.account, Partitions: []string{"cpu"}},
			Allocation: &api.Allocation{
				Partition: "cpu", Nodes: "cpu1", Shares: []*api.Share{{Node: "cpu1", Cpus: bitset.Range(0, 1+i)}},
			},
		}})
	}
	h, err := home.At(c.Home)
	if err != nil {
		t.Fatal(err)
	}
	cluster := client.At(h)
	imports := apiconnect.NewImportsClient(cluster.HTTP(), client.URL, cluster.Options())
	if _, err := imports.ImportRuns(t.Context(), &api.ImportRunsRequest{Runs: runs}); err != nil {
		t.Fatal(err)
	}
	return c, zoned, change
}

func TestHistoryAcrossAChangeOfTheClocks(t *testing.T) {
	inEachBrowser(t, historyAcrossAChangeOfTheClocks)
}

func historyAcrossAChangeOfTheClocks(t *testing.T, browse func(string) *session) {
	c, zoned, change := withOldHistory(t)
	b := browse(c.Run(zoned + "sluice web --print"))
	b.shows("#zone", "SUMMER (UTC+02:00)")
	b.visit("history?window=604800")
	b.shows("tbody tr", "4h "+change.Format("Jan 02"))
	b.visit("job?job=1")
	b.shows(".facts", "23:00:00 WINTER Ended "+change.Format("Jan 02"))
	b.shows(".facts", "04:00:00 Exit")
	b.shows("#cause", change.Format("2006-01-02")+"T04:00:00")

	b.press("5")
	b.shows("#dates", time.Now().In(time.FixedZone("", 3600)).AddDate(0, 0, -7).Format("Jan 02"))
	report := c.Run(zoned +
		"sreport -nP -t hours cluster AccountUtilizationByUser start=now-7days end=now format=Account,Login,Used")
	for _, line := range []string{"science||24", "physics||4", "biology||8"} {
		if !strings.Contains(report, line) {
			t.Errorf("sreport lacks %s:\n%s", line, report)
		}
		b.shows("tbody tr", strings.Replace(line, "||", " ", 1)+".00")
	}
	b.click(`a[href$="by=user"]`)
	b.shows("tbody tr", "daemon 12.00")
	// The figures move with no event, while a job only runs.
	c.Run(`sbatch -p gpu -N3 --exclusive --wrap 'sleep 600'`)
	b.shows("tbody tr", "root 0.0")
	b.until(`/root\s+0\.(0[3-9]|[1-9])/.test(document.querySelector('tbody').innerText)`)

	// A job that the queue has forgotten runs again.
	id := c.Run(`sbatch --parsable --wrap 'echo once more; false'`)
	c.Await("gone", fmt.Sprintf("scontrol show job %s >/dev/null 2>&1 || echo gone", id))
	b.visit("job?job=" + id)
	b.click("#retry")
	b.shows("#log", "once more once more")
}

// faults lists the text whose contrast is under WCAG's 4.5, the controls that have no name, and what sticks out of the window.
const faults = `(() => {
	const pen = new OffscreenCanvas(1, 1).getContext('2d', {willReadFrequently: true}), found = new Set();
	const light = colours => {
		for (const colour of colours) { pen.fillStyle = colour; pen.fillRect(0, 0, 1, 1); }
		const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map(n => n / 255)
			.map(n => n <= 0.04045 ? n / 12.92 : ((n + 0.055) / 1.055) ** 2.4);
		return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
	};
	for (const e of document.querySelectorAll('body *')) {
		if (!e.checkVisibility()) continue;
		if (e.matches('a, button, input, select, [role=img]') && !e.ariaLabel && !e.textContent) found.add('no name: ' +
			e.outerHTML);
		if (e.matches('.scroll') && e.scrollWidth > e.clientWidth && innerWidth < 600) found.add('too wide: ' +
			e.innerText.slice(0, 60));
		if (![...e.childNodes].some(node => node instanceof Text && node.data.trim())) continue;
		// A tile is striped or partly filled, and its text must stand out from the strongest colour.
		const tile = e.closest('.tile.mixed, .tile.transit'), behind = [];
		for (let up = e; up; up = up.parentElement) behind.unshift(getComputedStyle(up).backgroundColor);
		if (tile) behind.push(getComputedStyle(tile).backgroundImage.match(/rgb\(.*?\)/)[0]);
		const [a, b] = [light(behind), light([...behind, getComputedStyle(e)[e.matches('text') ? 'fill' : 'color']])];
		if (Math.max(a / b, b / a) < 4.5) found.add('contrast ' + Math.max(a / b, b / a).toFixed(1) + ': ' +
			e.outerHTML.slice(0, 99));
	}
	if (document.documentElement.scrollWidth > innerWidth) found.add('the page is too wide');
	return [...found];
})()`

func TestEveryPageCanBeReadAtAnyWidth(t *testing.T) { inEachBrowser(t, everyPageCanBeReadAtAnyWidth) }

// With SLUICE_TEST_PICTURES set to a folder, this also saves a picture of each page there.
func everyPageCanBeReadAtAnyWidth(t *testing.T, browse func(string) *session) {
	c, zoned, _ := withOldHistory(t)
	id := strings.Fields(c.Run(zoned + `scontrol update NodeName=cpu4 State=DRAIN Reason="bad fan"
		scontrol create reservation ReservationName=firmware Users=root Flags=MAINT Nodes=gpu-v100-01 \
			StartTime=now+45minutes Duration=120 >/dev/null
		sbatch --parsable -J train -p gpu --gres=gpu:a100:3 -c4 -t 90 \
			--wrap 'for n in 1 2 3 4 5 6 7 0; do printf "\033[3%dmepoch %d\n" $n $n; done; sleep 600'
		sbatch --parsable -J solver -N2 --exclusive -t 40 --wrap 'sleep 600'
		sbatch --parsable -J wide -p gpu -N3 --exclusive -t 60 --wrap true
		sbatch --parsable -J sweep -a 1-20%3 -t 10 --wrap '[ $SLURM_ARRAY_TASK_ID -gt 4 ] && sleep 600'`))
	b := browse(c.Run(zoned + "sluice web --print"))
	for _, page := range [][2]string{
		{"cluster", ".offer"}, {"queue", "tbody tr"}, {"timeline", ".band"}, {"history?window=604800", "tbody tr"},
		{"usage", "tbody tr"}, {"nodes", "tbody tr"}, {"node?node=gpu-a100-01", ".facts"}, {"job?job=" + id[2], "#why"},
		{"array?job=" + id[3], "#retry"}, {"job?job=" + id[0], "#curves"},
	} {
		b.visit(page[0])
		b.until(`document.querySelector(%q)`, page[1])
		for _, width := range []int{1360, 820, 390} {
			b.resize(width, 900)
			for _, theme := range []string{"light", "dark"} {
				b.until(`(document.documentElement.dataset.theme = %q) && dispatchEvent(new Event('redraw'))`, theme)
				for _, fault := range evaluate[[]string](b, faults) {
					t.Errorf("%s, %s, at %d: %s", page[0], theme, width, fault)
				}
				if dir := os.Getenv("SLUICE_TEST_PICTURES"); dir != "" {
					name := fmt.Sprintf("%s-%s-%d-%s.png", b.browser, strings.NewReplacer("?", "-", "=", "").Replace(page[0]),
						width, theme)
					if err := os.WriteFile(filepath.Join(dir, name), command[[]byte](b, "GET", "/screenshot", ""),
						0o644); err != nil {
						t.Fatal(err)
					}
				}
			}
		}
	}
	// On a phone the queue has the states and the timeline its bars, and the keyboard reaches the map.
	b.visit("queue")
	b.shows("tbody tr", "solver Running")
	b.visit("timeline")
	b.shows(".lane", "solver")
	b.until(`[...document.querySelectorAll('.track .left')].every(bar => bar.getBoundingClientRect().right <= innerWidth)`)
	b.press("1")
	b.shows(".tile", "cpu1")
	for presses := 0; !evaluate[bool](b, `document.activeElement.matches('.tile')`); presses++ {
		if b.press(tabKey); presses > 40 {
			t.Fatal("Tab does not reach the map")
		}
	}
	b.press(enter)
	b.shows(".stat", "CPUs in use")
}
