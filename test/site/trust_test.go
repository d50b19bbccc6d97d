package site

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/api/apiconnect"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/net/mesh"
	"github.com/sluice-hpc/sluice/internal/net/rpc"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb/hostpbconnect"
)

// dial connects from inside the host's network.
func (h *host) dial(_ context.Context, network, address string) (conn net.Conn, err error) {
	namespace, err := os.Open("/proc/" + h.holder + "/ns/net")
	if err != nil {
		return nil, err
	}
	defer namespace.Close()
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // and never unlocked, so that the thread ends with this goroutine
		if err = unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET); err == nil {
			conn, err = net.Dial(network, address)
		}
	}()
	<-done
	return conn, err
}

// credentials shows the host's certificate, if it has one, to any server.
func (h *host) credentials() *tls.Config {
	config := &tls.Config{InsecureSkipVerify: true}
	if pair, err := tls.LoadX509KeyPair(h.home+"/site/host.crt", h.home+"/site/host.key"); err == nil {
		config.Certificates = []tls.Certificate{pair}
	}
	return config
}

// call speaks to a controller as the host's agent would.
func (h *host) call(controller *host) hostpbconnect.HostsClient {
	return h.callWith(h.credentials(), controller)
}

func (h *host) callWith(credentials *tls.Config, controller *host) hostpbconnect.HostsClient {
	transport := &http.Transport{DialContext: h.dial, TLSClientConfig: credentials, ForceAttemptHTTP2: true}
	h.t.Cleanup(transport.CloseIdleConnections)
	return hostpbconnect.NewHostsClient(&http.Client{Transport: transport}, "https://"+mesh.WithPort(controller.address))
}

func (h *host) upgrade(to *host, path string, request *hostpb.TunnelRequest) error {
	return h.upgradeWith(h.credentials(), to, path, request)
}

func (h *host) upgradeWith(credentials *tls.Config, to *host, path string, request *hostpb.TunnelRequest) error {
	conn, err := h.dial(h.t.Context(), "tcp", mesh.WithPort(to.address))
	h.must(err)
	defer conn.Close()
	return rpc.Upgrade(h.t.Context(), tls.Client(conn, credentials), path, request)
}

func wantRefusal(t *testing.T, err error, why string) {
	t.Helper()
	if err == nil || !strings.Contains(mesh.ErrorText(err), why) {
		t.Errorf("want a refusal with %q, got %v", why, err)
	}
}

func TestStrangersAreToldWhy(t *testing.T) {
	c := newCluster(t, 1, 2)
	s := c.stream()
	admin, stranger := c.c[0], c.boot("n3")
	join := "sluice agent --join " + admin.address
	checkIn := func(h *host) error {
		_, err := h.call(admin).CheckIn(t.Context(), &hostpb.CheckInRequest{Address: ":1"})
		return err
	}
	admin.run("sluice token --expires 1s >brief; sluice token >early; sluice token --hosts n9 >other; " +
		"sluice token --roles login >login")
	wantRefusal(t, checkIn(stranger), "it has no certificate")
	stranger.refuses("root", "cut -c 1-90 early | "+join, "cut short")
	stranger.refuses("root", join+" <other", "it is for n9, not for n3")
	stranger.refuses("root", "sluice controller --join "+admin.address+" <login", "--roles controller")
	stranger.refuses("root", "sleep 1; "+join+" <brief", "it expired at")
	c.n[1].refuses("root", "SLUICE_HOME=$SLUICE_HOME.twin "+join+" --address :7900 <early", "A host named n2 has already joined")

	foreign := c.boot("foreign").found("")
	foreign.run("sluice token >foreign")
	stranger.refuses("root", join+" <foreign", "Cluster mismatch")
	wantRefusal(t, checkIn(foreign), "comes from another cluster")
	stranger.join(foreign, "compute").kill()
	foreign.kill()
	stranger.command = join
	stranger.start()
	stranger.await("1", "sinfo 2>&1 | grep -c 'Cluster mismatch' || true")

	admin.run("sluice revoke n2")
	c.n[1].await("1", "sinfo 2>&1 | grep -c 'was revoked' || true")
	wantRefusal(t, checkIn(c.n[1]), "was revoked")
	c.login.expect("", "sluice hosts | grep n2 || true")
	c.n[1].run(`sluice down; rm -r "$SLUICE_HOME"`)
	c.n[1].refuses("root", join+" <early", "n2 was revoked since")
	// As an editor on Windows would save it.
	admin.run(`printf '\xef\xbb\xbf%s\r\n' $(sluice token) >fresh`)
	c.n[1].command = join + " --token-file fresh"
	c.n[1].start()
	c.login.runAs(alice, "srun -w n2 true")
	s.check()
}

