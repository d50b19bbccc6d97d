package web

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-hpc/sluice/test/harness"
)

const metricsURL = `url=$(grep -o 'http://.*/metrics' "$SLUICE_HOME/daemon.log"); `

// busyCluster has a running job on GPUs, waiting jobs, and a drained node.
func busyCluster(t *testing.T, settings string) *harness.Cluster {
	harness.NeedPrograms(t, "curl")
	config := filepath.Join(t.TempDir(), "slurm.conf")
	text := `GresTypes=gpu
NodeName=n[1-2] CPUs=8 RealMemory=8192
NodeName=g1 CPUs=8 RealMemory=8192 Gres=gpu:a100:4
NodeName=g2 CPUs=8 RealMemory=8192 Gres=gpu:a100:1,gpu:h100:2
PartitionName=cpu Nodes=n[1-2] Default=YES
PartitionName=gpu Nodes=g[1-2]
`
	if err := os.WriteFile(config, []byte(text+settings), 0o644); err != nil {
		t.Fatal(err)
	}
	c := harness.New(t)
	c.Run(`sluice up --emulate --config "$1" --metrics 0`, config)
	c.Run(`sacctmgr -i add account physics; sacctmgr -i add user "$(id -un)" account=physics
		scontrol update NodeName=g2 State=DRAIN Reason=test
		sbatch -A physics -p gpu -c4 --mem=1G --gres=gpu:3 --wrap 'sleep 600'; sbatch -A physics -H -a 1-5 --wrap true`)
	c.Await("RUNNING", "squeue -h -j 1 -o %T")
	return c
}

func scrape(c *harness.Cluster) string {
	return c.Run(metricsURL + `curl -fsS "$url" "${url%metrics}healthz"`)
}

func wantLines(t *testing.T, page string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !slices.Contains(strings.Split(page, "\n"), want) {
			t.Errorf("no line %s in\n%s", want, page)
		}
	}
}

func repositoryFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(harness.Root(), path))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestMetrics(t *testing.T) {
	t.Parallel()
	page := scrape(busyCluster(t, ""))
	wantLines(t, page,
		`sluice_jobs{partition="cpu",state="pending"} 5`, `sluice_jobs{partition="gpu",state="running"} 1`,
		`sluice_nodes{state="drain"} 1`, `sluice_nodes{state="mixed"} 1`,
		"sluice_allocated_cpus 4", "sluice_allocated_gpus 3", "sluice_gpus 7",
		`sluice_partition_nodes{partition="cpu",state="idle"} 2`, `sluice_partition_allocated_cpus{partition="gpu"} 4`,
		`sluice_node_state{node="g2",state="drain"} 1`, `sluice_node_allocated_memory_bytes{node="g1"} 1073741824`,
		`sluice_gpus_by_type{type="a100",state="allocated"} 3`, `sluice_gpus_by_type{type="a100",state="idle"} 1`,
		`sluice_gpus_by_type{type="a100",state="unavailable"} 1`, `sluice_gpus_by_type{type="h100",state="idle"} 0`,
		`sluice_account_jobs{account="physics",state="pending"} 5`, `sluice_account_allocated_gpus{account="physics"} 3`,
		`sluice_job_wait_seconds_bucket{partition="gpu",le="900"} 1`, `sluice_job_wait_seconds_count{partition="cpu"} 0`,
		"sluice_jobs_submitted_total 2", "sluice_leader 1", "sluice_healthy 1", "ok")
	manual := repositoryFile(t, "docs/metrics.md")
	for _, match := range regexp.MustCompile(`# TYPE (\S+)`).FindAllStringSubmatch(page, -1) {
		if !strings.Contains(manual, "`"+match[1]+"`") {
			t.Errorf("the manual lacks %s", match[1])
		}
	}
	for _, name := range regexp.MustCompile(`sluice_\w+`).FindAllString(repositoryFile(t, "packaging/monitoring/alerts.yml"),
		-1) {
		if !strings.Contains(page, "# TYPE "+strings.TrimSuffix(name, "_bucket")+" ") {
			t.Errorf("an alert uses %s, which is no metric", name)
		}
	}
}

func TestMetricsKeepPrivateData(t *testing.T) {
	t.Parallel()
	page := scrape(busyCluster(t, "PrivateData=jobs,nodes,partitions\n"))
	wantLines(t, page, `sluice_jobs{partition="",state="pending"} 5`, "sluice_allocated_gpus 3")
	for _, private := range []string{`"physics"`, `"g1"`, `"gpu"`} {
		if strings.Contains(page, private) {
			t.Errorf("%s is in\n%s", private, page)
		}
	}
}

// A real Prometheus loads the packaged rules, scrapes a cluster, and has something to draw for each panel of the dashboard.
func TestDashboardAndAlerts(t *testing.T) {
	t.Parallel()
	harness.NeedPrograms(t, "prometheus", "jq")
	c := busyCluster(t, "")
	c.Run(metricsURL+`target=${url#http://}
		printf '%s\n' 'global: {scrape_interval: 500ms, evaluation_interval: 500ms}' "rule_files: ['$1']" \
			"scrape_configs: [{job_name: sluice, static_configs: [{targets: ['${target%/*}']}]}]" >prometheus.yml
		sbatch --wrap 'echo $$ >prometheus.pid; exec prometheus --web.listen-address=127.0.0.1:0'`,
		filepath.Join(harness.Root(), "packaging/monitoring/alerts.yml"))
	const ask = `address=$(ss -Hltnp | grep -F "pid=$(cat prometheus.pid)," | grep -o '127.0.0.1:[0-9]*')
		ask() { curl -fsS "http://$address/api/v1/$1" "${@:2}"; }; `
	c.Await("SluiceNodeIsDrained g2", ask+`ask alerts | jq -r '.data.alerts[] | .labels | select(.severity == "info") |
		"\(.alertname) \(.node)"'`)
	c.Await("ok", ask+`ask rules | jq -r '[.data.groups[].rules[].health] | unique[]'`)

	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	if err := json.Unmarshal([]byte(repositoryFile(t, "packaging/monitoring/dashboard.json")), &dashboard); err != nil {
		t.Fatal(err)
	}
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			query := fmt.Sprint("query=", strings.ReplaceAll(target.Expr, "$__rate_interval", "1m"))
			c.Await("true", ask+`ask query --data-urlencode "$1" | jq '.data.result | length > 0'`, query)
		}
	}
}
