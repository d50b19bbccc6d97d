package units

import (
	"errors"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestLimits(t *testing.T) {
	for text, want := range map[string]string{
		"5": "5:00", "5:30": "6:00", "1:02:03": "1:03:00", "2-3": "2-03:00:00", "2-3:04": "2-03:04:00",
		"2-03:04:05": "2-03:05:00", "90": "1:30:00", "0:01": "1:00", "96:00:00": "4-00:00:00", "600": "10:00:00",
		"0": "UNLIMITED", "infinite": "UNLIMITED", "-1": "UNLIMITED",
		"2h": "2:00:00", "30m": "30:00", "1h30m": "1:30:00", "1.1h": "1:06:00", "1d 12h": "1-12:00:00", "90s": "2:00",
		"2 Hours": "2:00:00", "45min": "45:00", "1w": "7-00:00:00", "3days": "3-00:00:00",
	} {
		if limit, err := ParseLimit(text); err != nil || Compact(limit) != want {
			t.Errorf("ParseLimit(%q) = %s, %v; want %s", text, Compact(limit), err, want)
		}
	}
	for _, bad := range []string{"", "soon", "1:2:3:4", "1-2-3", "-5", "1:", "1.5", "1:2-3", "99999999-0",
		"1h30", "30m1h", "2h2h", "5ms", "1month", "h", "1..5h", "999999d", "-2h"} {
		if _, err := ParseLimit(bad); err == nil {
			t.Errorf("ParseLimit(%q) succeeded", bad)
		}
	}
	if got := Compact(0) + " " + Clock(300); got != "0:00 00:05:00" {
		t.Error(got)
	}
}

func TestMemory(t *testing.T) {
	for text, want := range map[string]string{
		"500": "500M", "2g": "2G", "2048": "2G", "1500K": "2M", "3Gb": "3G", "0": "0",
		"224000": "224000M", "128000": "125G", "1536": "1.50G", "2T": "2T", "1024P": "1024P",
		"1.5G": "1.50G", "4GiB": "4G", "512Mi": "512M", "0.1g": "103M", ".5T": "512G", "4 GB": "4G", "010G": "10G",
	} {
		if mib, err := ParseMemory(text); err != nil || Memory(mib) != want {
			t.Errorf("ParseMemory(%q) = %s, %v; want %s", text, Memory(mib), err, want)
		}
	}
	for _, bad := range []string{"", "1.5", "G", "-1", "1B", "2GBi", "1,5G", "1.2.3G", "1e3", "2KM", "99999999999T"} {
		if _, err := ParseMemory(bad); err == nil {
			t.Errorf("ParseMemory(%q) succeeded", bad)
		}
	}
}

var wednesday = time.Date(2026, 6, 10, 13, 30, 5, 0, time.FixedZone("CEST", 2*hour))

func TestParseTime(t *testing.T) {
	for _, c := range [][3]string{ // text, as a future time, as a past one if that differs
		{"now", "2026-06-10 13:30:05"},
		{"now+1hour", "2026-06-10 14:30:05"},
		{"now+1h30m", "2026-06-10 15:00:05"},
		{"now-2days", "2026-06-08 13:30:05"},
		{"NOW+60", "2026-06-10 13:31:05"},
		{"2095-03-04T05:06:07", "2095-03-04 05:06:07"},
		{"2026-01-02", "2026-01-02 00:00:00"},
		{"tomorrow", "2026-06-11 00:00:00"},
		{"noon tomorrow", "2026-06-11 12:00:00"},
		{"teatime", "2026-06-10 16:00:00"},
		{"4:00 PM", "2026-06-10 16:00:00"},
		{"12:15am", "2026-06-11 00:15:00", "2026-06-10 00:15:00"},
		{"010228", "2028-01-02 00:00:00"},
		{"0102-10:30", "2027-01-02 10:30:00", "2026-01-02 10:30:00"},
		{"12/24", "2026-12-24 00:00:00", "2025-12-24 00:00:00"},
		{"07.04.26-8:00", "2026-07-04 08:00:00"},
		{"uts86400", "1970-01-02 02:00:00"},
	} {
		if c[2] == "" {
			c[2] = c[1]
		}
		future, err := ParseTime(c[0], wednesday)
		past, _ := ParsePastTime(c[0], wednesday)
		if future.Format(time.DateTime) != c[1] || past.Format(time.DateTime) != c[2] {
			t.Errorf("%q gave %v and %v, %v", c[0], future, past, err)
		}
	}
	for text, pos := range map[string]int{
		"never": 0, "": 0, "now+1x": 5, "25:00": 0, "2027-13-01": 5, "12:00foo": 5, "2027-02-30": 0, "4pm": 1,
	} {
		_, err := ParseTime(text, wednesday)
		if bad, ok := errors.AsType[*TimeError](err); !ok || bad.Pos != pos {
			t.Errorf("%q: %v; want position %d", text, err, pos)
		}
	}
}

func TestTimeFormat(t *testing.T) {
	for _, c := range []struct {
		format string
		days   int64
		want   string
	}{
		{"", 0, "2026-06-10T13:30:05"},
		{"relative", 0, "13:30:05"},
		{"relative", -1, "Ystday 13:30"},
		{"relative", 1, "Tomorr 13:30"},
		{"relative", 3, "Sat 13:30"},
		{"relative", -5, " 5 Jun 13:30"},
		{"relative", 400, "15 Jul 2027"},
		{"%a %T", 0, "Wed 13:30:05"},
		{"%s", 0, "1781091005"},
		{"%-m/%_m %l %V %^b %% %Q %", 0, "6/ 6  1 24 JUN % %Q %"},
	} {
		format, err := NewTimeFormat(c.format, wednesday)
		if got := format.Format(wednesday.Unix() + c.days*day); got != c.want || err != nil {
			t.Errorf("%q gave %q, %v; want %q", c.format, got, err, c.want)
		}
	}
	if _, err := NewTimeFormat("iso", wednesday); err == nil {
		t.Error("a format with no conversion was accepted")
	}
}

func TestSignals(t *testing.T) {
	for _, text := range []string{"USR1", "sigusr1", "10"} {
		if signal, err := ParseSignal(text); signal != syscall.SIGUSR1 || SignalName(signal) != "USR1" {
			t.Errorf("%q gave %v, %v", text, signal, err)
		}
	}
	for _, bad := range []string{"", "SIG", "65", "-9", "NOPE"} {
		if _, err := ParseSignal(bad); err == nil {
			t.Errorf("ParseSignal(%q) succeeded", bad)
		}
	}
}

func TestNearest(t *testing.T) {
	candidates := []string{"cpu", "gpu", "short", "tesla_a100", "tesla_p100", "init", "cpus-per-task"}
	for word, want := range map[string]string{
		"gpus": "gpu", "GPU": "gpu", "tpu": "cpu gpu", "shrot": "short", "tesla": "tesla_a100 tesla_p100", "bigmem": "",
		"": "", "wait": "", "gpus-per-task": "", "cpus-pre-task": "cpus-per-task",
	} {
		if got := strings.Join(Nearest(word, candidates), " "); got != want {
			t.Errorf("Nearest(%q) = %q; want %q", word, got, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"2-03:04:05", "3GB", "now+1hour", "2095-03-04T05:06:07", "0102-4:00 PM", "%-d %T"} {
		f.Add(seed)
	}
	f.Add("1h30m")
	f.Add("1.5GiB")
	f.Fuzz(func(t *testing.T, text string) {
		if seconds, err := ParseSeconds(text); err == nil {
			if back, err := ParseSeconds(Compact(seconds)); back != seconds {
				t.Fatalf("%d read back as %d, %v", seconds, back, err)
			}
		}
		if mib, _ := ParseMemory(text); mib < 0 {
			t.Fatalf("negative size %d", mib)
		}
		_, err := ParseTime(text, wednesday)
		if bad, ok := errors.AsType[*TimeError](err); ok && bad.Pos > len(text) {
			t.Fatalf("position past the end: %v", err)
		}
		format, _ := NewTimeFormat(text, wednesday)
		format.Format(wednesday.Unix())
	})
}
