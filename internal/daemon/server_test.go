package daemon_test

import (
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/sluice-hpc/sluice/test/harness"
)

// machine is a mount namespace with its own /tmp, /run, /var/lib and units, and the users ann and ben.
type machine struct {
	*harness.Cluster
	t      *testing.T
	holder string
}

const furnish = `mount -t tmpfs -m tmp /run/new; for dir in "$1" "$2"; do mount --bind -m $dir /run/new/${dir#/tmp/}; done
	mount --move /run/new /tmp; cd /
	for dir in /var/lib /home /etc/systemd /usr/lib/systemd; do mount -t tmpfs -m -o mode=755 empty $dir; done
	cp /etc/passwd /run/passwd; mount --bind /run/passwd /etc/passwd
	for user in ann:61001 ben:61002; do
		echo "${user%:*}:x:${user#*:}:${user#*:}::/home/${user%:*}:/bin/sh" >>/etc/passwd
		install -d -o ${user#*:} /home/${user%:*}
	done; mkdir /home/root`

func newMachine(t *testing.T) *machine {
	harness.NeedRoot(t)
	harness.NeedPrograms(t, "nsenter", "setpriv")
	t.Parallel()
	holder := exec.Command("cat")
	holder.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	input, err := holder.StdinPipe()
	if err == nil {
		err = holder.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	m := &machine{Cluster: harness.New(t), t: t, holder: strconv.Itoa(holder.Process.Pid)}
	t.Cleanup(func() {
		input.Close()
		_ = holder.Wait()
	})
	m.Run(`nsenter -t "$1" -m bash -ec "mount -t tmpfs -o mode=755 run /run; $2" bash "$3" "$PWD"`,
		m.holder, furnish, harness.Bin(t))
	t.Cleanup(func() {
		for _, user := range []string{"root", "ann", "ben"} {
			m.run(user, `for dir in ~/.local/state/sluice/* ~/own /var/lib/sluice; do
				[ ! -O $dir ] || SLUICE_HOME=$dir sluice down --cancel; done`)
		}
	})
	return m
}

// onMachine runs a script as a user who has no variable set, and prints its standard error too.
const onMachine = `nsenter -t "$1" -m env -C "$PWD" -u SLUICE_HOME -u XDG_STATE_HOME HOME="/home/$2" \
	setpriv --reuid="$2" --regid=1 --clear-groups bash -eo pipefail -c "$3" 2>&1`

func (m *machine) run(user, script string) string {
	m.t.Helper()
	return m.Run(onMachine, m.holder, user, script)
}

func (m *machine) expect(user, want, script string) {
	m.t.Helper()
	expect(m.t, m.Cluster, want, onMachine, m.holder, user, script)
}

func (m *machine) says(user, want, script string) {
	m.t.Helper()
	if got := m.run(user, script); !strings.Contains(got, want) {
		m.t.Fatalf("%s: %s: got %q, want %q in it", user, script, got, want)
	}
}

func TestALabServerIsFoundByEveryUserAndSharedFairly(t *testing.T) {
	m := newMachine(t)
	m.expect("root", "", "umask 077; sluice up --multi-user")
	m.expect("ann", "1", "sbatch --parsable --exclusive --wrap 'until [ -e go ]; do sleep 0.05; done'")
	m.expect("ann", "2", "sbatch --parsable --exclusive --wrap 'id -un >>order'")
	m.expect("ben", "3", "umask 0; touch order; sbatch --parsable --exclusive --wrap 'id -un >>order'")
	m.Await("ben\nann", onMachine, m.holder, "ben", "squeue -h -t pending -S -p -o %u")
	m.run("ben", "touch go")
	m.Await("ben\nann", "cat order")
	m.says("ben", "submit to it", "! sluice up")
	m.says("ben", "also runs a cluster of root", "SLUICE_HOME=~/own sinfo")

	m.run("root", "sluice down --cancel")
	m.says("ann", "stopped", "! sluice status | sed s/down/stopped/")
	m.expect("ann", "", "ls -A ~")
}

func TestALabServerInAnotherFolderIsFoundWhileItIsUp(t *testing.T) {
	m := newMachine(t)
	m.run("root", "SLUICE_HOME=~/own sluice up --multi-user")
	m.expect("ann", "/home/root/own", `srun printenv SLUICE_HOME`)
	m.run("root", "sluice down")
	m.says("ann", "/home/ann/.local", `srun printenv SLUICE_HOME`)
}

func TestASecondClusterOnTheSameCPUsIsToldOfTheFirst(t *testing.T) {
	m := newMachine(t)
	m.expect("ann", "1", "sbatch --parsable -H --wrap true")
	m.says("ben", "sbatch: note: this machine also runs a cluster of ann;", "sbatch -H --wrap true")
	m.says("root", "a cluster of ann, and one of ben;", "sluice up --multi-user")
}

func TestAHostThatMayBeMeantForASiteSaysWhereJobsRun(t *testing.T) {
	m := newMachine(t)
	m.run("root", "install -D /dev/null /usr/lib/systemd/system/sluice-agent.service")
	m.expect("ann", "", "squeue -h")
	for range 2 {
		m.says("ann", "belongs to no site", "sbatch -H --wrap true")
	}
	m.expect("ann", "3", "sluice up; sbatch --parsable -H --wrap true")

	m.run("root", "install -D /dev/null /etc/systemd/system/multi-user.target.wants/sluice-agent.service")
	m.says("ben", "has not joined", "! sbatch --wrap true")
	m.says("ben", "sluice init needs root", "! SLUICE_HOME=~/own sluice init")
	m.expect("ben", "", "ls -A ~")
}

func TestOverridesChangeOnlyWhatTheyName(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	const shown = `; sinfo -h -o '%P %l %c %m' | xargs`
	cpus, memory, _ := strings.Cut(c.Run("sinfo -h -o '%c %m'"), " ")
	detected := "main* infinite " + cpus + " " + memory
	override := func(lines string) string {
		return "printf '" + lines + "' >$SLUICE_HOME/overrides.conf; scontrol reconfigure"
	}

	expect(t, c, "main* 5:00 "+cpus+" "+memory, override(`PartitionName=DEFAULT MaxTime=5\n`)+shown)
	expect(t, c, "a* 1:00 "+cpus+" 300 b infinite "+cpus+" 300",
		override(`NodeName=DEFAULT RealMemory=300\nPartitionName=a MaxTime=1\nPartitionName=b\n`)+shown)
	expect(t, c, "ran", "srun echo ran")
	refused(t, c, "overrides.conf:2", override(`KillWait=5\nKillWait=soon\n`))
	refused(t, c, "other than this host", override(`NodeName=elsewhere\n`))
	refused(t, c, "more than the machine has", override(`NodeName=DEFAULT CPUs=9000\n`))
	expect(t, c, detected, "rm $SLUICE_HOME/overrides.conf; scontrol reconfigure"+shown)

	expect(t, c, "7 sec "+detected, `echo KillWait=7 >short.conf; sluice down; sluice up --config short.conf
		scontrol show config | sed -n 's/^KillWait *= //p' | tr '\n' ' '`+shown)
	expect(t, c, "30 sec", "sluice down; sluice up --detect; scontrol show config | sed -n 's/^KillWait *= //p'")
}

func TestAPartitionThatAnOperatorClosedOutlastsAReconfiguration(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	const states = "; scontrol reconfigure; sinfo -h -o %R:%a | xargs"
	c.Run(`printf 'NodeName=n1\nPartitionName=a Nodes=ALL Default=YES\nPartitionName=b Nodes=ALL State=DOWN\n' >slurm.conf
		sluice up --emulate --config slurm.conf`)
	expect(t, c, "a:down b:down", "scontrol update PartitionName=a State=DOWN; scontrol update PartitionName=b MaxTime=5"+states)
	expect(t, c, "a:down b:up", "scontrol update PartitionName=a MaxTime=5; sed -i s/State=DOWN// slurm.conf"+states)
	expect(t, c, "a:up b:up", "scontrol update PartitionName=a State=UP"+states)
}
