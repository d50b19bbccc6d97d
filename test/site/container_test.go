package site

import (
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sluice-hpc/sluice/test/containers/images"
	"github.com/sluice-hpc/sluice/test/harness"
	"github.com/sluice-hpc/sluice/test/mpi/mpitest"
)

func TestAnImageIsFetchedOnceForAllHosts(t *testing.T) {
	harness.NeedPrograms(t, "docker-registry", "mpicc.openmpi")
	c := newCluster(t, 1, 2)
	for _, n := range c.n {
		n.run("mount -t tmpfs -o mode=755 tmpfs /var/cache") // each host has a disk of its own
	}
	c.Run(buildSum)
	store, layer := t.TempDir(), images.OpenMPI(c.Dir+"/sum")
	registry, err := images.Serve(store, false)
	c.must(err)
	err = registry.Push("lab/sum", images.New(v1.Config{Env: mpitest.OpenMPI4().Env}, images.Shell(), layer))
	registry.Close()
	c.must(err)
	// Only n1 can reach this one, on its own loopback.
	registry, err = images.Serve(store, false, "nsenter", "-t", c.n[0].holder, "-n")
	c.must(err)
	defer registry.Close()
	image := " --container-image=" + registry.Address + "#lab/sum "

	job := c.submit("-N2 -n4 -o sum.out", "set -e; srun"+image+"--container-name=sum true\n"+
		"srun --mpi=pmix --container-name=sum --container-mounts=$PWD:/results --container-workdir=/results "+
		"--no-container-mount-home sh -c '/opt/mpi-program >>sum.result'\nsrun"+image+"/opt/mpi-program")
	c.awaitEnd(job, "COMPLETED|0:0")
	c.login.expect("size 4 sum 6\nsize 4 sum 6", "cat sum.result; tail -n1 sum.out")
	if n := registry.Downloads(layer); n != 1 {
		t.Errorf("the layer was downloaded %d times", n)
	}
	if got := c.login.runAs(bob, "srun -w n1"+image+"id -un"); got != bob {
		t.Errorf("bob is %q in his container", got)
	}
	// An overlay cannot write to another, as it cannot to NFS. The image is then copied.
	c.n[0].run("cd /var/cache; mkdir low up work tmp; mount -t overlay -o lowerdir=low,upperdir=up,workdir=work overlay tmp")
	c.c[0].configure("TmpFS=/var/cache/tmp")
	c.Await("copied\ninside", enter, c.login.holder, c.login.home, alice,
		"srun -w n1"+image+"cat /etc/image 2>&1 | grep -o 'copied\\|inside'")
	c.n[0].refuses(bob, "ls /var/cache/sluice/$(id -u "+alice+")", "Permission denied")
	c.login.refuses(bob, "srun -N2 --container-name=sum true", "no container of that name")
	c.login.refuses(alice, "srun -N2"+strings.Replace(image, "sum", "missing", 1)+"true", "not found")
	c.login.await("idle", "sinfo -h -n n1,n2 -o %T")
}
