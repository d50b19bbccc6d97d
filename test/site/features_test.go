package site

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/sluice-hpc/sluice/test/containers/images"
)

// This file has what the campaign's site gains once it has been upgraded.

// featureFiles are the site's hooks, and a program that holds one of the two halves of its node's GPU.
const featureFiles = `
cat >half-gpu <<'END'
#!/bin/bash
exec 7>>locks/$(hostname).a 8>>locks/$(hostname).b
flock -n 7 || flock -n 8 || flock -n 7 || echo "overlapped on a GPU: $SLURM_JOB_ID" >>ledger
sleep 0.2
test $SLUICE_GPU_FRACTION = 0.5
END
for hook in prolog epilog; do
	printf '#!/bin/sh\necho %s $SLURM_JOB_ID ${SLURM_JOB_RESTART_COUNT:-0} >>%s/hooks\n' $hook "$PWD" >$hook
done
chmod a+x half-gpu prolog epilog
install -m 666 /dev/null notified
cat >"$SLUICE_HOME/job_submit.lua" <<'END'
function slurm_job_submit(job) job.comment = "vetted" end
function slurm_job_modify() end
END
cat >>"$SLUICE_HOME/slurm.conf" <<END
JobSubmitPlugins=lua JobSubmitTimeout=60 PrologSlurmctld=$PWD/prolog EpilogSlurmctld=$PWD/epilog
JobCompType=jobcomp/filetxt JobCompLoc=$PWD/completions
NodeName=n4 CPUs=1 RealMemory=1000
PartitionName=sleepy Nodes=n4
END
scontrol reconfigure`

// addFeatures gives the site hooks, an image and a node that sleeps, and the load the jobs that use them.
func (c *campaign) addFeatures(load *load) {
	c.c[0].run(featureFiles)
	tag, err := name.NewTag("shell")
	c.must(err)
	c.must(tarball.WriteToFile(filepath.Join(c.Dir, "image.tar"), tag, images.New(v1.Config{}, images.Shell())))
	sleeper := c.boot("n4").join(c.c[0], "compute")
	c.savePower([]*host{sleeper}, "SuspendTime=1 SuspendTimeout=2 ResumeTimeout=10 SuspendExcNodes=n[1-3]")

	// A leader that dies just as it has ordered a node up runs no program, so the node is set down. An administrator resumes it.
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	c.t.Cleanup(func() { load.stop(); cancel(); <-done })
	go func() {
		defer close(done)
		for ; ctx.Err() == nil; time.Sleep(time.Second) {
			_, _ = c.c[0].tryAs("root", "sinfo -h -n n4 -t down -o %N | grep n4 && scontrol update NodeName=n4 State=RESUME")
		}
	}()
	load.add(laterWorkloads)
}

// auditHooks checks that no job got past job_submit.lua, and that each run which completed has had its hooks.
func (c *campaign) auditHooks(submissions []submission, history map[string]map[string][]run) {
	var hooks, completed, notified []string
	for _, s := range submissions {
		for id, runs := range history[s.jobName] {
			last := runs[len(runs)-1]
			if s.hooked() && last.comment != "vetted" {
				c.t.Errorf("job_submit.lua has not seen job %s", id)
			}
			if s.hooked() && last.state == "COMPLETED" {
				hooks, completed = append(hooks, "prolog "+last.id, "epilog "+last.id), append(completed, id)
			}
			if s.name == "retried" {
				notified = append(notified, id)
			}
		}
	}
	// A hook may be repeated after a change of leader, but a line of JobCompLoc may not.
	const completions = `sed -n 's/^JobId=\([0-9]*\) .* JobState=COMPLETED .*/\1/p' completions`
	for written, wanted := range map[string][]string{"cat hooks": hooks, completions: completed, "cat notified": notified} {
		c.must(os.WriteFile(filepath.Join(c.Dir, "wanted"), []byte(strings.Join(wanted, "\n")), 0o644))
		c.Await("", "comm -23 <(sort wanted) <("+written+" | sort)")
	}
	if twice := c.Run(completions + " | sort | uniq -d"); twice != "" {
		c.t.Errorf("JobCompLoc has two lines for each of %s", strings.Fields(twice))
	}
}
