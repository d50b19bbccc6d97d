package vm

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
)

const (
	mainPid    = "systemctl show -P MainPID "
	keeperPids = "pgrep -f '^[^ ]*sluice keeper'"
)

// disturbances are what may happen to a host's daemon, without harm to a job.
var disturbances = []struct {
	name string
	do   func(*testing.T, *machine)
}{
	{"restart", func(t *testing.T, m *machine) { m.run(t, "systemctl restart "+m.unit) }},
	{"kill", func(t *testing.T, m *machine) {
		pid := m.run(t, mainPid+m.unit)
		m.run(t, "kill -KILL "+pid)
		m.await(t, "active", fmt.Sprintf("test $(%s%s) != %s; systemctl is-active %[2]s", mainPid, m.unit, pid))
	}},
	// Over itself, the package runs the scripts of an upgrade and replaces the program, so a second keeper starts.
	{"upgrade", func(t *testing.T, m *machine) {
		m.run(t, "dpkg -i sluice_*.deb; systemctl restart "+m.unit)
		m.await(t, "", "for pid in $("+keeperPids+"); do [ /proc/$pid/exe -ef /usr/bin/sluice ] && exit; done; false")
	}},
}

func (s *site) disturbIdle(t *testing.T) {
	for _, d := range disturbances {
		t.Run(d.name, func(t *testing.T) {
			together(t, s.hosts, d.do)
			s.settled(t)
		})
	}
	t.Run("kill-keeper", func(t *testing.T) {
		together(t, s.hosts, func(t *testing.T, m *machine) {
			m.await(t, "1", keeperPids+" -c")
			pid := m.run(t, keeperPids)
			m.run(t, "kill -KILL "+pid)
			m.await(t, "", "test $("+keeperPids+") != "+pid)
		})
	})
	s.finish(t)
}

func (s *site) disturbBusy(t *testing.T) {
	jobs := s.hold(t, s.hosts...)
	for _, d := range disturbances {
		t.Run(d.name, func(t *testing.T) {
			for _, m := range s.hosts {
				d.do(t, m)
				m.expect(t, m.String(), as("user1", fmt.Sprintf("srun --mem=100M -w %s hostname", m)))
			}
		})
	}
	s.release(t, jobs, ranOnce)
	for _, m := range s.hosts {
		m.await(t, "1", keeperPids+" -c") // the old one has left
	}
	s.finish(t)
}

func (s *site) reboot(t *testing.T, m *machine) {
	t.Helper()
	_, _ = m.try("systemctl reboot") // the connection may go before the answer
	s.comeBack(t, m)
}

// comeBack checks that a host shuts down cleanly, and starts it again. Debian 12 comes back with cgroup v1.
func (s *site) comeBack(t *testing.T, m *machine) {
	t.Helper()
	m.do(t, "off")
	s.powerOn(t, m)
	log := m.run(t, "journalctl -qb -1 -o cat _PID=1")
	for line := range strings.Lines(log) {
		if strings.Contains(line, "Failed unmounting") || strings.Contains(line, "timed out") {
			t.Errorf("%s did not shut down cleanly: %s", m, line)
		}
	}
	if !strings.Contains(log, "Unmounted home.mount") {
		t.Errorf("%s did not unmount /home:\n%s", m, log)
	}
}

func (s *site) powerOn(t *testing.T, m *machine) {
	t.Helper()
	if m == s.n1 {
		m.do(t, "up", fewProcesses, "systemd.unified_cgroup_hierarchy=0")
	} else {
		m.do(t, "up", fewProcesses)
	}
	m.await(t, "active", "systemctl is-active "+m.unit)
}

// rebootRolling has Sluice reboot each host once its job has ended. A job that is submitted meanwhile runs after that.
func (s *site) rebootRolling(t *testing.T) {
	const bootID = "cat /proc/sys/kernel/random/boot_id"
	s.configure(t, "RebootProgram=/sbin/reboot ResumeTimeout=600")
	jobs := s.hold(t, s.hosts...)
	s.n1.run(t, "scontrol reboot ASAP 'n[1-2]'\n"+as("user1", "sbatch -w n2 --mem=100M -o boot.out --wrap "+quote(bootID)))
	// The controller goes second, or n2 would wait for it to return, and the test for two boots in a row.
	s.n2.run(t, "touch /run/released")
	s.n1.await(t, "", "scontrol show node n2 | grep 'reboot issued' >/dev/null")
	s.n1.run(t, "touch /run/released")
	together(t, s.hosts, s.comeBack)
	s.release(t, jobs, ranOnce)
	s.finish(t)
	s.files.expect(t, s.n2.run(t, bootID), "cat /home/user1/boot.out")
}

