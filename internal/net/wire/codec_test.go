package wire

import (
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/sluice-hpc/sluice/api"
)

func TestAMistypedFieldDoesNotReachOtherCommands(t *testing.T) {
	field := (&api.Resources{}).ProtoReflect().Descriptor().Fields().ByName("tasks").Number()
	sent, kept := protowire.AppendString(protowire.AppendTag(nil, field, protowire.BytesType), "four"), &api.Resources{}
	if err := (Codec{}).Decode(sent, kept); err != nil {
		t.Fatal(err)
	}
	listed, _ := api.Append(nil, kept)
	if err := (Codec{FromDaemon: true}).Decode(listed, &api.Resources{}); err != nil {
		t.Error(err)
	}
}
