package getopt

import (
	"fmt"
	"strings"
	"testing"
)

var specs = []Spec{
	{Long: "nodes", Short: 'N', Value: "N"},
	{Long: "ntasks", Short: 'n', Value: "N"},
	{Long: "ntasks-per-node", Aliases: []string{"tasks-per-node"}, Value: "N"},
	{Long: "label", Short: 'l'},
	{Long: "immediate", Short: 'I', Value: "SECONDS", Optional: true},
}

func describe(line string, order Order) string {
	matches, operands, err := Scan(specs, strings.Fields(line), order)
	if err != nil {
		return err.Error()
	}
	var text strings.Builder
	for _, m := range matches {
		fmt.Fprintf(&text, "%s=%s ", specs[m.Index].Long, m.Value)
	}
	return text.String() + fmt.Sprint(operands)
}

func TestScan(t *testing.T) {
	for line, want := range map[string]string{
		"-ln4 -N 2 a":           "label= ntasks=4 nodes=2 [a]",
		"--ntasks 3 --no=1":     "ntasks=3 nodes=1 []",
		"--tasks=2 a -l":        "ntasks-per-node=2 label= [a]",
		"-I 5 -I5 --imm=6 -- -": "immediate= immediate=5 immediate=6 [5 -]",
		"-n -1":                 "ntasks=-1 []",
		"--nt=2":                "option '--nt=2' is ambiguous; possibilities: '--ntasks' '--ntasks-per-node'",
		"--bogus=1":             "unrecognized option '--bogus=1'",
		"--lab=1":               "option '--label' doesn't allow an argument",
		"--nodes":               "option '--nodes' requires an argument",
		"-lN":                   "option requires an argument -- 'N'",
		"-lz":                   "invalid option -- 'z'",
	} {
		if got := describe(line, Anywhere); got != want {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
	if got, want := describe("-l cmd -n4", First), "label= [cmd -n4]"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func FuzzScan(f *testing.F) {
	f.Add("-ln4 --nod=2 a -- -b")
	f.Fuzz(func(t *testing.T, line string) {
		args := strings.Split(line, " ")
		if _, operands, _ := Scan(specs, args, Anywhere); len(operands) > len(args) {
			t.Errorf("%d operands from %d words", len(operands), len(args))
		}
	})
}
