package jobsubmit

import (
	"bufio"
	"strings"
	"testing"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/jobspec"
)

// Whatever a script assigns to a field, the job can still be described to the next plugin, and judged.
func FuzzAssign(f *testing.F) {
	for i := range fields() {
		f.Add(uint8(i), "7")
		f.Add(uint8(i), "gres/gpu:a:2,cpu=3")
	}
	s := newSite(f, "", "")
	f.Fuzz(func(t *testing.T, which uint8, value string) {
		field := fields()[int(which)%len(fields())]
		d := describe(&Call{Cluster: &s.cluster, User: &api.Owner{User: "ada"}, config: s.config}, gpuJob())
		if field.set == nil || field.set(d, value) != nil {
			return
		}
		for _, other := range fields() {
			if other.set != nil && other.get(d) == "" {
				t.Errorf("%s has no value after %s = %q", other.name, field.name, value)
			}
		}
		_, _, _ = jobspec.New(d.spec, jobspec.Caller{Owner: d.call.User, Vetted: true}, jobspec.Cluster{Config: s.config})
	})
}

func FuzzReceive(f *testing.F) {
	f.Add("set 4 2\nnameab")
	f.Fuzz(func(t *testing.T, sent string) {
		it := &interpreter{reader: bufio.NewReader(strings.NewReader(sent))}
		verb, first, second, err := it.receive()
		if err == nil && (verb == "" || !strings.Contains(sent, first+second)) {
			t.Errorf("got %q %q %q", verb, first, second)
		}
	})
}
