package smap

import "github.com/sluice-hpc/sluice/internal/cli/listing"

// Section is nodes that are drawn together, under a title. A nil node is an empty place in a torus.
type Section struct {
	Title string
	Nodes []*listing.Node
	// Columns is the length of a row, if that has a meaning.
	Columns int
}

// Sections divides the nodes by the wanted layout, or else by the most telling. It also names that layout, and all that the cluster has.
func Sections(cluster *listing.Cluster, wanted string) (sections []Section, chosen string, offered []string) {
	var parts []section
	for _, l := range layouts {
		if found := (&snapshot{Cluster: cluster}).sections(l); len(found) > 0 {
			if offered = append(offered, string(l)); chosen == "" || string(l) == wanted {
				parts, chosen = found, string(l)
			}
		}
	}
	for _, part := range parts {
		sections = append(sections, Section{part.title, part.nodes, part.columns})
	}
	return sections, chosen, offered
}
