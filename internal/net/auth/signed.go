package auth

import (
	"crypto/ed25519"
	"errors"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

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