// rebootBusy reboots each host in turn under a job, which is warned and runs again. The other host's job notices nothing.
func (s *site) rebootBusy(t *testing.T) {
	for i, m := range s.hosts {
		jobs := s.hold(t, m, s.hosts[1-i])
		s.reboot(t, m)
		s.release(t, jobs[:1], "ended started started warned")
		s.release(t, jobs[1:], ranOnce)
	}
	s.finish(t)
}

// loseDisk cuts the power of a host whose state is on no disk, under a job. It comes back with only what its image has.
func (s *site) loseDisk(t *testing.T) {
	s.n1.run(t, manual(t, "site.md", "# On an admin host"))
	s.passToken(t)
	s.n2.run(t, manual(t, "site.md", "# In the image"))
	// The machines run no generators, so they do not read fstab.
	s.n2.run(t, `printf '%s\n' '[Mount]' What=tmpfs Where=/var/lib/sluice Type=tmpfs Options=mode=755 \
			'[Install]' WantedBy=local-fs.target >/etc/systemd/system/var-lib-sluice.mount
		systemctl enable var-lib-sluice.mount; sync`)
	jobs := s.hold(t, s.n2)
	s.n2.do(t, "cut")
	s.powerOn(t, s.n2)
	s.release(t, jobs, "ended started started")
	s.finish(t)
	s.n1.expect(t, "2", "sacctmgr -nP show transactions Action='Add Hosts' | grep -c n2")
	s.n2.run(t, "systemctl disable var-lib-sluice.mount; rm /etc/sluice/token")
}

// cutPower cuts the controller's power while the other host submits one job after another.
func (s *site) cutPower(t *testing.T) {
	const before, after = 8, 4
	jobs := s.hold(t, s.n1)
	s.n2.run(t, as("user1", `rm -rf loop; mkdir loop; cd loop; touch answers
		for ((i = 0; ; i++)); do
			[ ! -e stop ] || { mv stop stopped; break; }
			id=$(sbatch --parsable -J loop-$i -w n2 --mem=100M -o /dev/null --wrap "mktemp ran.$i.XXXXXX" 2>>errors) || id=unknown
			echo $i $id
		done >>answers 2>&1 </dev/null &`))
	const acknowledged = "awk '$2 != \"unknown\"' /home/user1/loop/answers | wc -l"
	s.files.await(t, "", fmt.Sprintf("(($(%s) >= %d))", acknowledged, before))
	s.n1.do(t, "cut")
	s.powerOn(t, s.n1)
	count, _ := strconv.Atoi(s.files.run(t, acknowledged))
	s.files.await(t, "", fmt.Sprintf("(($(%s) >= %d))", acknowledged, count+after))
	s.files.run(t, "touch /home/user1/loop/stop")
	s.files.await(t, "", "test -e /home/user1/loop/stopped")
	s.release(t, jobs, "ended started started")
	s.finish(t)

	history := s.n1.run(t, "sacct -aXnP -S 2020-01-01 -o jobname,jobid") + "\n"
	files := s.files.run(t, "ls /home/user1/loop")
	for line := range strings.Lines(s.files.run(t, "cat /home/user1/loop/answers")) {
		i, id, _ := strings.Cut(strings.TrimSpace(line), " ")
		recorded, ran := strings.Count(history, "loop-"+i+"|"), strings.Count(files, "ran."+i+".")
		// A command gives up after two minutes, which a slow boot can pass. Its job may then exist or not.
		if ran != recorded || ran > 1 || id != "unknown" && !strings.Contains(history, "loop-"+i+"|"+id+"\n") {
			t.Errorf("submission %s was answered %s, is %d times in the history, and ran %d times", i, id, recorded, ran)
		}
	}
	t.Log(s.files.run(t, acknowledged), "jobs were acknowledged", s.files.run(t, "cat /home/user1/loop/errors"))
}

// remove leaves nothing of Sluice but its state, which it then deletes.
func (s *site) remove(t *testing.T) {
	together(t, s.hosts, func(t *testing.T, m *machine) {
		m.run(t, manual(t, "install.md", "## Removing"))
		m.await(t, "0", "pgrep -c '^sluice' || true")
		m.expect(t, "", `find /usr/bin /usr/share/bash-completion -lname '*sluice'; find /etc/systemd -name 'sluice*'
			systemctl list-units --no-legend --state=running 'sluice*'`)
		m.run(t, `test -e /var/lib/sluice/cluster.json; ! mountpoint -q /var/lib/sluice || umount /var/lib/sluice
			rm -r /var/lib/sluice sluice_*.deb`)
	})
	s.files.run(t, "rm -f /home/*/runs/*") // job ids begin again
}
