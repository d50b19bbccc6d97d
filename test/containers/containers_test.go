// Package containers tests jobs in containers, as an ordinary user, with a real registry and a real runtime.
package containers

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sluice-hpc/sluice/test/containers/images"
	"github.com/sluice-hpc/sluice/test/harness"
	"github.com/sluice-hpc/sluice/test/mpi/mpitest"
)

func TestMain(m *testing.M) { harness.Main(m) }

var shell = sync.OnceValue(images.Shell)

// app is an image with every kind of setting.
func app() v1.Image {
	settings := v1.Config{
		Env:        []string{"PATH=/opt/bin:/bin", "COLOUR=image", "SLURM_PROCID=image"},
		WorkingDir: "/workspace", Entrypoint: []string{"/entry"},
	}
	return images.New(settings, shell(), images.Layer(
		images.Entry{Path: "entry", Content: "#!/bin/sh\necho entered; exec \"$@\"\n"},
		images.Entry{
			Path: "opt/bin/train", Content: "#!/bin/sh\necho $SLURM_PROCID $(cat /data/input) $* >/results/$SLURM_PROCID\n",
		}))
}

// bench is an ordinary user with a cluster and a registry, whose address is $R. It has app as lab/app.
type bench struct {
	*harness.Cluster
	t        *testing.T
	registry *images.Registry
}

// asUser runs its argument as nobody if the tests run as root.
const asUser = `[ $EUID != 0 ] || become="setpriv --reuid=65534 --regid=65534 --clear-groups"
	HOME=$PWD/user SLUICE_HOME=$PWD/cluster exec $become bash -eo pipefail -c "exec 2>&1; $1"`

const twoNodes = `printf 'NodeName=n[1-2] CPUs=4 RealMemory=1000 Gres=gpu:2\nGresTypes=gpu\n' >slurm.conf
	echo PartitionName=all Nodes=ALL Default=YES >>slurm.conf
	sluice up --emulate --config slurm.conf`

func newBench(t *testing.T, up string) *bench {
	t.Parallel()
	harness.NeedPrograms(t, "docker-registry")
	b := &bench{Cluster: harness.New(t), t: t}
	b.registry = b.serve(false)
	b.Env = append(b.Env, "R="+b.registry.Address)
	b.push("lab/app", app())
	t.Cleanup(func() { b.run("sluice down --cancel") })
	b.run("mkdir user; " + up)
	return b
}

func (b *bench) must(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}

func (b *bench) serve(private bool) *images.Registry {
	registry, err := images.Serve(b.t.TempDir(), private)
	b.must(err)
	b.t.Cleanup(registry.Close)
	return registry
}

func (b *bench) push(tag string, image v1.Image) { b.must(b.registry.Push(tag, image)) }

// run returns a script's output and errors, without progress bars.
func (b *bench) run(script string) string {
	b.t.Helper()
	var kept []string
	for line := range strings.SplitSeq(b.Run(asUser, script), "\n") {
		if !strings.HasPrefix(line, "sluice: importing") {
			kept = append(kept, line)
		}
	}
	return strings.Join(kept, "\n")
}

func (b *bench) expect(want, script string) {
	b.t.Helper()
	if got := b.run(script); got != want {
		b.t.Errorf("%s: got\n%s\nwant\n%s", script, got, want)
	}
}

func (b *bench) fails(why, script string) {
	b.t.Helper()
	if out, err := b.Try(asUser, script); err == nil || !strings.Contains(out, why) {
		b.t.Errorf("%s: want a failure with %q, got %v\n%s", script, why, err, out)
	}
}

const inApp = `srun --container-image=$R#lab/app `

