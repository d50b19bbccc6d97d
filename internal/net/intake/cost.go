package intake

import (
	"reflect"
	"sync"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/sluice-hpc/sluice/internal/base/fault"
)

// What decoding takes beside structs and text: a place in a list, which append may leave half empty, and a map's entry.
const (
	slotBytes  = 32
	entryBytes = 128
	maxDepth   = 32
)

// shape is what a scan needs to know of a message's type.
type shape struct {
	// bytes is the size of the Go struct.
	bytes    int
	byNumber map[protowire.Number]*field
	byName   map[string]*field
}

type field struct {
	// message is nil for text and numbers.
	message *shape
	// list is set for a repeated field, and packed too if its elements are numbers.
	list, packed bool
	name         protoreflect.FullName
}

// shapes holds a *shape for each protoreflect.MessageDescriptor that a request has had.
var shapes sync.Map

func shapeOf(d protoreflect.MessageDescriptor) *shape {
	known, ok := shapes.Load(d)
	if !ok {
		known, _ = shapes.LoadOrStore(d, newShape(d, map[protoreflect.FullName]*shape{}))
	}
	return known.(*shape)
}

// newShape keeps what it has made in seen, since a message may hold its own kind.
func newShape(d protoreflect.MessageDescriptor, seen map[protoreflect.FullName]*shape) *shape {
	if s := seen[d.FullName()]; s != nil {
		return s
	}
	s := &shape{bytes: entryBytes, byNumber: map[protowire.Number]*field{}, byName: map[string]*field{}}
	seen[d.FullName()] = s
	if t, err := protoregistry.GlobalTypes.FindMessageByName(d.FullName()); err == nil { // a map's entry has no Go type
		s.bytes = roundUp(int(reflect.TypeOf(t.Zero().Interface()).Elem().Size()))
	}
	for i := range d.Fields().Len() {
		fd := d.Fields().Get(i)
		f := &field{list: fd.Cardinality() == protoreflect.Repeated, name: fd.FullName()}
		switch fd.Kind() {
		case protoreflect.MessageKind:
			f.message = newShape(fd.Message(), seen)
		case protoreflect.StringKind, protoreflect.BytesKind:
		default:
			f.packed = f.list
		}
		s.byNumber[fd.Number()], s.byName[fd.TextName()], s.byName[fd.JSONName()] = f, f, f
	}
	return s
}

// roundUp allows for the allocator's size classes.
func roundUp(bytes int) int { return bytes + bytes/8 }

// scan adds up the memory that decoding one message would take, and allocates none itself.
type scan struct {
	bytes, maxBytes int
	// lists holds the limits on some lists' elements, and elements how many each has had.
	lists, elements map[protoreflect.FullName]int
}

// element counts one element of a list.
func (s *scan) element(f *field) error {
	s.bytes += slotBytes
	if limit, ok := s.lists[f.name]; ok {
		s.elements[f.name]++
		if s.elements[f.name] > limit {
			return fault.Hintf(fault.TooLarge, "a request holds at most %d %s", limit, f.name.Name())
		}
	}
	return nil
}

func (s *scan) check(depth int) error {
	switch {
	case s.bytes > s.maxBytes:
		return fault.Hintf(fault.TooLarge, "the request has so many parts that it would take over %d MiB once decoded",
			s.maxBytes>>20).Hintf("send it in several smaller ones")
	case depth > maxDepth:
		return fault.Hintf(fault.TooLarge, "the parts of a request may nest %d deep", maxDepth)
	}
	return nil
}

// binary scans a message in protobuf's binary form.
//
// The decoder copies a list of numbers whole each time that another packed piece of it comes, so a list sent in a million
// pieces would take hours. numbers holds how many the message's lists have so far, and each piece is charged for all of them.
func (s *scan) binary(data []byte, of *shape, depth int, numbers *int) error {
	s.bytes += of.bytes
	for len(data) > 0 {
		if err := s.check(depth); err != nil {
			return err
		}
		number, kind, size := protowire.ConsumeField(data)
		if size < 0 {
			return protowire.ParseError(size)
		}
		f, encoded := of.byNumber[number], data[:size]
		data = data[size:]
		if f == nil {
			continue // it is discarded
		}
		if f.list {
			if err := s.element(f); err != nil {
				return err
			}
		}
		if kind != protowire.BytesType {
			if f.packed {
				*numbers++
			}
			continue
		}
		_, _, tagSize := protowire.ConsumeTag(encoded)
		value, _ := protowire.ConsumeBytes(encoded[tagSize:])
		var err error
		switch {
		case f.packed:
			*numbers += len(value) // each has a byte or more
			s.bytes += 8 * *numbers
		case f.message == nil:
			s.bytes += roundUp(len(value))
		case f.list:
			var own int
			err = s.binary(value, f.message, depth+1, &own)
		default:
			err = s.binary(value, f.message, depth+1, numbers) // if it comes again, it is merged into the first
		}
		if err != nil {
			return err
		}
	}
	return s.check(depth)
}

// json scans a message in protobuf's JSON form. It leaves mistakes for the decoder, which stops at the first.
func (s *scan) json(data []byte, of *shape) error {
	// level is an open object or list. Its field is that of the value being read, and nil if the message has no such field.
	type level struct {
		object *shape
		field  *field
		list   bool
	}
	open := []level{{field: &field{message: of}}}
	for token := range Tokens(data) {
		top := &open[len(open)-1]
		if top.list && top.field != nil && token.Kind != End {
			if err := s.element(top.field); err != nil {
				return err
			}
		}
		switch token.Kind {
		case Key:
			top.field = nil
			if top.object != nil {
				top.field = top.object.byName[string(token.Name())]
			}
		case Object:
			var object *shape
			if top.field != nil && top.field.message != nil {
				object = top.field.message
				s.bytes += object.bytes
			}
			open = append(open, level{object: object})
		case List:
			open = append(open, level{field: top.field, list: true})
		case End:
			open = open[:max(1, len(open)-1)]
		case Scalar:
			s.bytes += roundUp(len(token.Text))
			if top.field == nil {
				s.bytes += entryBytes // a map's keys are no fields
			}
		}
		if err := s.check(len(open)); err != nil {
			return err
		}
	}
	return nil
}
