package main

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
)

// A scheduler is free to choose among nodes that the request cannot tell apart, and among a node's sockets and the cores of
// each. This file rewrites both outputs so that such a choice is no difference.

var (
	nodeList = regexp.MustCompile(`\b[ng](\[[0-9,-]+\]|\d)`)
	jobNodes = regexp.MustCompile(`(?m)^\w+ (NodeList|SLURM_JOB_NODELIST|SLURM_STEP_NODELIST)=.*`)
	// chosenNodes matches the facts that name nodes which the scheduler chose.
	chosenNodes = regexp.MustCompile(`(?m)^(job|shell|step\d?) ` +
		`(NodeList|BatchHost|Shares|\w*NODELIST\w*|SLURMD_NODENAME|SLURM_TOPOLOGY_ADDR)=.*`)
	sharesLine = regexp.MustCompile(`(?m)^job Shares=.*`)
	oneShare   = regexp.MustCompile(`Nodes=([^=]+),CPU_IDs=([^=]+),(Mem=[^;]*);`)
	byFeature  = regexp.MustCompile(` -C|--prefer|Features=`)
)

// withoutChoices returns both outputs, with Sluice's nodes renamed to Slurm's if they are as good.
func (t trial) withoutChoices() (theirs, ours string) {
	wanted, got := nodesIn(jobNodes.FindString(t.slurm)), nodesIn(jobNodes.FindString(t.sluice))
	renamed := map[string]string{}
	if slices.Equal(slices.Sorted(slices.Values(t.traits(wanted))), slices.Sorted(slices.Values(t.traits(got)))) {
		for i, name := range got {
			renamed[name] = wanted[i]
		}
	}
	return t.bySocket(spellNodes(t.slurm, nil)), t.bySocket(spellNodes(t.sluice, renamed))
}

func nodesIn(line string) (names []string) {
	for _, list := range nodeList.FindAllString(line, -1) {
		some, _ := hostlist.Expand(list) // the pattern admits only lists
		names = append(names, some...)
	}
	return names
}

// traits lists what the script can tell of some nodes: their hardware, and their features or names if it uses those.
func (t trial) traits(names []string) (all []string) {
	for _, name := range names {
		switch {
		case regexp.MustCompile(`(-[wx]|[,=])` + name).MatchString(t.script):
			all = append(all, name)
		case byFeature.MatchString(t.script) && (name == "n1" || name == "n2"):
			all = append(all, "old")
		default:
			all = append(all, name[:1])
		}
	}
	return all
}

// reordered reports whether both systems chose nodes that are as good, with those that the script names at other places.
func (t trial) reordered() bool {
	wanted, got := t.traits(nodesIn(jobNodes.FindString(t.slurm))), t.traits(nodesIn(jobNodes.FindString(t.sluice)))
	return !slices.Equal(wanted, got) && slices.Equal(slices.Sorted(slices.Values(wanted)), slices.Sorted(slices.Values(got)))
}

// spellNodes writes each list of chosen nodes out, under their new names.
func spellNodes(output string, renamed map[string]string) string {
	return chosenNodes.ReplaceAllStringFunc(output, func(line string) string {
		return nodeList.ReplaceAllStringFunc(line, func(list string) string {
			names := nodesIn(list)
			for i, name := range names {
				if other, ok := renamed[name]; ok {
					names[i] = other
				}
			}
			return strings.Join(names, "+")
		})
	})
}

// bySocket replaces the numbers of a job's CPUs with how many it has on each node, and on each of the node's sockets.
func (t trial) bySocket(output string) string {
	return sharesLine.ReplaceAllStringFunc(output, func(line string) string {
		var shares, sockets []string
		for _, m := range oneShare.FindAllStringSubmatch(line, -1) {
			cpus, _ := bitset.Parse(m[2]) // if it is not a list, no CPUs are shown
			for _, name := range nodesIn(m[1]) {
				h := t.config.hardwareOf(name)
				counts := make([]int, h.sockets)
				for cpu := range cpus.All() {
					counts[min(cpu/(h.cores*h.threads), h.sockets-1)]++
				}
				slices.Sort(counts)
				shares = append(shares, fmt.Sprintf("%s:%d,%s", name, cpus.Count(), m[3]))
				sockets = append(sockets, fmt.Sprint(counts))
			}
		}
		return "job Shares=" + strings.Join(shares, " ") + "\njob Shares.sockets=" + strings.Join(sockets, "")
	})
}
