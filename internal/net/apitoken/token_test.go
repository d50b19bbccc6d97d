package apitoken

import (
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// FuzzCheck holds that no header passes for any token but the one that was made.
func FuzzCheck(f *testing.F) {
	authority, made := NewAuthority([]byte("ours"), [][]byte{{9}}), &hostpb.UserToken{Uid: 7, Expiry: 100}
	good := "bearer  " + authority.Token(made)
	for _, header := range []string{
		good, good[:len(good)-2], "", "Bearer " + tokenPrefix,
		"Bearer " + NewAuthority([]byte("theirs"), nil).Token(&hostpb.UserToken{Expiry: 100}),
		"Bearer " + authority.Token(&hostpb.UserToken{Expiry: 99}),
		"Bearer " + authority.Token(&hostpb.UserToken{Expiry: 100, HostKey: []byte{9}}),
	} {
		f.Add(header)
	}
	f.Fuzz(func(t *testing.T, header string) {
		token, err := authority.Check(header, time.Unix(99, 0))
		if err == nil && !proto.Equal(token, made) || err != nil && (header == good || !fault.Is(err, Refused)) {
			t.Errorf("%q gives %v, %v", header, token, err)
		}
	})
}
