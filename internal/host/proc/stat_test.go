package proc

import (
	"os"
	"strconv"
	"testing"
	"time"
)

func TestStatIsReadPastAnyName(t *testing.T) {
	// Each field holds its own number.
	text := "7 (a) Z (b) S"
	for n := 4; n <= 52; n++ {
		text += " " + strconv.Itoa(n)
	}
	const ms = time.Millisecond
	want := Stat{
		Name: "a) Z (b", State: "S", Parent: 4, Group: 5, MajorFaults: 12 + 13,
		User: 140 * ms, System: 150 * ms, ChildUser: 160 * ms, ChildSystem: 170 * ms,
		ChildMinorFaults: 11,
	}
	if got, ok := parseStat(text + "\n"); !ok || got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	for _, short := range []string{"", "7 (a", text[:40]} {
		if got, ok := parseStat(short); ok {
			t.Errorf("%q gave %+v", short, got)
		}
	}
	if own, ok := ReadStat(os.Getpid()); !ok || own.Parent != os.Getppid() || own.Dead || own.Exiting {
		t.Errorf("this process is %+v", own)
	}
}
