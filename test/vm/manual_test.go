package vm

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/sluice-hpc/sluice/test/harness"
)

// manual returns the commands of a page that follow a line which begins so: a comment among them, or any line before their block.
// They end at a blank line or with the block.
func manual(t *testing.T, page, line string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(harness.Root(), "docs", page))
	if err != nil {
		t.Fatal(err)
	}
	upToCommands := "(?s:.*?)```sh\n"
	if strings.HasPrefix(line, "# ") {
		upToCommands = ".*\n"
	}
	match := regexp.MustCompile("\n" + regexp.QuoteMeta(line) + upToCommands + "((?:[^`\n].*\n)+)").FindSubmatch(text)
	if match == nil {
		t.Fatalf("docs/%s has no commands after %q", page, line)
	}
	return string(match[1])
}

// deliver copies a package to root's home on each host, in place of any other.
func (s *site) deliver(t *testing.T, build func() (string, error)) {
	t.Helper()
	deb, err := build()
	if err != nil {
		t.Fatal(err)
	}
	for _, m := range s.hosts {
		m.run(t, "rm -f sluice_*.deb")
		m.put(t, deb, filepath.Base(deb))
	}
}

func (s *site) passToken(t *testing.T) {
	t.Helper()
	s.n2.run(t, "echo "+quote(s.n1.run(t, "cat token"))+" >token")
}

// setUp installs the package and makes a site as the manual says, with any of its words replaced.
func (s *site) setUp(t *testing.T, replacements ...string) {
	t.Helper()
	s.deliver(t, s.deb)
	together(t, s.hosts, func(t *testing.T, m *machine) { m.run(t, manual(t, "install.md", "On Debian")) })
	s.n1.run(t, strings.NewReplacer(replacements...).Replace(manual(t, "site.md", "# On the first controller")))
	s.passToken(t)
	s.n2.run(t, manual(t, "site.md", "# On each compute host"))
}

// followManual changes no word, so the controller runs no jobs and users type only there.
func (s *site) followManual(t *testing.T) {
	s.setUp(t)
	s.n1.await(t, "n2", "sinfo -h -t idle -o %N -r")
	s.n1.expect(t, "n2", as("user1", "sbatch -Q --wait -o first.out --wrap 'srun hostname' >/dev/null; cat first.out"))
	s.remove(t)
}

// install sets up the site of the later parts, with the manual's other roles: both hosts run jobs and take commands.
func (s *site) install(t *testing.T) {
	s.setUp(t, "'n[1-8]'", "'n[1-2]' --roles compute", "token --roles compute", "token --roles compute,login")
	s.settled(t)

	// Jobs outlive the login in which their host was set up, and that of their submitter.
	jobs := s.hold(t, s.hosts...)
	id, err := s.n2.vm(nil, "ssh", "user1@2", "sbatch --parsable -w n2 /home/job")
	if err != nil {
		t.Fatal(err)
	}
	jobs = append(jobs, job{id, "user1"})
	s.files.await(t, "", "test -e /home/user1/runs/"+id+".0.waiting")
	s.n2.await(t, "", "test ! -e /run/user/$(id -u user1)") // by when systemd has cleaned up after the user
	together(t, s.hosts, func(t *testing.T, m *machine) {
		session := m.run(t, "echo $XDG_SESSION_ID")
		_, _ = m.try("loginctl terminate-session " + session) // which ends this command too
		m.await(t, "", "test ! -e /sys/fs/cgroup/user.slice/user-0.slice/session-"+session+".scope")
	})
	s.release(t, jobs, ranOnce)
	s.finish(t)
}

// upgradeFirstRelease sets the site up with release 0.1.0, as its manual said to, and upgrades it under jobs.
func (s *site) upgradeFirstRelease(t *testing.T) {
	s.deliver(t, s.firstDeb)
	together(t, s.hosts, func(t *testing.T, m *machine) { m.run(t, "dpkg -i sluice_*.deb") })
	s.n1.run(t, `sluice init --name lab --nodes 'n[1-2]' --address 10.0.0.1 --roles compute
		systemctl enable --now sluice-controller`)
	s.n1.await(t, "", "sluice token --roles compute,login >token")
	s.passToken(t)
	s.n2.run(t, "sluice agent --join 10.0.0.1 --token-file token &>agent.log &")
	s.n1.await(t, "idle", "sinfo -hN -n n2 -o %T")
	s.n2.run(t, "sluice down; systemctl enable --now sluice-agent")
	s.n2.await(t, "", "sinfo >/dev/null")
	s.settled(t)

	jobs := s.hold(t, s.hosts...)
	s.deliver(t, s.deb)
	steps := manual(t, "upgrading.md", "For this one upgrade")
	s.n1.run(t, strings.Replace(steps, "# Install", "dpkg -i sluice_*.deb #", 1))
	s.n2.run(t, "dpkg -i sluice_*.deb; systemctl restart sluice-agent")
	for _, m := range s.hosts {
		m.await(t, "2", keeperPids+" -c")
		m.expect(t, m.String(), as("user1", "srun --mem=100M -w "+m.String()+" hostname"))
	}
	s.release(t, jobs, ranOnce)
	s.finish(t)
}
