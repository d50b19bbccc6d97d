// Package vm installs the Debian package on virtual machines, and puts them through a host's whole life under systemd.
//
// Host n1 has Debian 12 and is the controller, and n2 has Debian 13. Both run jobs. Their /home comes from n3, over NFS with
// root_squash. The machines take minutes to set up, so there is one test, whose parts follow each other.
package vm

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/sluice-hpc/sluice/test/harness"
)

var keep = flag.String("keep", "", "leave the machines running in this `folder`, so that -run can repeat a part on them")

// fewProcesses is an option of the kernel. With the usual limit, an emulated fork bomb would take minutes to reach its worst.
const fewProcesses = "sysctl.kernel.threads-max=1600"

type site struct {
	n1, n2, files *machine
	hosts         []*machine
	// deb is the package that is built from this tree, and firstDeb that of release 0.1.0.
	deb, firstDeb func() (string, error)
}

func TestSite(t *testing.T) {
	s := newSite(t)
	parts := []struct {
		name string
		run  func(*testing.T)
	}{
		{"boot", s.boot},
		{"manual", s.followManual},
		{"install", s.install},
		{"idle", s.disturbIdle},
		{"busy", s.disturbBusy},
		{"ssh", s.adoptLogins},
		{"reboot-rolling", s.rebootRolling},
		{"abuse", s.abuse},
		{"reboot-busy", s.rebootBusy},
		{"power-cut", s.cutPower},
		{"empty-disk", s.loseDisk},
		{"remove", s.remove},
		{"ssh-without-sluice", s.loginWithoutSluice},
		{"from-0.1.0", s.upgradeFirstRelease},
	}
	for _, part := range parts {
		if !t.Run(part.name, part.run) {
			s.showLogs(t)
			return
		}
	}
}

func newSite(t *testing.T) *site {
	if os.Getenv("SLUICE_TEST_IMAGES") == "" {
		t.Skip("needs SLUICE_TEST_IMAGES, the folder of bookworm and trixie that test/vm/image builds")
	}
	harness.NeedPrograms(t, "qemu-system-x86_64", "ssh", "make", "git")
	env := []string{"VM_DIR=" + *keep}
	if *keep == "" {
		// These ports are below those that the kernel hands out.
		env = []string{"VM_DIR=" + t.TempDir(), fmt.Sprint("VM_PORT=", 23000+10*rand.IntN(500))}
	}
	s := &site{
		n1:       &machine{1, "bookworm", "sluice-controller", env},
		n2:       &machine{2, "trixie", "sluice-agent", env},
		files:    &machine{3, "bookworm", "", append([]string{"VM_CPUS=1", "VM_MEMORY=384"}, env...)},
		deb:      buildPackage(t, `git ls-files -zco --exclude-standard | tar -c --null --ignore-failed-read -T -`),
		firstDeb: buildPackage(t, "git archive "+harness.FirstCommit),
	}
	s.hosts = []*machine{s.n1, s.n2}
	if *keep == "" {
		t.Cleanup(func() {
			for _, m := range append(s.hosts, s.files) {
				m.do(t, "cut")
			}
		})
	}
	return s
}

// buildPackage returns a function that has the Makefile build a .deb, once, from the tar file that a command writes.
// Go's toolchain is the tests' own, as a release's would first be fetched, and then compile every library again.
func buildPackage(t *testing.T, sources string) func() (string, error) {
	dir := t.TempDir()
	return sync.OnceValues(func() (string, error) {
		build := exec.Command("bash", "-eo", "pipefail", "-c", sources+` | tar -x -C "$0"
			GOFLAGS=-trimpath make -C "$0" amd64 FORMATS=deb GOTOOLCHAIN=local >&2; echo "$0"/dist/*.deb`, dir)
		build.Dir = harness.Root()
		build.Env = append(os.Environ(), "GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=safe.directory", "GIT_CONFIG_VALUE_0="+build.Dir)
		var log strings.Builder
		build.Stderr = &log
		deb, err := build.Output()
		if err != nil {
			return "", fmt.Errorf("building the package: %w\n%s", err, &log)
		}
		return strings.TrimSpace(string(deb)), nil
	})
}

