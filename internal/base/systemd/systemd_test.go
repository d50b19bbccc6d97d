package systemd

import (
	"slices"
	"testing"
)

func TestTheInnermostUnitIsFound(t *testing.T) {
	for membership, want := range map[string]string{
		"0::/system.slice/sluice-agent.service/daemon\n":                                 "sluice-agent.service",
		"0::/user.slice/user-7.slice/user@7.service/app.slice/sluice-daemon-a.service\n": "sluice-daemon-a.service",
		"4:memory:/other.service\n1:name=systemd:/user.slice/session-3.scope\n":          "session-3.scope",
		"0::/\n": "",
	} {
		if got := unitOf(membership); got != want {
			t.Errorf("%q: got %q, want %q", membership, got, want)
		}
	}
}

func TestMountsThatNoTargetWaitsForAreNamed(t *testing.T) {
	got := mountUnits(`# head:/old /old nfs nofail
		head:/home /home nfs defaults 0 0
		head:/data /mnt/big-data/ nfs rw,nofail,bg 0 0
		head:/apps /.my\040apps nfs x-systemd.automount
		/dev/sda2 none swap nofail`)
	if want := []string{`mnt-big\x2ddata.mount`, `\x2emy\x20apps.mount`}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
