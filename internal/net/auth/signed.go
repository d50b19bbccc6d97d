package auth

import (
	"crypto/ed25519"
	"encoding/base64"
	"errors"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

const tokenPrefix = "sluice1."

var errForged = errors.New("it is not signed by this cluster")

// signedBytes is what a signature covers. It includes the message's type, so that a grant cannot pass for a token.
func signedBytes(message proto.Message, data []byte) []byte {
	return slices.Concat([]byte(proto.MessageName(message)), []byte{0}, data)
}

// Sign returns an encoded hostpb.Signed.
func Sign(a *storepb.Authority, message proto.Message) []byte {
	data, _ := proto.Marshal(message) // our messages have nothing that can fail
	signed, _ := proto.Marshal(&hostpb.Signed{Message: data, Signature: ed25519.Sign(keyOf(a), signedBytes(message, data))})
	return signed
}

// Open undoes Sign, if the signature is the authority's.
func Open(authority ed25519.PublicKey, data []byte, message proto.Message) error {
	signed := &hostpb.Signed{}
	if err := proto.Unmarshal(data, signed); err != nil || len(authority) != ed25519.PublicKeySize {
		return errForged
	}
	if !ed25519.Verify(authority, signedBytes(message, signed.Message), signed.Signature) {
		return errForged
	}
	return proto.Unmarshal(signed.Message, message)
}

// TokenText signs a token, and writes it as one word.
func TokenText(a *storepb.Authority, token *hostpb.Token) string {
	token.Authority = PublicKey(a)
	return tokenPrefix + base64.RawURLEncoding.EncodeToString(Sign(a, token))
}

// ParseToken reads a token and checks that it is whole. Whether its authority is the right one is for the caller to say.
func ParseToken(text string) (*hostpb.Token, error) {
	encoded, ok := strings.CutPrefix(text, tokenPrefix)
	if !ok {
		return nil, fault.Hintf(BadToken, "a token is one word that begins with %q; `sluice token` makes one", tokenPrefix)
	}
	signed, token := &hostpb.Signed{}, &hostpb.Token{}
	data, err := base64.RawURLEncoding.DecodeString(encoded)
	if err == nil {
		// The key to check it with is inside it.
		err = errors.Join(proto.Unmarshal(data, signed), proto.Unmarshal(signed.Message, token))
	}
	if err == nil {
		err = Open(token.Authority, data, token)
	}
	if err != nil {
		return nil, fault.Hintf(BadToken, "it is cut short or altered")
	}
	return token, nil
}

// Redeem returns the roles that a token gives the host with that name.
func Redeem(site *storepb.SiteRecord, text, name string, now time.Time) (Roles, error) {
	token, err := ParseToken(text)
	switch {
	case err != nil:
		return 0, err
	case !PublicKey(site.Authority).Equal(ed25519.PublicKey(token.Authority)):
		return 0, fault.Hintf(Mismatch, "the token comes from another cluster")
	case now.Unix() >= token.Expiry:
		return 0, fault.Hintf(BadToken, "it expired at %s; `sluice token` makes another", stamp(time.Unix(token.Expiry, 0)))
	case int(token.Revocations) != len(site.Revoked):
		return 0, fault.Hintf(BadToken, "a host was revoked since it was made; `sluice token` makes another")
	}
	if names, _ := hostlist.Expand(token.Hosts); token.Hosts != "" && !slices.Contains(names, name) {
		return 0, fault.Hintf(BadToken, "it is for %s, not for %s", token.Hosts, name)
	}
	return Roles(token.Roles), nil
}

// Admit decides whether the host named here opens a tunnel to its keeper for another host. The grant says whose the job is and
// where it runs. The calling host's roles say whether it may be believed about who calls.
func Admit(grant *hostpb.Grant, request *hostpb.TunnelRequest, from *Host, here string) error {
	runs := func(name string) bool {
		return slices.ContainsFunc(grant.Hosts, func(h *hostpb.GrantHost) bool { return h.Name == name })
	}
	hasTheRun := from.Roles.Has(Compute) && runs(from.Name)
	switch {
	case !runs(here):
		return fault.Hintf(fault.AccessDenied, "job %d has no node on %s", grant.JobId, here)
	case request.Uid == nil && !hasTheRun:
		return fault.Hintf(fault.AccessDenied, "job %d has no node on %s", grant.JobId, from.Name)
	case request.Operator && !from.Roles.Has(Admin):
		return fault.Hintf(fault.AccessDenied, "%s is not an admin host, so it cannot speak for an operator", from.Name)
	case request.Uid == nil, request.Operator:
		return nil
	case request.GetUid() != grant.Uid:
		return fault.Hintf(fault.AccessDenied, "job %d belongs to another user", grant.JobId)
	case hasTheRun, from.Roles.Has(Admin), from.Roles.Has(Login) && grant.Uid != 0:
		return nil
	}
	return fault.Hintf(fault.AccessDenied, "%s cannot speak for the owner of job %d", from.Name, grant.JobId)
}
