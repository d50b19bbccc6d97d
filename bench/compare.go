package main

import (
	"errors"
	"fmt"
	"log"
	"regexp"
	"slices"
	"sync"
	"syscall"
)

// compare prints a Markdown table. The first system is Sluice, and Slurm is given the better figure of the others.
// The clusters are started by whoever runs the benchmark, and the commands that are timed by user, unless that is nil.
func compare(systems []*system, user *syscall.Credential, only *regexp.Regexp) (err error) {
	for _, s := range systems {
		if err := s.start(); err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
		s.user = user
		s.give(s.dir)
		defer func() {
			s.user = nil
			err = errors.Join(err, s.down())
		}()
	}
	fmt.Println("| Measure | Sluice | Slurm | Ratio |\n|---|---:|---:|---:|")
	for _, m := range measures {
		if !only.MatchString(m.name) || !m.suits(systems[0]) {
			continue
		}
		figures, err := m.takeTurns(slices.DeleteFunc(slices.Clone(systems), func(s *system) bool { return !m.suits(s) }))
		switch {
		case err != nil:
			return fmt.Errorf("%s: %w", m.name, err)
		case len(figures) == 1:
			fmt.Printf("| %s | %s | | |\n", m.name, m.unit.format(figures[0]))
		default:
			best := slices.Min(figures[1:])
			fmt.Printf("| %s | %s | %s | %.1fx |\n", m.name, m.unit.format(figures[0]), m.unit.format(best), best/figures[0])
		}
	}
	return nil
}

func (m measure) suits(s *system) bool {
	return (s.accounting || !m.accounting) && (s.restd != nil || !m.restd) && (!s.oneNode || !m.nodes)
}

// takeTurns returns a figure for each system. They alternate, so that a slow spell of the machine falls on all.
func (m measure) takeTurns(systems []*system) (figures []float64, err error) {
	var preparing sync.WaitGroup
	for _, s := range systems {
		preparing.Go(func() { s.prepare(m.queued) })
	}
	preparing.Wait()
	rounds := make([][]float64, len(systems))
	for range max(1, m.rounds) {
		for i, s := range systems {
			rounds[i] = append(rounds[i], m.take(s))
		}
	}
	for i, s := range systems {
		if s.err != nil {
			return nil, fmt.Errorf("%s: %w", s.name, s.err)
		}
		figures = append(figures, middle(rounds[i]))
		log.Printf("%s: %s: %s", s.name, m.name, m.unit.format(figures[i]))
	}
	return figures, nil
}
