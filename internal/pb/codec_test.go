package pb

import (
	"math/rand/v2"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/sluice-hpc/sluice/api"
	_ "github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// schema returns a new message of each type, in order of name.
func schema() (all []api.Message) {
	protoregistry.GlobalTypes.RangeMessages(func(t protoreflect.MessageType) bool {
		if t.Descriptor().ParentFile().Package() == api.File_job_proto.Package() {
			all = append(all, t.New().Interface().(api.Message))
		}
		return true
	})
	slices.SortFunc(all, func(a, b api.Message) int {
		return slices.Compare([]byte(proto.MessageName(a)), []byte(proto.MessageName(b)))
	})
	return all
}

// filler gives values to the fields of a message. Its callers name the messages that it is inside.
type filler struct {
	*testing.T
	*rand.Rand
}

func (f filler) fill(m protoreflect.Message, inside []protoreflect.FullName) {
	name := m.Descriptor().FullName()
	if slices.Contains(inside, name) {
		f.Fatalf("%s can hold itself, and UnmarshalVT has no limit of depth", name)
	}
	inside = append(inside, name)
	fields := m.Descriptor().Fields()
	for _, i := range f.Perm(fields.Len()) {
		switch field := fields.Get(i); {
		case field.IsMap():
			entries := m.Mutable(field).Map()
			entries.Set(f.value(field.MapKey(), nil, inside).MapKey(), f.value(field.MapValue(), entries.NewValue, inside))
		case field.IsList():
			list := m.Mutable(field).List()
			for range f.IntN(3) {
				list.Append(f.value(field, list.NewElement, inside))
			}
		default:
			m.Set(field, f.value(field, func() protoreflect.Value { return m.NewField(field) }, inside))
		}
	}
}

func (f filler) value(
	field protoreflect.FieldDescriptor, empty func() protoreflect.Value, inside []protoreflect.FullName,
) protoreflect.Value {
	n := int64(f.Uint64()) >> f.IntN(64)
	text := "\xffnot UTF-8"[:f.IntN(10)]
	switch field.Kind() {
	case protoreflect.MessageKind:
		value := empty()
		f.fill(value.Message(), inside)
		return value
	case protoreflect.BoolKind:
		return protoreflect.ValueOf(n%2 == 0)
	case protoreflect.EnumKind:
		return protoreflect.ValueOf(protoreflect.EnumNumber(n))
	case protoreflect.Int32Kind, protoreflect.Sint32Kind, protoreflect.Sfixed32Kind:
		return protoreflect.ValueOf(int32(n))
	case protoreflect.Uint32Kind, protoreflect.Fixed32Kind:
		return protoreflect.ValueOf(uint32(n))
	case protoreflect.Uint64Kind, protoreflect.Fixed64Kind:
		return protoreflect.ValueOf(uint64(n))
	case protoreflect.FloatKind:
		return protoreflect.ValueOf(float32(n) / 3)
	case protoreflect.DoubleKind:
		return protoreflect.ValueOf(float64(n) / 3)
	case protoreflect.StringKind:
		return protoreflect.ValueOf(text)
	case protoreflect.BytesKind:
		return protoreflect.ValueOf([]byte(text))
	}
	return protoreflect.ValueOf(n)
}

func blank(like api.Message) api.Message { return like.ProtoReflect().New().Interface().(api.Message) }

// This fails when a .proto file has changed and only one of its two Go files has.
func TestGeneratedMethodsAgreeWithPackageProto(t *testing.T) {
	for seed := range uint64(10) {
		for _, want := range schema() {
			filler{t, rand.New(rand.NewPCG(seed, 0))}.fill(want.ProtoReflect(), nil)
			read, written := blank(want), blank(want)
			data, err := proto.Marshal(want)
			if err != nil || read.UnmarshalVT(data) != nil || !proto.Equal(read, want) {
				t.Fatalf("%T is misread; run internal/pb/generate (%v)", want, err)
			}
			data, err = want.MarshalVT()
			if err != nil || proto.Unmarshal(data, written) != nil || !proto.Equal(written, want) {
				t.Fatalf("%T is miswritten; run internal/pb/generate (%v)", want, err)
			}
		}
	}
}