func TestOptions(t *testing.T) {
	b := newBench(t, "sluice up; mkdir data; echo text >data/input; echo mine >user/note")
	if out := b.Run(asUser, inApp+"true"); !strings.Contains(out, "[####################] 100%") {
		t.Errorf("no progress bar in %q", out)
	}
	if out := b.Run(asUser, inApp+"true"); out != "" {
		t.Errorf("with the image cached, srun printed %q", out)
	}
	b.expect("inside /workspace /opt/bin:/bin image job 0 "+b.run("id -un"),
		`COLOUR=job OTHER=job `+inApp+`sh -c 'echo $(cat /etc/image) $(pwd) $PATH $COLOUR $OTHER $SLURM_PROCID $(id -un)'`)
	b.expect("job /etc", `COLOUR=job srun --container-image=$R/lab/app:latest --container-env=COLOUR --container-workdir=/etc `+
		`sh -c 'echo $COLOUR $(pwd)'`)
	b.expect("entered\ninside", inApp+"--container-entrypoint cat /etc/image")
	b.expect("root /root", inApp+`--container-remap-root sh -c 'chown 5:5 /entry && echo $(id -un) $HOME'`)
	b.expect("mine", inApp+"--container-mount-home cat ~/note")
	b.fails("No such file", inApp+"cat ~/note")
	b.expect("text\nnew",
		inApp+`--container-mounts=./data:/data sh -c 'cat /data/input; echo new >/data/output'; cat data/output`)
	b.fails("Read-only", inApp+`--container-mounts=$PWD/data:/data:ro+rprivate sh -c ': >/data/output'`)
	b.expect(b.Dir, `srun --container-image=$R#lab/app --container-mounts=$PWD --container-workdir=$PWD sh -c pwd`)

	// Changes are thrown away, unless the container has a name.
	b.expect("changed\ninside",
		inApp+`--container-writable sh -c 'echo changed >/etc/image; cat /etc/image'; `+inApp+"cat /etc/image")
	b.fails("Read-only", inApp+`--container-readonly sh -c ': >/etc/image'`)
	b.expect("", inApp+`--container-readonly sh -c ': >/tmp/a; : >$TMPDIR/b'`)
	b.expect("kept image\ninside", inApp+`--container-name=mine sh -c 'echo kept >/etc/image'
		srun --container-name=mine sh -c 'echo $(cat /etc/image) $COLOUR'; `+inApp+"cat /etc/image")
	b.fails("no container of that name", "srun --container-name=other true")

	b.expect("inside argument",
		`printf '#!/bin/bash\n#SBATCH --container-image=%s#lab/app # a comment\necho $(</etc/image) $1' $R >job
		sbatch --wait -Q -o out job argument >/dev/null; cat out`)
	b.expect("none",
		`sbatch --wait -Q -o out --container-image=$R#lab/app --wrap 'echo ${SLURM_CONTAINER_IMAGE-none}' >/dev/null; cat out`)
	b.expect("text", `salloc -Q --container-image=$R#lab/app --container-mounts=./data:/data:ro srun cat /data/input`)
}

func TestTasksBehaveAsOutside(t *testing.T) {
	b := newBench(t, "sluice up")
	b.run(inApp + "true")
	for _, command := range []string{
		`sh -c 'exit 7'`, `sh -c 'kill -KILL $$'`, `missing-program`, `/etc`,
		`sh -c 'ulimit -n; umask; [ $$ = $SLURM_TASK_PID ] && grep -E "Cpus_allowed:|SigIgn|SigBlk" /proc/self/status'`,
		`cat <<<input`,
	} {
		for _, options := range []string{"", "--container-remap-root "} {
			script := `ulimit -Sn 500; umask 027; { START ` + command + ` || echo status $?; } 2>&1 | sed 's/StepId=[0-9.]*//'`
			b.expect(b.run(strings.Replace(script, "START", "srun", 1)), strings.Replace(script, "START", inApp+options, 1))
		}
	}
	b.expect("terminal", `script -qec "`+inApp+`--pty sh -c '[ -t 0 ] && echo terminal >/dev/tty'" /dev/null | grep -o terminal`)
	// The signal goes to every process of the step, and must reach the task once.
	b.expect("1", `mkfifo out; `+inApp+`bash -c 'trap "((++n))" USR1; trap "echo \$n; exit" USR2; echo $SLURM_JOB_ID
			while :; do read -t 0.05 <>/dev/ptmx; done' >out &
		{ read job; scancel -s USR1 $job.0; scancel -s USR2 $job.0; cat; } <out; wait`)
}

func TestOpenMPIAndARecipeAcrossNodes(t *testing.T) {
	lib := mpitest.OpenMPI4()
	b := newBench(t, twoNodes)
	layer := images.OpenMPI(lib.Build(t, filepath.Join(harness.Root(), "internal/host/pmi/testdata/ranks.c")))
	b.push("lab/mpi", images.New(v1.Config{Env: lib.Env}, layer))
	b.expect("0 of 3, sum 3, 2 here\n1 of 3, sum 3, 2 here\n2 of 3, sum 3, 1 here",
		`srun -N2 -n3 --mpi=pmix --container-image=$R#lab/mpi /opt/mpi-program | sort`)
	if n := b.registry.Downloads(layer); n != 1 {
		t.Errorf("the layer was downloaded %d times", n)
	}
	b.expect("0 text --epochs 3\n1 text --epochs 3\n2 text --epochs 3\n3 text --epochs 3", `
		mkdir data results; echo text >data/input
		cat >recipe <<-'END'
			#!/bin/bash
			#SBATCH --nodes=2 --ntasks-per-node=2 --gpus-per-node=2
			CONT=$R#lab/app:latest MOUNTS=$PWD/data:/data:ro,$PWD/results:/results
			srun --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 --container-image="$CONT" \
				--container-name=train_$SLURM_JOB_ID true
			srun -l --mpi=pmix --no-container-mount-home --container-remap-root --container-writable \
				--container-name=train_$SLURM_JOB_ID --container-mounts="$MOUNTS" --container-workdir=/results \
				--container-env=MASTER_ADDR,MASTER_PORT train --epochs 3
		END
		sbatch --wait -o out recipe >/dev/null || cat out; cat results/*`)
}

