package cron

import (
	"strings"
	"testing"
	"time"
	_ "time/tzdata"
)

func TestNext(t *testing.T) {
	const layout = "2006-01-02 15:04"
	for _, c := range []struct{ schedule, want string }{ // after Sunday, 2027-01-03 02:16:37
		{"* * * * *", "2027-01-03 02:17"},
		{"*/5 * * * *", "2027-01-03 02:20"},
		{"16 2 * * *", "2027-01-04 02:16"},
		{"@hourly", "2027-01-03 03:00"},
		{"@weekly", "2027-01-10 00:00"},
		{"@yearly", "2028-01-01 00:00"},
		{"0 9 * * 7", "2027-01-03 09:00"},
		{"0 9 * * Fri-Sun", "2027-01-03 09:00"},
		{"1-5,30 8-17/2 * * wed", "2027-01-06 08:01"},
		{"10/20 1 * * *", "2027-01-04 01:10"},
		{"0 0 5 * fri", "2027-01-05 00:00"},
		{"0 0 20 * fri", "2027-01-08 00:00"},
		{"0 0 29 feb *", "2028-02-29 00:00"},
	} {
		s, err := Parse(c.schedule)
		if got := s.Next(time.Date(2027, 1, 3, 2, 16, 37, 0, time.UTC)).Format(layout); err != nil || got != c.want {
			t.Errorf("%s: got %s, %v; want %s", c.schedule, got, err, c.want)
		}
	}
}

func TestADailyJobRunsOnceADayAcrossDaylightSaving(t *testing.T) {
	for _, name := range []string{"Europe/Berlin", "America/New_York", "Australia/Lord_Howe"} {
		zone, err := time.LoadLocation(name)
		if err != nil {
			t.Fatal(err)
		}
		for _, schedule := range []string{"30 1 * * *", "15 2 * * *"} {
			s, _ := Parse(schedule)
			at := time.Date(2027, 1, 1, 0, 0, 0, 0, zone)
			for day := 1; day <= 365; day++ {
				if at = s.Next(at); at.YearDay() != day {
					t.Fatalf("%s in %s: run %d is at %v", schedule, name, day, at)
				}
			}
		}
	}
}

func TestRefusals(t *testing.T) {
	for schedule, want := range map[string]string{
		"61 * * * *": "no minute", "* 5-3 * * *": "no hour", "* * 0 * *": "no day", "* * * foo *": "no month",
		"* * * * 8": "no weekday", "*/0 * * * *": "no minute", "1,,2 * * * *": "no minute", "* * * *": "five fields",
		"@reboot": "five fields", "0 0 30 2 *": "never comes",
	} {
		if _, err := Parse(schedule); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", schedule, err, want)
		}
	}
}
