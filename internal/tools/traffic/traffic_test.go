package traffic

import (
	"bufio"
	"encoding/xml"
	"strings"
	"testing"
)

const sample = "sluice-traffic 1 2\npair 1 0 1 8\ncollective 1 MPI_Bcast 3\npair 0 1 2 100\npair 1 0 1 17\nend\n"

func show(s *Statistics, form Form) string {
	var text strings.Builder
	w := bufio.NewWriter(&text)
	form.Write(s, w)
	w.Flush()
	return text.String()
}

func TestForms(t *testing.T) {
	s, err := Read(strings.NewReader(sample))
	if err != nil {
		t.Fatal(err)
	}
	want := map[string]string{
		"matrix": "0 100 25 0",
		"dot":    `0 -> 1 [penwidth=10, label="100 B"]; 1 -> 0 [penwidth=2.5, label="25 B"];`,
		"table":  "Rank 1 TO MESSAGES BYTES 0 2 25 1 0 0 calls of MPI_Bcast: 3",
		"heatmap": `<rect x="70.00" y="350.00" width="280" height="280" fill="#08306b" fill-opacity="0.33"><title>1 to 0: ` +
			`25 bytes in 2 messages`,
	}
	for _, form := range Forms {
		got := show(s, form)
		if !strings.Contains(strings.Join(strings.Fields(got), " "), want[form.Name]) {
			t.Errorf("%s lacks %s:\n%s", form.Name, want[form.Name], got)
		}
		if form.Name == "heatmap" && xml.Unmarshal([]byte(got), &struct{}{}) != nil {
			t.Errorf("not XML:\n%s", got)
		}
	}
}

func TestDamagedFilesAreRefused(t *testing.T) {
	for want, text := range map[string]string{
		"cut short": strings.TrimSuffix(sample, "end\n"),
		"line 4":    strings.Replace(sample, "pair 0 1", "pair 0 2", 1),
		"version":   strings.Replace(sample, "traffic 1", "traffic 2", 1),
	} {
		if _, err := Read(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add(sample)
	f.Fuzz(func(t *testing.T, text string) {
		if s, err := Read(strings.NewReader(text)); err == nil && s.Ranks < 50 {
			if cells := len(strings.Fields(show(s, Forms[2]))); cells != s.Ranks*s.Ranks {
				t.Errorf("%d cells for %d ranks", cells, s.Ranks)
			}
		}
	})
}
