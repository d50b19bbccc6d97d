package vm

import (
	"fmt"
	"testing"
)

// abuse has user1 do each harm of testdata/abuse, beside a job of user2. That job and the daemons must go on.
// Since its reboot, n1 has cgroup v1.
func (s *site) abuse(t *testing.T) {
	hosts, cgroups := s.hosts, map[*machine]string{s.n1: "tmpfs", s.n2: "cgroup2fs"}
	jobs := map[*machine]job{}
	held := s.hold(t, hosts...)
	for i, m := range hosts {
		jobs[m] = held[i]
	}
	together(t, hosts, func(t *testing.T, m *machine) {
		m.expect(t, cgroups[m], "stat -fc %T /sys/fs/cgroup")
		daemons := mainPid + m.unit + "; " + keeperPids
		pids := m.run(t, daemons)
		for _, harm := range []struct{ name, arguments, end string }{
			{"fork-bomb", "--mem=800M /home/abuse forks", "CANCELLED"},
			{"memory-hog", "--mem=200M /home/abuse memory", "OUT_OF_MEMORY"},
			{"memory-hog-unasked", "/home/abuse memory", "OUT_OF_MEMORY"},
			{"output", "--mem=300M /home/abuse output", "CANCELLED"},
			{"steps", "--mem=800M /home/abuse steps", "CANCELLED"},
			{"pmi", "--mem=500M /home/abuse pmi", "CANCELLED"},
			{"full-tmp", "--mem=900M /home/abuse tmp", "CANCELLED"},
		} {
			t.Run(harm.name, func(t *testing.T) {
				id := m.run(t, as("user1", fmt.Sprintf("sbatch --parsable -w %s %s", m, harm.arguments)))
				defer func() { _, _ = m.try(as("user1", "scancel "+id)) }()
				if harm.end == "CANCELLED" {
					s.files.await(t, "", fmt.Sprintf("grep -qx harming /home/user1/runs/%s.out", id))
					m.expect(t, m.String(), as("user2", fmt.Sprintf("srun --overlap --jobid %s hostname", jobs[m].id)))
					m.run(t, as("user1", "scancel "+id))
				}
				s.n1.await(t, "", "squeue -h | awk '$1 == "+id+"'")
				s.n1.expect(t, harm.end, "sacct -XnP -o state -j "+id+" | cut -d' ' -f1")
				m.await(t, "", "ps -o pid=,comm= -u user1 || true; find /tmp /dev/shm -user user1 -size +1024k")
				m.expect(t, pids, daemons)
			})
		}
		// Floods are held in the job, or held back.
		m.expect(t, "", "for pid in $("+daemons+`); do awk '/^VmHWM/ && $2 > 150000' /proc/$pid/status; done`)
	})
	s.release(t, held, ranOnce)
	s.finish(t)
}
