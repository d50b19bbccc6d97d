package web

import (
	"strings"
	"testing"

	"github.com/sluice-hpc/sluice/test/harness"
)

func TestOneAddressForAllUsers(t *testing.T) {
	t.Parallel()
	harness.NeedPrograms(t, "curl")
	c := newLab(t)
	c.Run(as("bin") + `sbatch --wrap 'echo private words; sleep 600'; mkdir -m 755 run`)
	c.Await("private words", "cat slurm-100001.out")
	front := c.Command(t.Context(), "exec sluice web --socket run/web --proxy www-data")
	if err := front.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = front.Wait() })
	c.Await("www-data", "stat -c %U run/web 2>/dev/null || true")
	// ask is a request of the proxy's, or of another program that has reached the socket.
	ask := func(sender, path string, options ...string) string {
		return c.Run(as(sender)+`curl -s --unix-socket run/web -w ' %{http_code}' "$@"`,
			append(options, "http://cluster/"+path)...)
	}
	const log, cancel = "data/log?job=100001&after=0", "data/act?job=100001&action=cancel"
	for _, test := range []struct{ name, got, want string }{
		{"the page", ask("www-data", "", "-HX-Remote-User: bin"), `data-user="bin"`},
		{"one's own log", ask("www-data", log, "-HX-Remote-User: bin"), "private words"},
		{"another's log", ask("www-data", log, "-HX-Remote-User: daemon"), " 403"},
		{"another's job", ask("www-data", cancel, "-XPOST", "-HX-Remote-User: daemon"), " 403"},
		{"no user", ask("www-data", log), " 401"},
		{"two users", ask("www-data", log, "-HX-Remote-User: daemon", "-HX-Remote-User: bin"), " 401"},
		{"an unknown user", ask("www-data", log, "-HX-Remote-User: nobody-here"), "has no user"},
		{"a user's number", ask("www-data", log, "-HX-Remote-User: 2"), "has no user"},
		{"root", ask("www-data", log, "-HX-Remote-User: root"), "does not act as root"},
		{"not the proxy", ask("root", log, "-HX-Remote-User: bin"), "answers only its proxy"},
		{"another site", ask("www-data", cancel, "-XPOST", "-HX-Remote-User: bin", "-HOrigin: https://example.org"),
			"other sites"},
		{"nothing changed", c.Run("squeue -h -o %T"), "RUNNING"},
		{"one's own job", ask("www-data", cancel, "-XPOST", "-HX-Remote-User: bin", "-HOrigin: https://cluster"), " 200"},
		{"who did it", c.Run("sacct -anX -o State%30"), "CANCELLED by 2"},
	} {
		if !strings.Contains(test.got, test.want) {
			t.Errorf("%s: got %.200q, want %q", test.name, test.got, test.want)
		}
	}
}
