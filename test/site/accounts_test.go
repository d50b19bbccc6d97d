package site

import "testing"

// ledger prints all that accounting knows.
const ledger = `sacctmgr dump lab file=/dev/stdout; sshare -anP -o account,user,rawshares,rawusage
	sacctmgr -nP show event all_time reason=fan
	sreport -nP -t seconds cluster AccountUtilizationByUser end=now; sacct -anXP -j 1 -o account,qos,state,cputimeraw`

func TestAccountsSurviveFailoverAndRestore(t *testing.T) {
	c := newCluster(t, 3, 1)
	c.c[0].configure("AccountingStorageEnforce=associations,limits,qos")
	c.c[0].configure("PriorityDecayHalfLife=0")
	c.c[0].run(`sacctmgr -i add qos short MaxWall=5; sacctmgr -i add account course Fairshare=3 MaxSubmitJobs=1 QOS=short
		sacctmgr -i add user ` + alice + ` account=course; sacctmgr -i add coordinator account=course names=` + alice + `
		scontrol update nodename=n1 state=drain reason=fan; scontrol update nodename=n1 state=resume`)
	c.awaitEnd(c.submit("-n2", "sleep 2"), "COMPLETED|0:0")
	c.submit("-H", "true")
	c.login.expect("1", "sshare -nP -U -u "+alice+" -o rawusage | grep -c '^[1-9]'")
	before := c.login.run(ledger)
	unchanged := func() {
		t.Helper()
		c.login.await(before, ledger)
		c.login.refuses(alice, "sbatch --wrap true", "account course has MaxSubmitJobs=1; 1 already")
		c.login.refuses(bob, "sbatch --wrap true", "has no account")
	}

	first := c.leader()
	first.kill()
	unchanged()

	heir := c.leader()
	heir.run("sluice backup backup.tar")
	for _, controller := range c.c {
		controller.kill()
		controller.run(`rm -r "$SLUICE_HOME"`)
	}
	heir.run("sluice restore --address " + heir.address + " backup.tar")
	heir.command = "sluice controller"
	heir.start()
	heir.awaitMember("n1", "up")
	unchanged()
}
