package storepb

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

const frozenSchema = "testdata/schema.txt"

// roots are the messages that are written by themselves. A Variation is stored as bytes inside a Job.
var roots = []proto.Message{&Entry{}, &Head{}, &Section{}, &Variation{}, &HistoryRow{}}

// schema describes each field and enum value, by its full name.
type schema map[string]string

func (s schema) addMessage(message protoreflect.MessageDescriptor) {
	for i := range message.Fields().Len() {
		field := message.Fields().Get(i)
		name := string(field.FullName())
		if s[name] != "" {
			return
		}
		s[name] = fmt.Sprint(field.Number(), " ", typeOf(field))
		if field.Message() != nil {
			s.addMessage(field.Message())
		}
		if enum := field.Enum(); enum != nil {
			s.addEnum(enum)
		}
	}
}

func (s schema) addEnum(enum protoreflect.EnumDescriptor) {
	for i := range enum.Values().Len() {
		value := enum.Values().Get(i)
		s[string(enum.FullName().Append(value.Name()))] = fmt.Sprint(value.Number())
	}
}

func typeOf(field protoreflect.FieldDescriptor) string {
	name := field.Kind().String()
	if field.Message() != nil {
		name = string(field.Message().FullName())
	}
	if field.Enum() != nil {
		name = string(field.Enum().FullName())
	}
	switch {
	case field.Cardinality() == protoreflect.Repeated:
		return "repeated " + name
	case field.ContainingOneof() != nil:
		return fmt.Sprintf("oneof %s %s", field.ContainingOneof().Name(), name)
	case field.HasPresence() && field.Message() == nil:
		return "optional " + name
	}
	return name
}

// readFrozen reads lines of a feature level, a full name and a description.
func readFrozen(t *testing.T) schema {
	text, err := os.ReadFile(frozenSchema)
	if err != nil {
		t.Fatal(err)
	}
	frozen := schema{}
	for line := range strings.Lines(string(text)) {
		words := strings.Fields(line)
		if len(words) == 0 || words[0] == "#" {
			continue
		}
		if level, err := strconv.Atoi(words[0]); err != nil || level < 1 || level > FeatureLevel || len(words) < 3 {
			t.Fatalf("%s has %q, want a feature level from 1 to %d, a name and a number", frozenSchema, line, FeatureLevel)
		}
		frozen[words[1]] = strings.Join(words[2:], " ")
	}
	return frozen
}

// What one release has stored, every later one must read. That binds the public messages inside stored ones too.
func TestStoredSchemaIsFrozen(t *testing.T) {
	frozen, current := readFrozen(t), schema{}
	for _, root := range roots {
		current.addMessage(root.ProtoReflect().Descriptor())
	}
	for _, name := range slices.Sorted(maps.Keys(frozen)) {
		switch {
		case current[name] == "":
			t.Errorf("%s is gone, but clusters have it on disk. Put it back. If you only renamed it, rename it in %s.",
				name, frozenSchema)
		case current[name] != frozen[name]:
			t.Errorf("%s is now %q, but clusters have it on disk as %q. Put it back, and add a new one beside it.",
				name, current[name], frozen[name])
		}
	}
	var added strings.Builder
	for _, name := range slices.Sorted(maps.Keys(current)) {
		if frozen[name] == "" {
			fmt.Fprintf(&added, "%d %s %s\n", FeatureLevel, name, current[name])
		}
	}
	if added.Len() > 0 {
		t.Errorf("These are new in what is stored. If Apply must act on one, it needs a new feature level:\n"+
			"see \"Change what is stored\" in docs/contributing.md. Then add to %s:\n%s",
			frozenSchema, &added)
	}
}
