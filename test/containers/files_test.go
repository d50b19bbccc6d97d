package containers

import (
	"cmp"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/sluice-hpc/sluice/test/harness"
)

// withFiles also has app as app.tar, and unpacked in bundle/rootfs.
func withFiles(t *testing.T) *bench {
	b := newBench(t, "sluice up")
	b.must(tarball.WriteToFile(filepath.Join(b.Dir, "app.tar"), name.MustParseReference("app"), app()))
	b.run(`mkdir -p bundle/rootfs saved; tar -C saved -xf app.tar
		for layer in saved/*.tar.gz; do tar -C bundle/rootfs -xf $layer; done`)
	return b
}

const look = ` sh -c 'echo $(cat /etc/image) $COLOUR $(pwd)'`

func TestImagesInFiles(t *testing.T) {
	harness.NeedPrograms(t, "mksquashfs")
	b := withFiles(t)
	b.expect("inside image /workspace", "srun --container-image=app.tar"+look)
	b.expect("inside /", "srun --container-image=./bundle/rootfs"+look)

	// An administrator's folder, which the user may only read.
	b.Run("cp -r bundle/rootfs shared")
	b.expect("inside /opt/new",
		"srun --container-image=./shared --container-workdir=/opt/new --container-mounts=./saved:/etc/a/b"+look)

	b.run(`echo '{"root": {"path": "rootfs", "readonly": true}, "process": {"cwd": "/opt", "env": ["COLOUR=bundle"]},
		"mounts": [{"destination": "/proc", "type": "proc"},
			{"destination": "/own", "source": ".", "options": ["rbind"]}]}' >bundle/config.json`)
	b.expect("inside bundle /opt", "srun --container=bundle"+look)
	b.fails("Read-only", `srun --container=bundle sh -c 'ls /own/config.json && : >/etc/image'`)
	b.fails("config.json", "srun --container=saved true")

	const squash = "mksquashfs bundle/rootfs ~/app.sqsh -quiet -no-progress -noappend -noD; srun --container-image=~/app.sqsh"
	b.expect("inside two words /opt", `echo 'COLOUR="two words"' >bundle/rootfs/etc/environment
		echo 'cd "/opt" && unset OLDPWD || exit 1' >bundle/rootfs/etc/rc; `+squash+look)
	b.expect("rebuilt two words /opt", "echo rebuilt >bundle/rootfs/etc/image; "+squash+look)
}

func TestASIFFileGoesToApptainer(t *testing.T) {
	bin := cmp.Or(os.Getenv("SLUICE_TEST_APPTAINER"), "/opt/apptainer") + "/bin"
	harness.NeedPrograms(t, bin+"/apptainer")
	b := withFiles(t)
	withIt := "PATH=$PATH:" + bin + "; "
	b.run(withIt + "apptainer --quiet build app.sif docker-archive:app.tar; mkdir data; echo text >data/input")
	b.expect("inside job /data text\nstatus 7", withIt+`COLOUR=job srun -Q --container-image=app.sif --container-env=COLOUR `+
		`--container-mounts=./data:/data:ro --container-workdir=/data `+
		`sh -c 'echo $(cat /etc/image) $COLOUR $(pwd) $(cat input); exit 7' 2>/dev/null || echo status $?`)
	b.fails("install apptainer", "srun --container-image=app.sif true")
}
