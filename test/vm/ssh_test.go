package vm

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

// login runs a command through a connection of a user's own. The error holds what sshd said in refusing it.
func (m *machine) login(user, command string) (string, error) {
	talkative := *m
	talkative.env = append(slices.Clip(m.env), "VM_SSH_LOG=info")
	return talkative.vm(nil, "ssh", fmt.Sprint(user, "@", m.number), command)
}

func (m *machine) refuses(t *testing.T, user, cause string) {
	t.Helper()
	if out, err := m.login(user, "echo in"); err == nil || out != "" || !strings.Contains(err.Error(), cause) {
		t.Errorf("%s: %s's login gave %q, %v; want a refusal with %q", m, user, out, err, cause)
	}
}

// adoptLogins sets sshd up as the manual says, and leaves it so for the later parts.
func (s *site) adoptLogins(t *testing.T) {
	s.configure(t, "UsePAM=1")
	together(t, s.hosts, func(t *testing.T, m *machine) {
		m.run(t, manual(t, "ssh.md", "Type this as root")+"echo 'user2 hard nofile 777' >/etc/security/limits.d/test.conf")
	})
	held := s.hold(t, s.hosts...)
	together(t, s.hosts, func(t *testing.T, m *machine) {
		id := held[m.number-1].id
		type outcome struct {
			out string
			err error
		}
		ended := make(chan outcome, 1)
		go func() {
			out, err := m.login("user2", `echo $SLURM_JOB_ID $(ulimit -Hn) $PWD; touch /tmp/logged-in; sleep 900; echo survived`)
			ended <- outcome{out, err}
		}()
		m.refuses(t, "user1", fmt.Sprint("user1 has no job on ", m))
		for _, err := m.try("test -e /tmp/logged-in"); err != nil; _, err = m.try("test -e /tmp/logged-in") {
			select {
			case got := <-ended:
				t.Fatalf("the login ended early with %q, %v", got.out, got.err)
			case <-time.After(time.Second):
			}
		}
		// The connection's two sshds, the job's script and the command are all in the job's cgroup, which is in the keeper's.
		m.expect(t, id, `ps -o cgroup:300= -p $(pgrep -d, -u user2),$(pgrep -f '^sshd.*: user2 .priv') |
			sed -E 's|.*/sluice-[^/]*/[0-9]+-[0-9]+/([0-9]+)-[0-9]+/.*|\1|' | sort -u`)
		m.run(t, "rm /tmp/logged-in; touch /run/released")
		if got := <-ended; got.err == nil || got.out != id+" 777 /home/user2" {
			t.Errorf("the login gave %q, %v", got.out, got.err)
		}
		m.await(t, "", "pgrep -a -u user2 || true")
	})
	s.release(t, held, ranOnce)
}

// loginWithoutSluice follows the package's removal.
func (s *site) loginWithoutSluice(t *testing.T) {
	together(t, s.hosts, func(t *testing.T, m *machine) {
		m.run(t, "test ! -e /usr/bin/sluice; gpasswd -a user1 sluice-admins")
		m.refuses(t, "user2", "while Sluice is down or missing")
		if out, err := m.login("user1", "echo in"); out != "in" || err != nil {
			t.Errorf("an administrator's login gave %q, %v", out, err)
		}
	})
}
