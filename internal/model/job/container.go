package job

import (
	"cmp"

	"github.com/sluice-hpc/sluice/api"
)

// ContainerName is what listings call a program's container, or "" if it has none.
func ContainerName(p *api.Program) string {
	c := p.GetContainer()
	return cmp.Or(c.GetImage(), c.GetName(), c.GetBundle())
}
