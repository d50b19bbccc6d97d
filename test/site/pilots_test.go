package site

import "testing"

// The other tests of pilots, in test/pilots, have one host.
func TestQueueMovesUnderPilots(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	first, second, nodes := l.boot("login1"), l.boot("login2"), []*host{l.boot("n1"), l.boot("n2")}
	const own = "export SLUICE_HOME=$PWD/queue; "
	await := func(h *host, want, script string) { l.Await(want, enter, h.holder, h.home, alice, own+script) }

	first.runAs(alice, own+"sluice up --pilots")
	t.Cleanup(func() {
		for _, h := range []*host{first, second} {
			_, _ = h.tryAs(alice, own+"sluice down --cancel")
		}
	})
	for _, n := range nodes {
		n.runAs(alice, own+"(sluice pilot --idle 20s; touch left."+n.name+") >"+n.name+".log 2>&1 </dev/null &")
	}
	await(first, "n1 n2", "srun -Q -N2 hostname | sort | xargs")
	id := first.runAs(alice, own+"sbatch --parsable -N2 -o out --wrap 'touch began; "+until("go")+"srun hostname'")
	l.awaitFile("began")

	first.cut()
	first.runAs(alice, own+`kill -KILL $(sluice status | grep -o 'controller [0-9]*' | cut -d' ' -f2)`)
	await(second, "", "! sluice status >/dev/null 2>&1")
	second.refuses(alice, own+"squeue", "your queue is on login1")
	second.refuses(alice, own+"sluice up --pilots", "may still run on login1")
	second.runAs(alice, own+"sluice up --pilots --force; touch go")
	await(second, "COMPLETED", "sacct -nXP -o state -j "+id)
	await(second, "n1 n2", "sort out | xargs")
	await(second, "n1 n2", "srun -Q -N2 hostname | sort | xargs")

	second.runAs(alice, own+"sluice down --cancel")
	l.awaitFile("left.n1")
	l.awaitFile("left.n2")
}