func (s *site) boot(t *testing.T) {
	together(t, append(s.hosts, s.files), func(t *testing.T, m *machine) {
		m.do(t, "cut")
		m.do(t, "new", m.suite)
		m.do(t, "up", fewProcesses)
		if m == s.files {
			// A short lease frees the files of a host that lost its power.
			m.run(t, `echo '/home 10.0.0.0/24(rw,async,root_squash,no_subtree_check,fsid=0)' >/etc/exports
				printf '%s\n' '[nfsd]' vers3=n lease-time=30 grace-time=10 >/etc/nfs.conf
				for user in user1 user2; do install -d -m700 -o $user /home/$user{,/runs}; done
				systemctl start nfs-server`)
			m.put(t, "testdata/job", "/home/job")
			m.put(t, "testdata/abuse", "/home/abuse")
		}
	})
	together(t, s.hosts, func(t *testing.T, m *machine) {
		m.run(t, `printf '%s\n' '[Mount]' What=n3:/ Where=/home Type=nfs4 Options=lookupcache=positive TimeoutSec=300 \
				'[Install]' WantedBy=remote-fs.target >/etc/systemd/system/home.mount
			systemctl enable --now home.mount; sync`)
		m.expect(t, "squashed", "test -e /home/job; ls /home/user1 2>/dev/null || echo squashed")
	})
}

// configure adds a line to slurm.conf.
func (s *site) configure(t *testing.T, line string) {
	t.Helper()
	s.n1.run(t, "echo "+quote(line)+" >>/var/lib/sluice/slurm.conf; scontrol reconfigure")
}

// settled waits until both nodes are idle, and checks that they run a step, and that no daemon has crashed.
func (s *site) settled(t *testing.T) {
	t.Helper()
	s.n1.await(t, "n1 idle\nn2 idle", "sinfo -hN -n n1,n2 -o '%N %T'")
	s.n2.expect(t, "n1\nn2", as("user1", "srun -N2 hostname | sort"))
}

// finish is settled, and then checks that every job so far has completed, and that nothing of Sluice's has crashed.
func (s *site) finish(t *testing.T) {
	t.Helper()
	s.settled(t)
	s.n1.await(t, "", "squeue -h")
	s.n1.expect(t, "", `sacct -aXnP -S 2020-01-01 -o jobid,jobname,state | awk -F'|' '$2 != "abuse" && $3 != "COMPLETED"'`)
	s.n1.await(t, "", "sluice status 2>&1 | awk 'tolower($0) ~ /warning/'")
	for _, m := range s.hosts {
		m.expect(t, "", `journalctl -qo cat _COMM=sluice | awk '/^(panic|fatal error): /'`)
	}
}

func (s *site) showLogs(t *testing.T) {
	t.Helper()
	for _, m := range s.hosts {
		out, err := m.try(`journalctl -qn 50 _COMM=sluice + PRIORITY=3
			timeout 30 sinfo -R; timeout 30 sacct -aX -S 2020-01-01 | tail -n 20`)
		t.Logf("%s: %v\n%s", m, err, out)
	}
	out, _ := s.files.try(`cd /home; for f in $(ls -t user*/runs/*.out | head -n 6); do echo $f; uniq $f | tail -n 8; done`)
	t.Log(out)
}

// job is one submission of testdata/job.
type job struct {
	id, user string
}

// hold starts a job of user2 on each of some hosts. The jobs run until they are released.
func (s *site) hold(t *testing.T, hosts ...*machine) (jobs []job) {
	t.Helper()
	for _, m := range hosts {
		id := m.run(t, "rm -f /run/released\n"+as("user2", fmt.Sprintf("sbatch --parsable -w %s /home/job", m)))
		jobs = append(jobs, job{id, "user2"})
	}
	for _, j := range jobs {
		s.files.await(t, "", fmt.Sprintf("test -e /home/%s/runs/%s.0.waiting", j.user, j.id))
	}
	return jobs
}

// release lets jobs end, and checks that each completes, having left these notes.
func (s *site) release(t *testing.T, jobs []job, notes string) {
	t.Helper()
	for _, m := range s.hosts {
		m.run(t, "touch /run/released")
	}
	for _, j := range jobs {
		s.n1.await(t, "", "squeue -h | awk '$1 == "+j.id+"'")
		s.n1.expect(t, "COMPLETED", "sacct -XnP -o state -j "+j.id)
		got := s.files.run(t, fmt.Sprintf("cd /home/%s/runs; ls %s.[a-z]*.* | cut -d. -f2", j.user, j.id))
		if got := strings.Join(strings.Fields(got), " "); got != notes {
			t.Fatalf("job %s: got %q, want %q", j.id, got, notes)
		}
	}
}

// ranOnce is the notes of a job that nothing interrupted, in the order of the alphabet.
const ranOnce = "ended started"
