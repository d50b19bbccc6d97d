package apitoken

import (
	"encoding/base64"
	"net/http"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/net/auth"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

func sign(t testing.TB, a *Authority, token *hostpb.UserToken) string {
	t.Helper()
	text, err := a.Token(token, "ada", time.Unix(1, 0))
	if err != nil {
		t.Fatal(err)
	}
	return text
}

// FuzzCheck holds that no header passes for any token but the one that was made, in today's form or that of release 0.1.0.
func FuzzCheck(f *testing.F) {
	authority, made := NewAuthority([]byte("ours"), [][]byte{{9}}), &hostpb.UserToken{Uid: 7, Expiry: 100}
	theirs, encode := NewAuthority([]byte("theirs"), nil), base64.RawURLEncoding.EncodeToString
	former := func(a *Authority, token *hostpb.UserToken) string {
		return "Bearer sluice-user1." + encode(auth.Sign(a.key, token))
	}
	good, goodFormer := "bearer  "+sign(f, authority, made), former(authority, made)
	for _, header := range []string{
		good, good[:len(good)-2], goodFormer, "", "Bearer " + formerPrefix,
		"Bearer " + encode([]byte(`{"alg":"none"}`)) + "." + encode([]byte(`{"uid":0,"exp":100}`)) + ".",
		"Bearer " + sign(f, theirs, &hostpb.UserToken{Expiry: 100}), former(theirs, &hostpb.UserToken{Expiry: 100}),
		"Bearer " + sign(f, authority, &hostpb.UserToken{Expiry: 99}), former(authority, &hostpb.UserToken{Expiry: 99}),
		"Bearer " + sign(f, authority, &hostpb.UserToken{Expiry: 100, HostKey: []byte{9}}),
	} {
		f.Add(header)
	}
	f.Fuzz(func(t *testing.T, header string) {
		token, err := authority.Check(http.Header{"Authorization": {header}}, time.Unix(99, 0))
		isGood := header == good || header == goodFormer
		if err == nil && !proto.Equal(token, made) || err != nil && (isGood || !fault.Is(err, Refused)) {
			t.Errorf("%q gives %v, %v", header, token, err)
		}
	})
}

func TestOnlyRootActsForAnother(t *testing.T) {
	const daemon = 1
	authority := NewAuthority([]byte("ours"), nil)
	for _, test := range []struct {
		uid           uint32
		roles         auth.Roles
		name, refusal string
	}{
		{0, auth.Admin, "daemon", ""},
		{daemon, auth.Login, "daemon", ""},
		{daemon, auth.Admin, "root", "only root's"},
		{daemon, auth.Admin, "no such user", "only root's"},
		{0, auth.Login, "daemon", "only root's"},
		{0, auth.Admin, "no such user", "knows no user"},
	} {
		text := sign(t, authority, &hostpb.UserToken{Uid: test.uid, Roles: uint32(test.roles), Expiry: 100})
		token, err := authority.Check(http.Header{TokenHeader: {text}, UserHeader: {test.name}}, time.Unix(99, 0))
		if test.refusal == "" && token.GetUid() != daemon ||
			test.refusal != "" && (err == nil || !strings.Contains(fault.From(err).Hints[0], test.refusal)) {
			t.Errorf("%+v gives %v, %v", test, token, err)
		}
	}
}
