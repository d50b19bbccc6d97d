package auth

import (
	"crypto/ed25519"
	"crypto/x509"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestVerifySaysWhy(t *testing.T) {
	ours, theirs := must(NewAuthority("same", time.Hour)), must(NewAuthority("same", time.Hour))
	key, _, _ := ed25519.GenerateKey(nil)
	now, root := time.Now(), must(x509.ParseCertificate(ours.Certificate))
	chain := func(a *storepb.Authority) []*x509.Certificate {
		return []*x509.Certificate{
			must(x509.ParseCertificate(must(Issue(a, &api.Member{Name: "n1", Roles: uint32(Compute | Login), Key: key}, now)))),
		}
	}
	for _, skew := range []time.Duration{0, -3 * time.Hour, 30 * time.Minute} {
		host, err := (Lineage{root}).Verify(chain(ours), now.Add(skew))
		if err != nil || host.Name != "n1" || host.Roles != Compute|Login || !host.Key.Equal(key) || host.Life != time.Hour {
			t.Errorf("with a clock %v off: got %+v, %v", skew, host, err)
		}
	}
	for _, c := range []struct {
		chain []*x509.Certificate
		after time.Duration
		want  fault.Kind
	}{
		{nil, 0, NoCertificate}, {chain(theirs), 0, Mismatch}, {chain(ours), 2 * time.Hour, Expired},
		{[]*x509.Certificate{root}, 0, NoCertificate},
	} {
		if _, err := (Lineage{root}).Verify(c.chain, now.Add(c.after)); !fault.Is(err, c.want) {
			t.Errorf("got %v, want %v", err, c.want)
		}
	}
}

func TestOnlyTheLatestAuthorityCanNameASuccessor(t *testing.T) {
	first := must(NewAuthority("a", time.Hour))
	second, rival := must(Successor(first)), must(Successor(first))
	third := must(Successor(second))
	fourth, rivalsHeir := must(Successor(third)), must(Successor(rival))
	// It claims the true predecessors, but was signed with the first key, which has leaked.
	forged := must(Successor(first))
	forged.Predecessors = Certificates(second)
	ours := must(ParseLineage(Certificates(second)))
	for i, c := range []struct {
		issuer     *storepb.Authority
		generation int // 0 for a refusal
	}{{first, 1}, {second, 2}, {third, 3}, {fourth, 4}, {rival, 0}, {rivalsHeir, 0}, {forged, 0}} {
		leaf := must(Issue(c.issuer, &api.Member{Name: "n1", Roles: uint32(Compute), Key: PublicKey(first)}, time.Now()))
		chain := must(ParseLineage(append([][]byte{leaf}, Certificates(c.issuer)...)))
		host, err := ours.Verify(chain, time.Now())
		if c.generation == 0 && !fault.Is(err, Mismatch) || c.generation > 0 && (err != nil || host.Generation != c.generation) {
			t.Errorf("case %d: got %+v, %v", i, host, err)
		}
	}
}

func TestRedeem(t *testing.T) {
	site := &storepb.SiteRecord{Authority: must(NewAuthority("a", time.Hour)), Revoked: [][]byte{{1}}}
	now := time.Unix(1000, 0)
	token := func(a *storepb.Authority, expiry int64, hosts string, revocations uint32) string {
		return TokenText(a, &hostpb.Token{Roles: uint32(Login), Expiry: expiry, Hosts: hosts, Revocations: revocations})
	}
	if got, err := Redeem(site, token(site.Authority, 1001, "n[1-2]", 1), "n2", now); Roles(got.GetRoles()) != Login {
		t.Errorf("got %v, %v", got, err)
	}
	for text, want := range map[string]fault.Kind{
		token(site.Authority, 1000, "", 1):                       BadToken,
		token(site.Authority, 1001, "", 0):                       BadToken,
		token(site.Authority, 1001, "n1", 1):                     BadToken,
		token(must(NewAuthority("a", time.Hour)), 1001, "n2", 1): Mismatch,
		"": BadToken,
	} {
		if _, err := Redeem(site, text, "n2", now); !fault.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
}

func TestASignatureCoversEveryByteAndTheType(t *testing.T) {
	a := must(NewAuthority("a", time.Hour))
	signed := Sign(a, &hostpb.Grant{JobId: 7, Uid: 1000, Hosts: []*hostpb.GrantHost{{Name: "n1"}}})
	if grant := (&hostpb.Grant{}); Open(PublicKey(a), signed, grant) != nil || grant.JobId != 7 {
		t.Fatal("a good grant was refused")
	}
	if Open(PublicKey(a), signed, &hostpb.Token{}) == nil {
		t.Error("a grant passed for a token")
	}
	rapid.Check(t, func(t *rapid.T) {
		altered := append([]byte(nil), signed...)
		altered[rapid.IntRange(0, len(signed)-1).Draw(t, "at")] ^= rapid.ByteMin(1).Draw(t, "bits")
		if Open(PublicKey(a), altered, &hostpb.Grant{}) == nil {
			t.Fatal("an altered grant passed")
		}
	})
}

func TestAdmit(t *testing.T) {
	const keeper, owner, other, root = -1, 1000, 1001, 0
	for _, c := range []struct {
		from     string
		roles    Roles
		uid      int
		operator bool
		jobOf    uint32
		admitted bool
	}{
		{"n2", Compute, keeper, false, owner, true},
		{"n2", Login, keeper, false, owner, false},
		{"n3", Compute, keeper, false, owner, false},
		{"head", Admin, keeper, false, owner, false},
		{"n2", Compute, keeper, true, owner, false},
		{"n2", Compute, owner, false, owner, true},
		{"n2", Compute, other, false, owner, false},
		{"n2", Compute, root, true, owner, false},
		{"n3", Compute, owner, false, owner, false},
		{"login", Login, owner, false, owner, true},
		{"login", Login, other, false, owner, false},
		{"login", Login, other, true, owner, false},
		{"login", Login, root, false, root, false},
		{"head", Admin, owner, false, owner, true},
		{"head", Admin, other, false, owner, false},
		{"head", Admin, other, true, owner, true},
	} {
		grant := &hostpb.Grant{Uid: c.jobOf, Hosts: []*hostpb.GrantHost{{Name: "n1"}, {Name: "n2"}}}
		request, from := &hostpb.TunnelRequest{Operator: c.operator}, &Host{Name: c.from, Roles: c.roles}
		if c.uid != keeper {
			request.Uid = new(uint32(c.uid))
		}
		if err := Admit(grant, request, from, "n1"); (err == nil) != c.admitted {
			t.Errorf("%+v: got %v", c, err)
		}
		if Admit(grant, request, from, "n9") == nil {
			t.Errorf("%+v: admitted on a host that is not the job's", c)
		}
	}
}

func FuzzParseToken(f *testing.F) {
	f.Add(TokenText(must(NewAuthority("a", time.Hour)), &hostpb.Token{Roles: 1, Hosts: "n[1-3]"}))
	f.Add(tokenPrefix)
	f.Fuzz(func(t *testing.T, text string) {
		token, err := ParseToken(text)
		if err == nil && len(token.Authority) != ed25519.PublicKeySize || err != nil && !fault.Is(err, BadToken) {
			t.Errorf("got %v, %v", token, err)
		}
	})
}
