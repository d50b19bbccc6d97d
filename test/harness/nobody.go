package harness

import (
	"os"
	"path/filepath"
	"syscall"
)

// AsNobody has every later script run by an ordinary user, who has no access to cgroups. It needs root.
func (c *Cluster) AsNobody() {
	c.t.Helper()
	const nobody = 65534
	if err := os.Chown(filepath.Dir(c.Home), nobody, nobody); err != nil {
		c.t.Fatal(err)
	}
	c.user = &syscall.Credential{Uid: nobody, Gid: nobody}
	c.Env = append(c.Env, "HOME="+c.Dir)
}
