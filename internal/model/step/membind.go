package step

import (
	"fmt"
	"strings"

	"github.com/sluice-hpc/sluice/internal/base/bitset"
)

// The types of memory binding, beside BindNone and bindRank.
const (
	bindLocal = "local"
	mapMem    = "map_mem"
	maskMem   = "mask_mem"
)

// MemBind is a value of --mem-bind.
type MemBind struct {
	// Prefer lets a task use other NUMA nodes once the first of its own is full.
	Verbose, Prefer bool
	// Type is empty if none was named. List is what follows a map's or mask's colon.
	Type, List string
	sets       []bitset.Set
}

// ParseMemBind reads --mem-bind.
func ParseMemBind(text string) (b MemBind, err error) {
	for _, word := range bindWords(text) {
		name, list, _ := strings.Cut(strings.ToLower(word), ":")
		switch name {
		case "q", "quiet":
			b.Verbose = false
		case "v", "verbose":
			b.Verbose = true
		case "p", "prefer":
			b.Prefer = true
		case "no", BindNone:
			b.Type, b.List = BindNone, ""
		case bindRank, bindLocal:
			b.Type, b.List = name, ""
		case mapMem, maskMem:
			if list == "" {
				return b, fmt.Errorf(`missing list for "--mem-bind=%s:<list>"`, name)
			}
			_, b.List, _ = strings.Cut(word, ":")
			b.Type = name
			if b.sets, err = parseSets(list, name == maskMem); err != nil {
				return b, fmt.Errorf("--mem-bind=%s: %w", name, err)
			}
		default:
			return b, fmt.Errorf("unrecognized --mem-bind argument %q", word)
		}
	}
	return b, nil
}

// Domains returns the NUMA nodes that the task which is local-th on its node takes memory from, or none if it is not bound.
// cpus are the task's, and machine has the CPUs of each NUMA node by its number.
func (b MemBind) Domains(local int, cpus bitset.Set, machine map[int]bitset.Set) (domains bitset.Set, err error) {
	var all bitset.Set
	for domain, near := range machine {
		all.Add(domain)
		if b.Type == bindLocal && near.Overlaps(cpus) {
			domains.Add(domain)
		}
	}
	switch b.Type {
	case bindRank:
		if count := all.Count(); count > 0 {
			domains = bitset.Of(all.First(local%count + 1).Max())
		}
	case mapMem, maskMem:
		if domains = b.sets[local%len(b.sets)]; !all.Contains(domains) {
			return nil, fmt.Errorf("--mem-bind names the NUMA nodes %s, and the machine has %s", domains, all)
		}
	}
	return domains, nil
}
