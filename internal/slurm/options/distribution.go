package options

import (
	"errors"
	"strings"

	"github.com/sluice-hpc/sluice/api"
)

func setDistribution(p *Part, value string) (err error) {
	p.Spec.Resources.Distribution, err = distribution(value, p.request.variables["SLURM_DIST_PLANESIZE"])
	return err
}

// distribution reads -m nodes[:sockets[:cores]][,Pack|NoPack]. A plane with no size has the inherited one.
func distribution(value, inheritedSize string) (*api.Distribution, error) {
	type w = word[api.DistributionMethod]
	standard := []w{{"", api.DistributionMethod_DISTRIBUTE_DEFAULT}, {"*", api.DistributionMethod_DISTRIBUTE_DEFAULT},
		{"block", api.DistributionMethod_DISTRIBUTE_BLOCK}, {"cyclic", api.DistributionMethod_DISTRIBUTE_CYCLIC}}
	overNodes := oneOf(append(standard[:4:4], w{"arbitrary", api.DistributionMethod_DISTRIBUTE_ARBITRARY},
		w{"hostfile", api.DistributionMethod_DISTRIBUTE_ARBITRARY}, w{"plane", api.DistributionMethod_DISTRIBUTE_PLANE})...)
	withinNode := oneOf(append(standard[:4:4], w{"fcyclic", api.DistributionMethod_DISTRIBUTE_FULL_CYCLIC})...)

	d := &api.Distribution{}
	var err error
	if strings.HasPrefix(value, ",") || value == ":" {
		return nil, errors.New("no method is named")
	}
	for item := range strings.SplitSeq(strings.ToLower(value), ",") {
		switch item {
		case "":
			continue
		case "pack":
			d.Pack = api.Choice_YES
			continue
		case "nopack":
			d.Pack = api.Choice_NO
			continue
		}
		levels := append(strings.SplitN(item, ":", 3), "", "")
		first, size, sized := strings.Cut(levels[0], "=")
		var errs [3]error
		d.Nodes, errs[0] = overNodes(first)
		d.Sockets, errs[1] = withinNode(levels[1])
		d.Cores, errs[2] = withinNode(levels[2])
		if err = errors.Join(errs[:]...); err != nil {
			return nil, err
		}
		// A star stands for the usual method, which for cores is that of sockets.
		if levels[1] == "*" {
			d.Sockets = api.DistributionMethod_DISTRIBUTE_CYCLIC
		}
		if levels[2] == "*" {
			d.Cores = d.Sockets
		}
		if d.Nodes != api.DistributionMethod_DISTRIBUTE_PLANE {
			if sized {
				return nil, errors.New("only plane takes a size")
			}
			d.PlaneSize = 0
			continue
		}
		if !sized {
			size = inheritedSize
		}
		if d.PlaneSize, err = positive(size); err != nil {
			m := misusef("Invalid --distribution specification").hintf("write the size too, as in plane=4")
			m.Refusal = m.Refusal.After("Invalid plane size or size not specified")
			return nil, m
		}
	}
	return d, nil
}