func TestAHostHasOnlyItsRoles(t *testing.T) {
	c := newCluster(t, 1, 2)
	s := c.stream()
	admin, n1, n2 := c.c[0], c.n[0], c.n[1]
	id := c.submit("-w n1", "touch running; "+until("go"))
	c.awaitFile("running")
	step := "srun --overlap --jobid " + id + " hostname"
	for _, h := range []*host{n2, c.login} {
		for _, script := range []string{
			"scontrol update nodename=n1 state=drain reason=x", "scontrol reconfigure", "sluice token", "sluice revoke n1",
			"sluice backup -", step,
		} {
			h.refuses("root", script, "is not an admin host")
		}
	}
	n2.refuses(alice, "sbatch --wrap true", "has no job there")
	n2.refuses(alice, step, "has no job there")
	c.login.refuses(bob, step, "denied")
	c.login.refuses(bob, "sluice down", "only uid 0")
	admin.refuses(bob, "sluice token", "takes an administrator")
	n1.refuses("root", "sluice down", "jobs are still running")
	for _, h := range []*host{c.login, n1} {
		if got := h.runAs(alice, step); got != "n1" {
			t.Errorf("the owner's step from %s ran on %q", h.name, got)
		}
	}
	admin.run("sacctmgr -i add account lab; sacctmgr -i add user " + bob + " account=lab adminlevel=operator")
	admin.runAs(bob, "scontrol update jobid="+id+" comment=seen")
	admin.refuses(bob, step, "denied")
	n1.runAs(alice, "sbatch --wait -o /dev/null --wrap true")

	number, err := strconv.ParseUint(id, 10, 32)
	c.must(err)
	root := client.At(admin.folder())
	asRoot := apiconnect.NewSiteClient(root.HTTP(), client.URL, root.Options())
	signed, err := asRoot.GetGrant(t.Context(), &api.GetGrantRequest{JobId: uint32(number)})
	c.must(err)
	owner := uint32(1)
	wantRefusal(t, n2.upgrade(n1, rpc.TunnelPath, &hostpb.TunnelRequest{Grant: signed.Grant}), "has no node on n2")
	wantRefusal(t, n2.upgrade(n1, rpc.TunnelPath, &hostpb.TunnelRequest{Grant: signed.Grant, Uid: &owner}),
		"cannot speak for the owner")
	wantRefusal(t, n2.upgrade(n1, rpc.TunnelPath, &hostpb.TunnelRequest{Grant: signed.Grant[:len(signed.Grant)-1]}), "not signed")
	wantRefusal(t, n2.upgrade(admin, rpc.RaftPath, nil), "only a controller")
	_, err = n2.call(admin).Enlist(t.Context(), &hostpb.EnlistRequest{Vote: true})
	wantRefusal(t, err, "takes a host with the role controller")
	_, err = n2.call(admin).Configure(t.Context(), &hostpb.ConfigureRequest{})
	wantRefusal(t, err, "takes a host with the role admin")

	n2.kill()
	link, err := n2.call(admin).Link(t.Context())
	c.must(err)
	c.must(link.Send(&hostpb.Report{Hello: &hostpb.Hello{WireVersion: api.WireVersion, Host: &api.Host{Name: "n1"}}}))
	c.must(link.Send(&hostpb.Report{Vitals: &api.Vitals{Clock: time.Now().Unix() + 630}}))
	c.must(link.Send(&hostpb.Report{
		Sequence: 1, Ends: []*hostpb.RunEnd{{Id: &hostpb.RunId{JobId: uint32(number)}, State: api.JobState_FAILED}},
	}))
	for order := (&hostpb.Order{}); order.Acknowledged == 0; {
		order, err = link.Receive()
		c.must(err)
	}
	c.login.expect("RUNNING", "squeue -h -o %T -j "+id)
	c.login.run("sluice status | grep 'the clock of n2 is 10m.* ahead'")
	c.Run("touch go")
	c.awaitEnd(id, "COMPLETED|0:0")
	s.check()
}

func TestCertificatesRenewThemselves(t *testing.T) {
	l := newLab(t)
	c := l.around(l.boot("c1").found("--certificate-life 8s"), 1, 1)
	// Each comes a quarter of the life or more after the last, so the first has expired by the fifth.
	for range 5 {
		seen := c.Run("cksum <" + c.n[0].home + "/site/host.crt")
		c.Await("", fmt.Sprintf(`test "$(cksum <%s/site/host.crt)" != "%s"`, c.n[0].home, seen))
	}
	c.login.runAs(alice, "srun true")
}
