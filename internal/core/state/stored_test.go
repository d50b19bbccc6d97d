package state

import (
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// listingOnly has the fields of api.Job that only listings or history fill in.
var listingOnly = []protoreflect.Name{"planned_nodes", "least_nodes", "accrue_time", "planned_sharing", "no_earlier",
	"ran_in_slurm"}

// distinctValue is a value for a field that no other field of the message gets, where the type allows that.
func distinctValue(t *testing.T, m protoreflect.Message, field protoreflect.FieldDescriptor) protoreflect.Value {
	switch zero := m.NewField(field).Interface().(type) {
	case protoreflect.Message:
		return protoreflect.ValueOf(zero)
	case bool:
		return protoreflect.ValueOf(true)
	case string:
		return protoreflect.ValueOf(string(field.Name()))
	case uint32:
		return protoreflect.ValueOf(uint32(field.Number()))
	case int64:
		return protoreflect.ValueOf(int64(field.Number()))
	case protoreflect.EnumNumber:
		return protoreflect.ValueOf(protoreflect.EnumNumber(field.Number()))
	}
	t.Fatalf("give distinctValue a case for the type of %s", field.FullName())
	return protoreflect.Value{}
}

func TestEveryFieldOfAJobIsStoredOrOnlyListed(t *testing.T) {
	j := &api.Job{}
	full, fields := j.ProtoReflect(), j.ProtoReflect().Descriptor().Fields()
	for i := range fields.Len() {
		full.Set(fields.Get(i), distinctValue(t, full, fields.Get(i)))
	}
	var packer Packer
	stored := packer.Pack(j)
	loaded, err := unpackJobs(proto.CloneOf(&storepb.Jobs{Jobs: []*storepb.Job{stored}, Parts: packer.Parts()}), 0, 0)
	if err != nil {
		t.Fatal(err)
	}
	for i := range fields.Len() {
		field := fields.Get(i)
		kept := loaded[0].ProtoReflect().Get(field).Equal(full.Get(field))
		switch listed := slices.Contains(listingOnly, field.Name()); {
		case kept && listed:
			t.Errorf("%s is stored, so take it out of listingOnly", field.Name())
		case !kept && !listed:
			t.Errorf("a restart would lose %s: add it to storepb.Job and stored.go, or to listingOnly", field.Name())
		}
	}
}
