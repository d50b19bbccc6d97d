package sched

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/base/fault"
)

// The bounds on one expression.
const (
	maxFeatureDepth = 16
	maxFeatureNames = 1024
)

// A constraint is a feature expression, worked out for this cluster's nodes.
type constraint struct {
	// choices are sets of nodes, one of which must hold the whole job. Only [a|b] makes more than one.
	choices []bitset.Set
	quotas  []quota
}

// A quota asks for so many of a set of nodes, as in a*2.
type quota struct {
	nodes bitset.Set
	count int
}

// featureParser reads an expression. As in Slurm, & and | bind equally, from the left.
type featureParser struct {
	text, rest   string
	features     map[string]bitset.Set
	all          bitset.Set
	anyName      bool
	depth, names int
	constraint
	err *fault.Error
}

// parseConstraint refuses a feature that no node has, unless anyName says that a node yet to come may have it.
func parseConstraint(text string, features map[string]bitset.Set, all bitset.Set, anyName bool) (constraint, *fault.Error) {
	if text == "" {
		return constraint{choices: []bitset.Set{all}}, nil
	}
	p := &featureParser{text: text, rest: text, features: features, all: all, anyName: anyName}
	nodes := p.expression()
	if p.rest != "" {
		p.fail("%q is out of place", p.rest[:1])
	}
	if p.choices == nil {
		p.choices = []bitset.Set{all}
	}
	for i := range p.choices {
		p.choices[i] = p.choices[i].Intersect(nodes)
	}
	return p.constraint, p.err
}

func (p *featureParser) fail(format string, args ...any) {
	if p.err == nil {
		p.err = fault.Hintf(fault.InvalidFeature, "in the features %q, "+format, append([]any{p.text}, args...)...)
	}
	p.rest = ""
}

func (p *featureParser) accept(symbols string) bool {
	if p.rest == "" || !strings.Contains(symbols, p.rest[:1]) {
		return false
	}
	p.rest = p.rest[1:]
	return true
}

func (p *featureParser) expression() bitset.Set {
	nodes := p.term()
	for {
		switch {
		case p.accept("&,"):
			nodes = nodes.Intersect(p.term())
		case p.accept("|"):
			nodes = nodes.Union(p.term())
		default:
			return nodes
		}
	}
}

func (p *featureParser) term() bitset.Set {
	p.depth++
	if p.depth > maxFeatureDepth {
		p.fail("brackets are nested more than %d deep", maxFeatureDepth)
	}
	defer func() { p.depth-- }()
	var nodes bitset.Set
	switch {
	case p.accept("["):
		return p.bracket()
	case p.accept("("):
		nodes = p.expression()
		if !p.accept(")") {
			p.fail("a ( is not closed")
		}
	default:
		nodes = p.feature()
	}
	if !p.accept("*") {
		return nodes
	}
	count, err := strconv.Atoi(p.word())
	if err != nil || count < 1 {
		p.fail("a * needs a count after it")
	}
	p.quotas = append(p.quotas, quota{nodes, min(count, len(p.all)*64+1)})
	return p.all
}

// bracket reads [a|b], for nodes that are all a or all b, or [a*1&b*2].
func (p *featureParser) bracket() bitset.Set {
	if p.choices != nil {
		p.fail("only one pair of [ ] is allowed")
	}
	quotas := len(p.quotas)
	choices := []bitset.Set{p.term()}
	for either := p.accept("|"); either || p.accept("&,"); either = p.accept("|") {
		if last := len(choices) - 1; either {
			choices = append(choices, p.term())
		} else {
			choices[last] = choices[last].Intersect(p.term())
		}
	}
	if !p.accept("]") {
		p.fail("a [ is not closed")
	}
	if len(p.quotas) > quotas {
		if len(choices) > 1 {
			p.fail("counts cannot be joined by |")
		}
		var counted bitset.Set
		for _, q := range p.quotas[quotas:] {
			counted = counted.Union(q.nodes)
		}
		choices[0] = choices[0].Intersect(counted)
	}
	p.choices = choices
	return p.all
}

func (p *featureParser) word() string {
	end := strings.IndexAny(p.rest, "&,|()[]*")
	if end < 0 {
		end = len(p.rest)
	}
	word := p.rest[:end]
	p.rest = p.rest[end:]
	return word
}

func (p *featureParser) feature() bitset.Set {
	p.names++
	if p.names > maxFeatureNames && p.err == nil {
		p.err, p.rest = fault.Hintf(fault.InvalidFeature, "an expression may name features %d times", maxFeatureNames), ""
	}
	name := p.word()
	nodes, ok := p.features[name]
	if name == "" {
		p.fail("a name is missing")
	} else if !ok && !p.anyName && p.err == nil {
		p.err, p.rest = fault.Unknown(fault.InvalidFeature, "feature", name, slices.Sorted(maps.Keys(p.features))), ""
	}
	return nodes
}
