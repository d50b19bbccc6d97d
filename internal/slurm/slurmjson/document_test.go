package slurmjson

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
)

func TestJSON(t *testing.T) {
	for _, items := range [][]string{{}, {"a\u009b\x1b", "b"}} {
		var text strings.Builder
		if err := ListOf("jobs", slices.Values(items)).WriteJSON(&text, Origin{Cluster: "demo"}); err != nil {
			t.Fatal(err)
		}
		var got struct {
			Jobs []string
			Meta meta
		}
		err := json.Unmarshal([]byte(text.String()), &got)
		if err != nil || !slices.Equal(got.Jobs, items) || got.Meta.Slurm.Cluster != "demo" ||
			strings.ContainsAny(text.String(), "\u009b\x1b") {
			t.Errorf("%v in %s", err, &text)
		}
	}
}