func TestAGPUsLibrariesComeFromCDI(t *testing.T) {
	b := newBench(t, twoNodes)
	b.run(`mkdir -p ~/.config/cdi; echo driver >libgpu.so; cat >~/.config/cdi/made-up.yaml <<END
cdiVersion: 0.6.0
kind: example.org/gpu
devices:
  - {name: "0", containerEdits: {deviceNodes: [{path: /dev/null}], env: [PRESENT=yes]}}
  - {name: "1", containerEdits: {deviceNodes: [{path: /dev/no-such-card}], env: [ABSENT=yes]}}
containerEdits:
  mounts: [{hostPath: $PWD/libgpu.so, containerPath: /usr/lib/libgpu.so.1, options: [ro, nosuid, nodev, bind]}]
  hooks:
    - hookName: createContainer
      path: /bin/sh
      args: [sh, -c, 'ln -s libgpu.so.1 "\$(jq -r .bundle)"/root/usr/lib/libgpu.so']
      env: [PATH=/usr/bin]
END`)
	const look = `sh -c 'echo $(cat /usr/lib/libgpu.so 2>/dev/null) $PRESENT $ABSENT $SLURM_STEP_GPUS.'`
	b.expect("driver yes 0.", inApp+"--gpus=1 "+look)
	b.expect(".", inApp+look)
	b.fails("generate the file again", "rm libgpu.so; "+inApp+"--gpus=1 true")
}

func TestAJobKeepsToOneImageAndTheNextSeesANewTag(t *testing.T) {
	b := newBench(t, "sluice up")
	job := b.run(`salloc --no-shell 2>&1 | grep -om1 '[0-9]\+$'`)
	b.expect("inside", inApp+"--jobid="+job+" cat /etc/image")
	b.push("lab/app", images.New(v1.Config{}, shell(), images.Layer(images.Entry{Path: "etc/image", Content: "newer"})))
	b.expect("inside", inApp+"--jobid="+job+" cat /etc/image; scancel "+job)
	b.expect("newer", inApp+"cat /etc/image")
	if n := b.registry.Downloads(shell()); n != 1 {
		t.Errorf("the layer that both have was downloaded %d times", n)
	}
	b.registry.Close()
	if got := b.run(inApp + "cat /etc/image"); !strings.HasSuffix(got, "is used\nnewer") {
		t.Errorf("with the registry down: %q", got)
	}
}

func TestLogins(t *testing.T) {
	b := newBench(t, "sluice up; mkdir -p ~/.config/enroot ~/.docker")
	private := b.serve(true)
	b.must(private.Push("app", app()))
	start := "srun --container-image=" + private.Address + "#app cat /etc/image"
	b.fails("refused the login", start)
	b.run(`echo 'machine 127.0.0.1 login ada password $KEY' >~/.config/enroot/.credentials`)
	b.fails("refused the login", "KEY=wrong "+start)
	b.expect("inside", "KEY=secret "+start)
	b.fails("refused the login", "rm ~/.config/enroot/.credentials; "+start) // although it is cached
	b.expect("inside", `echo '{"auths": {"`+private.Address+`": {"auth": "YWRhOnNlY3JldA=="}}}' >~/.docker/config.json; `+start)
}

func noise(bytes int) string {
	data := make([]byte, bytes)
	rand.Read(data)
	return string(data)
}

func TestABadImageFailsItsJobAndNoNode(t *testing.T) {
	b := newBench(t, twoNodes)
	outside := filepath.Join(b.Dir, "escaped")
	spoilt := images.Layer(images.Entry{Path: "file", Content: noise(1000)})
	for tag, layer := range map[string]v1.Layer{
		"spoilt": spoilt,
		"climbs": images.Layer(images.Entry{Path: strings.Repeat("../", 20) + outside, Content: "x"}),
		"links":  images.Layer(images.Entry{Path: "out", Target: b.Dir}, images.Entry{Path: "out/escaped", Content: "x"}),
		"large":  images.Layer(images.Entry{Path: "zeros", Content: strings.Repeat("\x00", 30<<20)}),
	} {
		b.push(tag, images.New(v1.Config{}, layer))
	}
	b.must(b.registry.Spoil(spoilt))
	b.run("echo text >text.sqsh")
	for options, why := range map[string]string{
		"=$R#missing": "not found", "=$R#lab/app:missing": "not found", "=$R#spoilt": "corrupt",
		"=$R#climbs": "outside the image", "=$R#links": "outside the image", "=$R#large": "is full",
		"=./missing.sqsh": "no such file", "=./text.sqsh": "not a squashfs",
		"=$R#lab/app --container-mounts=/missing:/data": "cannot mount /missing",
	} {
		b.fails(why, "SLUICE_IMAGE_CACHE_SIZE=20M srun -N2 --container-image"+options+" true")
	}
	b.fails("not found", `sbatch --wait -J bad -o out --container-image=$R#missing --wrap 'touch ran' || { cat out; false; }`)
	b.expect("FAILED", "sacct -nXP -o state --name=bad")
	b.expect("idle", "test ! -e ran; srun -N2 true; until [ -z \"$(squeue -h)\" ]; do sleep 0.05; done; sinfo -h -o %T")
	if _, err := os.Lstat(outside); err == nil {
		t.Error("a layer wrote outside its image")
	}
}
