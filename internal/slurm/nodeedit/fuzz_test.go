package nodeedit

import (
	"strings"
	"testing"

	"github.com/sluice-hpc/sluice/api"
)

func FuzzParse(f *testing.F) {
	for _, seed := range []string{
		"State=DRAIN Reason=disk Weight=3 Features=a,b InstanceId=i-7", "down asap n[1-2] Reason=x", "ASAP nextstate=resume ALL",
	} {
		f.Add(seed)
	}
	update := func(words []string) (*api.UpdateNodesRequest, error) { return Parse("n1", words) }
	f.Fuzz(func(t *testing.T, line string) {
		for _, parse := range []func([]string) (*api.UpdateNodesRequest, error){update, ParsePower, ParseReboot} {
			if req, err := parse(strings.Fields(line)); req == nil && err == nil {
				t.Error("there is neither a request nor a refusal")
			}
		}
	})
}
