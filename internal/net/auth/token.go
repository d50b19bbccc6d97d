package auth

import (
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

// Redeem checks what a token itself says, for the host with that name. Whether it has been revoked is for admission to say.
func Redeem(site *storepb.SiteRecord, text, name string, now time.Time) (*hostpb.Token, error) {
	token, err := ParseToken(text)
	if err != nil {
		return nil, err
	}
	lineage, err := ParseLineage(Certificates(site.Authority))
	if err != nil {
		return nil, err
	}
	switch err := lineage.CheckToken(token); {
	case err != nil:
		return nil, err
	case now.Unix() >= token.Expiry:
		return nil, fault.Hintf(BadToken, "it expired at %s; `sluice token` makes another", stamp(time.Unix(token.Expiry, 0)))
	case token.Id == "" && int(token.Revocations) != len(site.Revoked):
		return nil, fault.Hintf(BadToken, "a host was revoked since it was made; `sluice token` makes another")
	}
	if names, _ := hostlist.Expand(token.Hosts); token.Hosts != "" && !slices.Contains(names, name) {
		return nil, fault.Hintf(BadToken, "it is for %s, not for %s", token.Hosts, name)
	}
	return token, nil
}

// CheckToken refuses a token that the latest authority did not make.
func (l Lineage) CheckToken(token *hostpb.Token) error {
	switch l.Index(token.Authority) {
	case 0:
		return nil
	case -1:
		return fault.Hintf(Mismatch, "the token does not come from this cluster (named %s)", l[0].Subject.CommonName)
	}
	return fault.Hintf(BadToken, "the cluster's authority was rotated since it was made; `sluice token` makes another")
}
