package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"

	"github.com/sluice-hpc/sluice/internal/base/home"
	"github.com/sluice-hpc/sluice/internal/client"
)

// scenarios are the measures of Sluice alone. Each prints its own lines.
var scenarios = []struct {
	name string
	run  func(*stage)
}{
	{"million separate", func(s *stage) { million(s, separateJobs) }},
	{"million arrays", func(s *stage) { million(s, arrayJobs) }},
	{"agents 2000", func(s *stage) { reconnection(s, 3, 2000) }},
	{"agents 10000", func(s *stage) { reconnection(s, 1, 10_000) }},
	{"wide job", wideJob},
	{"starved", func(s *stage) { starvation(s, 20_000, 25) }},
	{"throughput 1", func(s *stage) { throughput(s, 1, nil) }},
	{"throughput 3", func(s *stage) { throughput(s, 3, nil) }},
	{"slow disk 1", func(s *stage) { throughput(s, 1, slowDisk) }},
	{"slow disk 3", func(s *stage) { throughput(s, 3, slowDisk) }},
	{"squeue loops", squeueLoops},
	{"churn", churn},
	{"idle", idle},
	{"containers", containers},
	{"import", importHistory},
	{"dynamic nodes", dynamicNodes},
	{"pilots", pilots},
}

func measureScale(dir, bin string, only *regexp.Regexp) error {
	for _, scenario := range scenarios {
		if !only.MatchString(scenario.name) {
			continue
		}
		fmt.Printf("%s\n", scenario.name)
		s := &stage{dir: filepath.Join(dir, "stage"), bin: bin}
		if err := os.Mkdir(s.dir, 0o755); err != nil {
			return err
		}
		scenario.run(s)
		err := s.clear()
		if err == nil { // else a cluster may still run there, and its logs say why
			err = os.RemoveAll(s.dir)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", scenario.name, err)
		}
	}
	return nil
}

// stage holds the clusters of one scenario.
type stage struct {
	dir, bin string
	systems  []*system
}

// add makes a folder and a system for a cluster with this configuration.
func (s *stage) add(config string) *system {
	top := filepath.Join(s.dir, fmt.Sprint(len(s.systems)))
	added := sluice(top, s.bin, filepath.Join(top, "slurm.conf"))
	added.check(errors.Join(os.MkdirAll(added.dir, 0o755), os.WriteFile(filepath.Join(top, "slurm.conf"), []byte(config), 0o644)))
	s.systems = append(s.systems, added)
	return added
}

func (s *stage) emulate(config string) *system {
	added := s.add(config)
	added.check(added.up())
	return added
}

func (s *stage) clear() (err error) {
	for _, each := range s.systems {
		err = errors.Join(err, each.err, each.down())
	}
	return err
}

// emulated is the configuration of so many nodes of 16 CPUs.
func emulated(nodes int) string {
	return fmt.Sprintf(`ClusterName=scale
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=100
MaxJobCount=2000000
MaxArraySize=1000001
NodeName=n[00001-%05d] Sockets=2 CoresPerSocket=8 RealMemory=64000
PartitionName=all Nodes=ALL Default=YES
`, nodes)
}

// path names a file beside a system's working directory.
func (s *system) path(name string) string { return filepath.Join(filepath.Dir(s.dir), name) }

func (s *system) home(name string) home.Home {
	h, err := home.At(s.path(name))
	s.check(err)
	return h
}

func (s *system) client() *client.Client { return client.At(s.home("home")) }

// say prints a figure, unless something has failed and it means nothing.
func (s *system) say(name, format string, figures ...any) {
	if s.err == nil {
		fmt.Printf("  %-52s "+format+"\n", append([]any{name}, figures...)...)
	}
}
