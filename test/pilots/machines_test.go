package pilots

import "testing"

// localSSH stands in for ssh, and runs its command here. test/vm has a real one.
const localSSH = `mkdir bin; printf '%s\n' '#!/bin/sh' 'for last; do :; done; exec sh -c "$last"' >bin/ssh; chmod +x bin/ssh
	PATH=$PWD/bin:$PATH
`

func newQueue(t *testing.T) login {
	l := newLogin(t)
	l.run(`sluice up --pilots --address 127.0.0.1`)
	return l
}

func TestMachinesOverSSH(t *testing.T) {
	l := newQueue(t)
	pilot := l.run(localSSH + `sluice pilot --ssh 'm[1-2]' --features big >pilot.log 2>&1 & echo $!`)
	l.expect("m1\nm2", `srun -Q -N2 -C big printenv SLURMD_NODENAME | sort`)

	id := l.run(`sbatch --parsable -w m2 --wrap ` + held)
	l.await("m2", "cat runs/"+id)
	l.run("kill " + pilot)
	l.awaitNodes("")
	l.await("1 PENDING", outcomes(id))
}

func TestNodeFileOfPBS(t *testing.T) {
	l := newQueue(t)
	l.run(localSSH + `printf '%s\n' p1 p2 p2 p2 >nodes
		PBS_JOBID=7.server PBS_NODEFILE=$PWD/nodes sluice pilot >pilot.log 2>&1 &`)
	l.await("p1 1\np2 3", `sinfo -hN -o '%N %c'`)
	l.expect("p1 p2 p2 p2", `srun -Q -n4 printenv SLURMD_NODENAME | sort | xargs`)
}

// A job that ends while its queue is down is not run again, even though its pilot has left by the time the queue is back.
func TestQueueOutlivesPilot(t *testing.T) {
	l := newQueue(t)
	id := l.run(`sbatch --parsable --wrap ` + held)
	l.run(`(sluice pilot --idle 2s; touch left) >pilot.log 2>&1 &`)
	l.await("1", "wc -l <runs/"+id)
	l.run(`sluice down; touch released`)
	l.await("", "test -e left")
	l.run(`sluice up --pilots`)
	l.await("1 COMPLETED", outcomes(id))
	l.awaitNodes("")
	l.expect("1", "wc -l <runs/"+id)
}

func TestBadPilots(t *testing.T) {
	l := newQueue(t)
	id := l.run(`sbatch --parsable --wrap true`)
	l.refuses(`sluice pilot --queue unshared`, "does not share that folder")
	l.refuses(`sluice pilot --ssh=-oProxyCommand=true`, "is not a machine's name")
	l.refuses(`sluice up --pilots --pilot-options -N2`, "needs --max-pilots")
	l.refuses(`SLUICE_HOME=$PWD/other sluice up --max-pilots 2`, "go with --pilots")

	l.run(`sed -i -E 's/("[Vv]ersion": ?")[^"]*/\19.9.9/' "$SLUICE_HOME"/*/contact.json`)
	l.refuses(`sluice pilot`, "the queue is 9.9.9")
	l.awaitSaying("the queue is 9.9.9", "sluice status")
	l.awaitSaying("the queue is 9.9.9", "sluice why "+id)
}
