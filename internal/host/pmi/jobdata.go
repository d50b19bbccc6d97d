package pmi

import (
	"slices"
	"strconv"
	"strings"
)

// maxRanksDescribed is the size of step up to which each rank is told of all the others at its start. The library looks for a
// rank's host only in what it was told, but holds about 1 KiB for each rank, in every rank. In a larger step it is told of those
// on its node, and asks for the rest.
const maxRanksDescribed = 4096

// ranksByNode lists each node's ranks in order.
func (st *Step) ranksByNode() [][]int {
	ranks := make([][]int, len(st.Nodes))
	for number, node := range st.NodeOfRank {
		ranks[node] = append(ranks[node], number)
	}
	return ranks
}

// describe makes what a PMIx client is told at its start: about the step, its nodes and its ranks.
func (st *Step) describe() packer {
	size, ranks := len(st.NodeOfRank), st.ranksOn()
	p := packer{}.one().text(string(st.name)).keyValues(
		numberDatum("pmix.job.size", size),
		numberDatum("pmix.max.size", size),
		numberDatum("pmix.univ.size", size),
		numberDatum("pmix.app.size", size),
		numberDatum("pmix.num.nodes", len(st.Nodes)),
		numberDatum("pmix.job.napps", 1),
		rankDatum("pmix.aldr", 0),
		rankDatum("pmix.offset", 0),
		textDatum("pmix.jobid", string(st.name)),
		textDatum("pmix.nlist", strings.Join(st.Nodes, ",")),
		textDatum("pmix.tmpdir", st.scratch),
		textDatum("pmix.nsdir", st.scratch),
		datum{"pmix.tdir.rmclean", append(packer{}.u16(typeBool), 1)},
	)
	if mapping, ok := st.mapping(); ok {
		p = p.keyValues(textDatum("pmix.anlmap", mapping))
	}
	p = p.keyValues(neighbours(st.local)...) // PMIx 3.1 finds them only here
	for node := range st.Nodes {
		if len(ranks[node]) > 0 {
			p = p.keyValues(arrayDatum("pmix.node.arr", slices.Concat(st.location(node), neighbours(ranks[node]))...))
		}
	}
	known := places{}
	for number, node := range st.NodeOfRank {
		if node != st.Node && size > maxRanksDescribed {
			continue
		}
		blob := packer{}.one().u32(number).keyValues(st.rankData(number)...)
		if node == st.Node {
			blob = blob.keyValues(known.locality(st.CPUsOfRank[number])...)
		}
		p = p.keyValues(datum{"pmix.pblob", packer{}.u16(typeByteObject).object(blob)})
	}
	return p
}

func (st *Step) location(node int) []datum {
	return []datum{textDatum("pmix.hname", st.Nodes[node]), numberDatum("pmix.nodeid", node)}
}

// neighbours describes the ranks of one node.
func neighbours(ranks []int) []datum {
	peers := make([]string, len(ranks))
	for i, number := range ranks {
		peers[i] = strconv.Itoa(number)
	}
	return []datum{
		textDatum("pmix.lpeers", strings.Join(peers, ",")),
		numberDatum("pmix.local.size", len(ranks)),
		numberDatum("pmix.node.size", len(ranks)),
		rankDatum("pmix.lldr", ranks[0]),
	}
}

// rankData is what any node knows of a rank.
func (st *Step) rankData(number int) []datum {
	node := st.NodeOfRank[number]
	local, _ := slices.BinarySearch(st.ranksOn()[node], number)
	return append(st.location(node),
		shortDatum("pmix.lrank", local), shortDatum("pmix.nrank", local), numberDatum("pmix.appnum", 0),
		rankDatum("pmix.grank", number), rankDatum("pmix.apprank", number))
}
