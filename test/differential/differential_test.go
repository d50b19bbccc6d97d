package main

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

func TestEachDepartureIsInTheManual(t *testing.T) {
	page, err := os.ReadFile("../../docs/compatibility.md")
	if err != nil {
		t.Fatal(err)
	}
	_, table, _ := strings.Cut(string(page), "\n## What differs on purpose\n")
	table, _, _ = strings.Cut(table, "\n## ")
	for _, d := range departures {
		if !strings.Contains(table, "\n| "+d.row) {
			t.Errorf("no row of the table begins with %q", d.row)
		}
	}
}

func TestASeedMakesTheSameValidScripts(t *testing.T) {
	c := newConfig(7)
	var all strings.Builder
	seen := map[string]bool{}
	for number := range 300 {
		kind, whole := generate(c, number)
		if _, again := generate(newConfig(7), number); again.String() != whole.String() {
			t.Fatalf("case %d was %q, and then %q", number, whole, again)
		}
		seen[kind] = true
		for _, p := range append(whole.smaller(), whole) {
			all.WriteString(p.String())
		}
	}
	if len(seen) != len(kinds) {
		t.Errorf("only these kinds were made: %v", seen)
	}
	check := exec.Command("bash", "-n")
	check.Stdin = strings.NewReader(all.String())
	if out, err := check.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}

func TestShrinkingKeepsWhatTheFailureNeeds(t *testing.T) {
	word := func(s string) piece { return optional(text(s)) }
	whole := join(text("job"), word(" a"), word(" b"), optional(text("; step"), word(" c"), word(" d")), word("; other"))
	got := shrink(whole, func(p piece) bool { return strings.Contains(p.String(), " b") && strings.Contains(p.String(), " d") })
	if got.String() != "job b; step d" {
		t.Errorf("got %q", got)
	}
}

func TestOnlyAFreeChoiceIsNoDifference(t *testing.T) {
	c := newConfig(1) // two sockets of four CPUs
	held := func(node, cpus string) string {
		return "job NodeList=" + node + "\njob Shares=Nodes=" + node + ",CPU_IDs=" + cpus + ",Mem=1,GRES=;\n"
	}
	for _, test := range []struct {
		script, slurm, sluice string
		want                  []string
	}{
		{"salloc", held("n4", "4"), held("n1", "0"), nil},
		{"salloc -wn4", held("n4", "0"), held("n1", "0"), []string{"NodeList", "Shares"}},
		{"salloc -xn1", held("n4", "0"), held("n1", "0"), []string{"NodeList", "Shares"}},
		{"salloc -Cnew", held("n4", "0"), held("n1", "0"), []string{"NodeList", "Shares"}},
		{"salloc -Cnew", held("n4", "0"), held("n3", "0"), nil},
		{"salloc", held("n1", "0-1"), held("n1", "0,4"), []string{"Shares.sockets"}},
		{"salloc", held("n1", "0-1"), held("n1", "0"), []string{"Shares", "Shares.sockets"}},
		{"salloc", "[line 1: exit 1]\n", held("n1", "0"), []string{"- [line N: exit N]"}},
	} {
		if got := subjects(trial{c, test.script, test.slurm, test.sluice}.differences()); !slices.Equal(got, test.want) {
			t.Errorf("%+v: got %v", test, got)
		}
	}
}
